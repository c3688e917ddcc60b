"""Converts the small models to GGUF with llama.cpp's converter, and saves llama.cpp's logits."""

import argparse
from pathlib import Path

import converter
import engines
import golden
from transformers_cases import CONVERTED, VOCAB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("libllama", type=Path, help="a build of its libllama.so")
    parser.add_argument("names", nargs="*", default=list(CONVERTED))
    args = parser.parse_args()
    for name in args.names:
        case, folder = CONVERTED[name], golden.FOLDER / "transformers" / name
        model = layer = golden.FOLDER / "converted" / f"{name}.gguf"
        converter.convert(args.source, folder, model)
        tokens = golden.random_tokens(case.positions, VOCAB)
        logits = engines.llama_cpp_logits(args.libllama, model, tokens)
        golden.write(model.with_suffix(".bin"), tokens, logits)
        if not case.predicted:
            continue
        if case.model_type == "deepseek_v4":  # Its converter leaves the layer out, or all else.
            layer = model.with_stem(f"mtp-{name}")
            converter.convert(args.source, folder, layer, prediction_only=True)
        tokens = tokens[: case.predicted]
        logits = engines.llama_cpp_prediction_logits(args.libllama, model, tokens, layer)
        golden.write(model.with_name(f"{name}-mtp.bin"), tokens, logits)


if __name__ == "__main__":
    main()
