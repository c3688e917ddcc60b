"""The format of golden files, which tests/model/golden.h reads.

All is little-endian: two int32 (positions, columns), the int32 tokens, then float32 values for
each position and column. If the columns are not the first ids, their int32 ids follow.
"""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent


def random_tokens(count: int, vocab: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, vocab, count, dtype=np.int32)


def write(
    path: Path, tokens: np.ndarray, values: np.ndarray, ids: np.ndarray | None = None
) -> None:
    parts = [np.array(values.shape, "<i4"), tokens.astype("<i4"), values.astype("<f4")]
    if ids is not None:
        parts.append(ids.astype("<i4"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(part.tobytes() for part in parts))
