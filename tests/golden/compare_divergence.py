"""Prints the mean KL divergence from transformers of Shoal and of llama.cpp, on the same files.

transformers runs the original weights in F32. Fails if Shoal's is over 1.1 times llama.cpp's.
"""

import argparse
import sys
from pathlib import Path

import engines
import golden
import numpy as np
import transformers

SEQUENCE_TOKENS = 512


def mean_divergence(expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    pairs = zip(map(engines.log_softmax, expected), map(engines.log_softmax, actual), strict=True)
    return float(np.concatenate([(np.exp(p) * (p - q)).sum(axis=-1) for p, q in pairs]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path, help="build/tests/model/golden_tool")
    parser.add_argument("libllama", type=Path, help="a build of llama.cpp's libllama.so")
    parser.add_argument("original", type=Path, help="the Hugging Face folder")
    parser.add_argument("ggufs", type=Path, nargs="*", help="quantizations of it")
    parser.add_argument("--text", type=Path, nargs="+", default=[golden.FOLDER / "text.txt"])
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.original)
    sequences = [
        np.array(tokenizer.encode(path.read_text(encoding="utf-8"))[:SEQUENCE_TOKENS])
        for path in args.text
    ]
    expected = engines.transformers_logits(args.original, sequences)

    def shoal(model: Path) -> float:
        logits = [engines.shoal_logits(args.tool, model, tokens) for tokens in sequences]
        return mean_divergence(expected, logits)

    print(f"{sum(map(len, sequences))} tokens; original: Shoal {shoal(args.original):.3g}")
    worst = 0.0
    for model in args.ggufs:
        logits = [engines.llama_cpp_logits(args.libllama, model, tokens) for tokens in sequences]
        ours, theirs = shoal(model), mean_divergence(expected, logits)
        print(f"{model.name}: Shoal {ours:.4g}, llama.cpp {theirs:.4g}, ratio {ours / theirs:.3f}")
        worst = max(worst, ours / theirs)
    sys.exit(worst > 1.1)


if __name__ == "__main__":
    main()
