#!/usr/bin/env python3
"""Writes tests/kernels/golden/ with the `gguf` package (pip install gguf).

decoded.txt has, for each type, a checksum of what gguf decodes random bytes to: so many that they
use every codebook entry. encoded.bin is 512 floats, then gguf's F16, BF16 and Q8_0 for them.
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

TYPES = """F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS
IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS MXFP4"""
SAMPLE_VALUES = 512
CHECKSUM_VALUES = 1 << 18


def counter_bytes(count: int) -> np.ndarray:
    """The same bytes as CounterBytes in codec_test.cc."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(56)).astype(np.uint8)


def checksum(values: np.ndarray) -> int:
    bits = np.where(np.isnan(values), np.uint32(1), values.view(np.uint32)).astype(np.uint64)
    return int((bits * (2 * np.arange(bits.size, dtype=np.uint64) + np.uint64(1))).sum())


def main() -> None:
    folder = Path(__file__).parent / "golden"
    lines = []
    for name in TYPES.split():
        kind = GGMLQuantizationType[name]
        block_values, block_bytes = GGML_QUANT_SIZES[kind]
        blocks = counter_bytes(CHECKSUM_VALUES // block_values * block_bytes)
        with np.errstate(all="ignore"):
            values = quants.dequantize(blocks, kind).astype(np.float32)
        lines.append(f"{name} {checksum(values)}\n")
    (folder / "decoded.txt").write_text("".join(lines))

    floats = np.random.default_rng(1).standard_normal(SAMPLE_VALUES).astype(np.float32)
    floats[:32] = 0
    floats[32:64] = [127, *np.arange(-15.5, 15)]  # Ties.
    encoded = [quants.quantize(floats, GGMLQuantizationType[n]) for n in ("F16", "BF16", "Q8_0")]
    (folder / "encoded.bin").write_bytes(b"".join(a.tobytes() for a in [floats, *encoded]))


if __name__ == "__main__":
    main()
