"""Saves the likeliest tokens' log-probabilities that transformers gives along text.txt."""

import engines
import golden
import numpy as np
import transformers

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
COLUMNS = 64


def main() -> None:
    text = (golden.FOLDER / "text.txt").read_text(encoding="utf-8")
    tokens = np.array(transformers.AutoTokenizer.from_pretrained(MODEL).encode(text))
    [logits] = engines.transformers_logits(MODEL, [tokens])
    logprobs = engines.log_softmax(logits)
    ids = np.argsort(-logprobs, axis=-1)[:, :COLUMNS]
    golden.write(golden.FOLDER / "granite.bin", tokens, np.take_along_axis(logprobs, ids, -1), ids)


if __name__ == "__main__":
    main()
