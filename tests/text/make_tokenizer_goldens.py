"""Trains two small vocabularies, and records what Hugging Face tokenizers makes of generated text.

Each family's pipeline runs on the same byte-level vocabulary. It is trained without splitting, so
its merges cross every kind of word boundary and a misplaced cut changes the ids.
Needs tokenizers, tiktoken and sentencepiece.
"""

import io
import json
import string
import unicodedata
from typing import Any

import sentencepiece
import tiktoken
from golden_files import digest, write_json
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

TEXTS = 3000
TEXTS_PER_DIGEST = 50
WORDS = """
the The THE quick brown fox HTTPServer camelCase snake_case x I a
don 's 'S 't 're 'VE 'm 'll 'D ’s 0 7
42 123 2024 1234567 3.14 ½ ² Ⅷ ٣٤٥ ४२ １２ .
, ... !? ( ) [] {} / // :// - --
_ = => + * # $ € © ° " `
\\ | < > <| |> « » “ ” — …
。 、 ， ！ ～ über Straße ſ ǅ ÉCOLE naïve İstanbul
ığ Việt żółć привет МИР Ελλάδα שלום مرحبا عَرَبِي नमस्ते क्षि বাংলা
தமிழ் สวัสดี น้ำ ქართული Հայ ᏣᎳᎩ አማርኛ 你好 世界 漢字 々 〇
𠀀 ひらがな カタカナ ー ・ ｶﾞ 한국어 안녕 Ａｂ ʰ 𝐀 𐐀
😀 👍🏽 🇫🇷 ❤️ ▁ ▁▁ <0x41>
"""
FRAGMENTS = [
    *WORDS.split(),
    *[" "] * 25,
    *["  ", "    ", "\t", "\n", "\n", "\n\n", "\r\n", "\r", " \n", "\x0b", "\x0c", "\x00", "\x1c"],
    *["\x7f", "\x85", "\xa0", "\xad", "\u180e", "\u2003", "\u200b", "\u200d", "\u2028", "\u3000"],
    # Text that NFC changes, or nearly does.
    *["e\u0301", "\u0301", "\u0323\u0307", "\u0307\u0323", "\u0338", "\u212a", "\u2126", "\u0958"],
    *["\u1112\u1161\u11ab", "가\u11a7", "\uf900", "か\u3099", "\ufeff", "\ufffd", "\ue000"],
    *["<|im_end|>", "<|im_", "<think>", "</think>", "<s>", "</s>", "<mask>", "caf\xe9!"],
]


def generate(count: int, state: int) -> list[str]:
    """As GeneratedTexts() in tokenizer_test.cc."""

    def draw(bound: int) -> int:
        nonlocal state
        state = state * 48271 % 2147483647
        return state % bound

    return ["".join(FRAGMENTS[draw(len(FRAGMENTS))] for _ in range(draw(24))) for _ in range(count)]


def byte_level(use_regex: bool = False, add_prefix_space: bool = False) -> Json:
    options = {"add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **options}


def split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def sequence(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def added(content: str, **flags: bool) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content, **dict.fromkeys(names, False), **flags}


def families() -> list[Json]:
    """`gguf` is the GGUF pre-tokenizer, or tokenizer model, that must give the same ids."""
    suffix = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    lead = r"[^\r\n\p{L}\p{N}]?"
    spaces = r"\s*[\r\n]+|\s+(?!\S)|\s+"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n]*|" + spaces
    rest_with_slash = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|" + spaces
    letters = suffix + "|" + lead + r"\p{L}+"

    def cased(within: str = "", end: str = "") -> str:
        upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + within + "]"
        lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + within + "]"
        return f"{lead}{upper}*{lower}+{end}|{lead}{upper}+{lower}*{end}"

    def regex(*alternatives: str) -> Json:
        return sequence(split("|".join(alternatives)), byte_level())

    # DeepSeek spells out nearly all cased letters. These are the ones that the texts hold.
    cased_letters = "".join(
        c
        for c in sorted(set("".join(FRAGMENTS)))
        if unicodedata.category(c) in ("Lu", "Ll", "Lt")
        and not unicodedata.name(c).startswith(("ARMENIAN SMALL", "GEORGIAN", "MATHEMATICAL"))
    )
    punctuation = "".join("\\" + c if c in "[]\\^-&" else c for c in string.punctuation)
    digits = {"type": "Digits", "individual_digits": True}
    old_cjk = split("[一-龥ࠀ-一가-\ud7ff]+")
    llama3 = regex(letters, r"\p{N}{1,3}", rest)
    whole = {"ignore_merges": True}
    pipelines: dict[str, Json] = {
        "gpt-2": {"pre_tokenizer": byte_level(use_regex=True)},
        "smollm": {"pre_tokenizer": sequence(digits, byte_level(use_regex=True))},
        "llama-bpe": {"pre_tokenizer": llama3, **whole},
        "glm4": {"pre_tokenizer": llama3, **whole},
        "dbrx": {"pre_tokenizer": llama3},
        "qwen2": {"pre_tokenizer": regex(letters, r"\p{N}", rest), "normalizer": {"type": "NFC"}},
        "qwen35": {
            "pre_tokenizer": regex(
                suffix, lead + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", spaces
            ),
            "normalizer": {"type": "NFC"},
        },
        "tekken": {"pre_tokenizer": regex(cased(), r"\p{N}", rest_with_slash), **whole},
        "gpt-4o": {
            "pre_tokenizer": regex(cased(end=suffix + "?"), r"\p{N}{1,3}", rest_with_slash),
            **whole,
        },
        "minimax-m2": {
            "pre_tokenizer": sequence(
                split("|".join([cased(end=suffix + "?"), r"\p{N}{1,3}", rest_with_slash]))
                | {"behavior": "Removed", "invert": True},
                byte_level(),
            )
        },
        "kimi-k2": {
            "pre_tokenizer": regex(
                r"[\p{Han}]+", cased(r"&&[^\p{Han}]", suffix + "?"), r"\p{N}{1,3}", rest
            ),
            **whole,
        },
        "deepseek-v3": {
            "pre_tokenizer": sequence(
                split(r"\p{N}{1,3}"),
                split("[一-龥\u3040-ゟ゠-ヿ]+"),
                split(
                    f"[{punctuation}][A-Za-z]+|"
                    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + spaces
                ),
                byte_level(),
            )
        },
        "deepseek-llm": {
            "pre_tokenizer": sequence(
                split("[\r\n]"),
                split(rf"\s?[A-Za-z{cased_letters}]+"),
                split("\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+"),
                split(r"\s+$"),
                old_cjk,
                digits,
                byte_level(),
            )
        },
        "deepseek-coder": {
            "pre_tokenizer": sequence(
                *map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+"]), old_cjk, digits, byte_level()
            )
        },
    }
    plain = [added("<|im_end|>", special=True), added("<think>"), added("</think>")]
    fussy = [
        added("<|im_end|>", special=True, rstrip=True),
        added("<think>", normalized=True),
        added("</think>", normalized=True, special=True),
        added("<mask>", lstrip=True),
        added("caf\xe9!", normalized=True),
    ]
    legacy = {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    }
    on_bytes = {"vocabulary": "bytes", "added": plain}
    on_pieces = {"vocabulary": "pieces", "added": plain}
    return [
        *({"name": name, "gguf": name, **on_bytes, **rest} for name, rest in pipelines.items()),
        {
            "name": "options of added tokens",
            **on_bytes,
            "added": fussy,
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": byte_level(use_regex=True, add_prefix_space=True),
        },
        {"name": "Llama 2", "gguf": "llama", **on_pieces, "normalizer": legacy},
        {"name": "Llama 2, normalized tokens", **on_pieces, "added": fussy, "normalizer": legacy},
        {
            "name": "Gemma",
            "gguf": "gemma4",
            **on_pieces,
            "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            "pre_tokenizer": split("")
            | {"pattern": {"String": " "}, "behavior": "MergedWithPrevious"},
        },
        {"name": "Mixtral", **on_pieces, "pre_tokenizer": metaspace("first", False)},
        {"name": "split Metaspace", **on_pieces, "pre_tokenizer": metaspace("always", True)},
    ]


def train_bytes(texts: list[str]) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    # No merge makes these, so only ignore_merges finds them.
    tokens += [word for word in ["Ġxx", "aa", "Ia", "xI", "ax", "07"] if word not in tokens]
    return {"tokens": tokens, "merges": [" ".join(pair) for pair in model["merges"]]}


def train_pieces(texts: list[str]) -> Json:
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=saved,
        model_type="bpe",
        vocab_size=1200,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_by_unicode_script=False,
        split_by_whitespace=False,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())
    tokens = [model.id_to_piece(i) for i in range(len(model))]
    known = set(tokens[259:])  # after <unk>, <s>, </s> and the bytes
    merges = [
        f"{token[:cut]} {token[cut:]}"
        for token in tokens[259:]
        for cut in range(1, len(token))
        if token[:cut] in known and token[cut:] in known
    ]
    scores = [int(model.get_score(i)) for i in range(len(model))]
    return {"tokens": tokens, "merges": merges, "scores": scores}


def tokenizer_json(family: Json, vocabulary: Json) -> Json:
    """The family's tokenizer.json, still without the model's vocab and merges."""
    pieces = family["vocabulary"] == "pieces"
    tokens = vocabulary["tokens"]
    first = [{"id": i, **added(tokens[i], special=True)} for i in range(3 if pieces else 0)]
    last = [{"id": len(tokens) + i, **token} for i, token in enumerate(family["added"])]
    return {
        "added_tokens": first + last,
        "normalizer": family.get("normalizer"),
        "pre_tokenizer": family.get("pre_tokenizer"),
        "model": {
            "type": "BPE",
            "ignore_merges": family.get("ignore_merges", False),
            "byte_fallback": pieces,
            "unk_token": "<unk>" if pieces else None,
        },
    }


def digests_of(encoded: list[list[int]]) -> list[str]:
    lines = [" ".join(map(str, ids)) + "\n" for ids in encoded]
    return [
        digest("".join(lines[i : i + TEXTS_PER_DIGEST])) for i in range(0, TEXTS, TEXTS_PER_DIGEST)
    ]


def tiktoken_digests(tokens: list[str], texts: list[str]) -> list[str]:
    """With Kimi's pattern, and no added tokens."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(byte): byte for byte in visible} | {
        chr(256 + i): b for i, b in enumerate(hidden)
    }
    [kimi] = [family for family in families() if family["name"] == "kimi-k2"]
    encoding = tiktoken.Encoding(
        "trained",
        pat_str=kimi["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"],
        mergeable_ranks={bytes(byte_of[c] for c in token): i for i, token in enumerate(tokens)},
        special_tokens={},
    )
    return digests_of([encoding.encode(text) for text in texts])


def main() -> None:
    training = generate(20000, state=2)
    for literal in [
        "<|im_end|>",
        "<think>",
        "</think>",
        "<s>",
        "</s>",
        "<mask>",
        "caf\xe9!",
        "<0x41>",
    ]:
        training = [text.replace(literal, "") for text in training]
    vocabularies = {"bytes": train_bytes(training), "pieces": train_pieces(training)}
    texts = generate(TEXTS, state=1)
    results = []
    for family in families():
        vocabulary = vocabularies[family["vocabulary"]]
        partial = tokenizer_json(family, vocabulary)
        ids = {token: i for i, token in enumerate(vocabulary["tokens"])}
        model = {**partial["model"], "vocab": ids, "merges": vocabulary["merges"]}
        tokenizer = Tokenizer.from_str(json.dumps({**partial, "model": model}))
        digests = digests_of([tokenizer.encode(text).ids for text in texts])
        names = {key: family[key] for key in ("name", "gguf", "vocabulary") if key in family}
        results.append({**names, "tokenizer": partial, "digests": digests})
    write_json(
        "tokenizers.json",
        {
            "fragments": FRAGMENTS,
            "texts_per_digest": TEXTS_PER_DIGEST,
            "families": results,
            "tiktoken": {"digests": tiktoken_digests(vocabularies["bytes"]["tokens"], texts)},
            **vocabularies,
        },
    )


if __name__ == "__main__":
    main()
