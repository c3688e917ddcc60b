"""Saves small random models that can see, and what transformers and llama.cpp make of pictures.

Needs torch, torchvision, pillow and transformers.
"""

import argparse
import copy
import json
import shutil
from pathlib import Path
from typing import Any

import converter
import engines
import golden
import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from make_transformers_goldens import load_weights, randomize, rename
from PIL import Image
from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
from transformers_cases import COMMON
from vision_cases import GEMMA4_TOKENS, QWEN_TOKENS, TURN_TOKENS, VISION_CASES, VOCAB, VisionCase

FOLDER = golden.FOLDER / "vision"
PICTURES = {"wide": (330, 150), "tall": (45, 130), "tiny": (9, 7)}  # Width and height.
TEXTS = ["Compare ", " with", "and also ", " What differs between these three?"]
COLUMNS = 24  # Of the logits that are kept.

# As the makers' templates write a picture. Gemma's also trim each text.
TEMPLATE = """\
{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.content is string %}{{ m.content TRIM }}{% else %}{% for part in m.content %}\
{{ 'PICTURE' if part.type == 'image' else part.text TRIM }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def draw(width: int, height: int) -> Image.Image:
    """Patches of a few colours, which make a small file and hard edges."""
    rng = np.random.default_rng(width)
    cells = rng.integers(0, 4, (height // 4 + 2, width // 5 + 2, 3), dtype=np.uint8) * 85
    return Image.fromarray(cells).resize((width, height), Image.Resampling.NEAREST)


def make_tokenizer(case: VisionCase) -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = tokenizers.decoders.ByteLevel()
    sounds = {name: f"<{name}>" for name in ("boa_token", "eoa_token", "audio_token")}
    words.add_special_tokens(case.tokens + TURN_TOKENS + list(sounds.values()))
    named = dict(zip(["boi_token", "eoi_token", "image_token"], case.tokens, strict=False))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        eos_token=TURN_TOKENS[1],
        pad_token=case.tokens[3],
        extra_special_tokens=named | sounds,
    )


def make_processor(case: VisionCase) -> Any:
    tokenizer = make_tokenizer(case)
    if case.tokens is QWEN_TOKENS:
        template = TEMPLATE.replace("PICTURE", "".join(case.tokens[i] for i in (0, 2, 1)))
        kind = "Qwen2_5_VL" if case.model_type == "qwen2_5_vl" else "Qwen3VL"
        return getattr(transformers, f"{kind}Processor")(
            transformers.Qwen2VLImageProcessor(**copy.deepcopy(case.processor)),
            tokenizer,
            transformers.Qwen2VLVideoProcessor(),
            chat_template=template.replace(" TRIM", ""),
        )
    template = TEMPLATE.replace("TRIM", "| trim")
    if case.tokens is not GEMMA4_TOKENS:
        return transformers.Gemma3Processor(
            transformers.Gemma3ImageProcessor(**case.processor),
            tokenizer,
            template.replace("PICTURE", case.tokens[0]),
            case.processor["image_seq_length"],
        )
    kind = "Gemma4Unified" if "unified" in case.model_type else "Gemma4"
    return getattr(transformers, f"{kind}Processor")(
        getattr(transformers, f"{kind}AudioFeatureExtractor")(),
        getattr(transformers, f"{kind}ImageProcessor")(**case.processor),
        tokenizer,
        getattr(transformers, f"{kind}VideoProcessor")(),
        template.replace("PICTURE", case.tokens[2]),
    )


def build(case: VisionCase) -> torch.nn.Module:
    text = COMMON | case.text.config | dict(vocab_size=VOCAB, max_position_embeddings=2048)
    text |= dict(eos_token_id=261, pad_token_id=259, rope_parameters=copy.deepcopy(case.text.rope))
    text_config = transformers.AutoConfig.for_model(case.text.model_type, **text)
    config = transformers.AutoConfig.for_model(
        case.model_type,
        text_config=text_config.to_dict(),
        vision_config=dict(case.tower),
        image_token_id=258,
        tie_word_embeddings=getattr(text_config, "tie_word_embeddings", False),
        **case.outer,
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    randomize(model)
    for name, tensor in model.state_dict().items():
        if name.endswith(("_min", "_max")):
            tensor.uniform_(0.8, 1.6).mul_(-1 if name.endswith("_min") else 1)
        elif "gemma4" in case.model_type and "language_model" in name and "k_norm" in name:
            # Its scores have no scale. Without one here, transformers itself moves by 2% when K
            # and V are rounded to f16.
            tensor *= 2 * len(tensor) ** -0.5
        elif name.endswith("std_bias"):
            tensor.normal_(0, 3)
        elif "patch_embed" in name and name.endswith("weight") and tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
    return model


def transpose_experts(path: Path) -> None:
    """As Qwen3-VL is published."""
    weights = load_weights(path)
    turned = {name: t.mT.contiguous() for name, t in weights.items() if ".experts." in name}
    safetensors.torch.save_file(weights | turned, path)


def save(case: VisionCase, folder: Path) -> None:
    torch.manual_seed(case.seed)
    shutil.rmtree(folder, ignore_errors=True)
    build(case).to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if case.model_type == "gemma3":
        rename(folder, {r"^vision_tower\.": "vision_tower.vision_model."})
    if case.model_type == "qwen3_vl_moe":
        transpose_experts(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(case.text.published)
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    processor = make_processor(case)
    processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "chat_template.jinja").write_text(processor.chat_template)
    if case.tokens is GEMMA4_TOKENS:  # As their makers publish them.
        settings = dict(image_processor=json.loads(processor.image_processor.to_json_string()))
        (folder / "processor_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    else:
        processor.image_processor.save_pretrained(folder)


def write_logits(case: VisionCase, folder: Path) -> None:
    processor = make_processor(case)
    parts: list[dict[str, Any]] = [dict(type="text", text=TEXTS[0])]
    for name, text in zip(PICTURES, TEXTS[1:], strict=True):
        parts.append(dict(type="image", image=Image.open(FOLDER / f"{name}.png")))
        parts.append(dict(type="text", text=text))
    chat = [dict(role="user", content=parts)]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    pictures = [part["image"] for part in parts if "image" in part]
    inputs = processor(images=[pictures], text=[prompt], return_tensors="pt")
    with torch.no_grad():
        logits = np.asarray(engines.open_with_transformers(folder)(**inputs).logits[0])
    golden.write(folder / "logits.bin", np.asarray(inputs["input_ids"][0]), logits[:, :COLUMNS])


def convert(case: VisionCase, folder: Path, source: Path, library: Path) -> None:
    """The picture for llama.cpp is one that it need not resize, since it does that otherwise."""
    converter.convert(source, folder, folder / "model.gguf")
    converter.convert(source, folder, folder / "mmproj.gguf", tower=True)
    qwen = case.tokens is QWEN_TOKENS
    side = case.tower["patch_size"] * (2 if qwen else 3)
    rows, columns = 7, 10
    if "image_size" in case.tower:
        rows = columns = 6
        side = case.tower["image_size"] // rows
    picture = draw(columns * side, rows * side)
    picture.save(folder / "sized.png", optimize=True)
    width = COMMON["hidden_size"] * (1 + len(case.tower.get("deepstack_visual_indexes", [])))
    tower = engines.LlamaCppTower(source, library, folder / "mmproj.gguf", rows * columns)
    rows_out = tower.encode(np.asarray(picture), width)
    golden.write(folder / "llama_cpp.bin", np.zeros(len(rows_out)), rows_out)


def write_sizes() -> None:
    """Each line is a width and a height, then the rows and columns of tokens at real settings."""
    rng = np.random.default_rng(0)
    sizes = [(1024, 1024), (8064, 6048), (1920, 1080), (42, 70), (48, 80), (1, 1), (3000, 20)]
    sizes += [tuple(int(2**x) for x in rng.uniform(5.5, 13, 2)) for _ in range(300)]
    lines = []
    for width, height in sizes:
        grids = [
            np.array(smart_resize(height, width, 28, 3136, 12845056)) // 28,
            np.array(smart_resize(height, width, 32, 65536, 16777216)) // 32,
            np.array(get_aspect_ratio_preserving_size(height, width, 16, 280 * 9, 3)) // 48,
        ]
        lines.append(" ".join(map(str, [width, height, *np.concatenate(grids)])) + "\n")
    (FOLDER / "sizes.txt").write_text("".join(lines))


def write_resized() -> None:
    """The wide picture as the processors resize it, shrunk one way and stretched the other."""
    pixels = torch.tensor(np.asarray(Image.open(FOLDER / "wide.png"))).permute(2, 0, 1)
    size = transformers.image_utils.SizeDict(height=160, width=32)
    for name, resample in [("bilinear", 2), ("bicubic", 3)]:
        resized = transformers.Gemma3ImageProcessor().resize(pixels, size, resample)
        Image.fromarray(np.asarray(resized.permute(1, 2, 0))).save(FOLDER / f"{name}.png")


def write_formats() -> None:
    """Small files of each kind, for the decoders' fuzzing to start from."""
    folder = FOLDER / "formats"
    folder.mkdir(exist_ok=True)
    picture = draw(13, 10)
    turned = Image.Exif()
    turned[0x0112] = 6
    for name in ("turned.jpg", "turned.png", "turned.webp"):
        picture.save(folder / name, exif=turned)
    picture.convert("CMYK").save(folder / "cmyk.jpg", progressive=True)
    for name in ("moving.gif", "moving.webp"):
        picture.save(
            folder / name, append_images=[picture.rotate(180)], transparency=0, lossless=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("libllama", type=Path, help="a build of its libllama.so")
    parser.add_argument("names", nargs="*", default=list(VISION_CASES))
    args = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    for name, size in PICTURES.items():
        draw(*size).save(FOLDER / f"{name}.png", optimize=True)
    write_sizes()
    write_resized()
    write_formats()
    for name in args.names:
        save(VISION_CASES[name], FOLDER / name)
        write_logits(VISION_CASES[name], FOLDER / name)
        convert(VISION_CASES[name], FOLDER / name, args.source, args.libllama)


if __name__ == "__main__":
    main()
