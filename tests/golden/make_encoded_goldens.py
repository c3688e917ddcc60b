"""Encodes weights as their makers ship them, and saves what other libraries decode them to.

Needs torch, transformers, compressed-tensors, and the gguf package of llama.cpp f5e6915.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import engines
import gguf
import golden
import numpy as np
import safetensors.torch
import torch
from compressed_tensors import quantization
from compressed_tensors.compressors.nvfp4 import helpers as fp4
from compressed_tensors.compressors.pack_quantized import helpers as int4
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers_cases import VOCAB

FOLDER = golden.FOLDER / "encoded"
# Tensors by what follows "weight" in their names, and the matrix that they stand for.
Encoded = tuple[dict[str, torch.Tensor], torch.Tensor]


def block_maxima(matrix: torch.Tensor, rows: int, cols: int) -> torch.Tensor:
    return torch.nn.functional.max_pool2d(matrix.abs()[None], (rows, cols), ceil_mode=True)[0]


def to_fp8(matrix: torch.Tensor, block: int, powers_of_two: bool = False) -> Encoded:
    scales = block_maxima(matrix, block, block) / 448
    stored = scales
    if powers_of_two:
        scales = scales.log2().ceil().exp2()
        stored = scales.to(torch.float8_e8m0fnu)
    rows, cols = matrix.shape
    padded = torch.nn.functional.pad(matrix, (0, -cols % block, 0, -rows % block))
    codes = (padded / torch.kron(scales, torch.ones(block, block))).to(torch.float8_e4m3fn)
    decoded = Fp8Dequantize(None)._dequantize_one(codes, stored, torch.float32)
    return {"": codes[:rows, :cols].contiguous(), "_scale_inv": stored}, decoded[:rows, :cols]


def to_nvfp4(matrix: torch.Tensor, model_optimizer: bool = False) -> Encoded:
    rules = quantization.preset_name_to_scheme("NVFP4A16", []).weights
    divisor = (448 * 6 / matrix.abs().max()).reshape(1)
    stored = (block_maxima(matrix, 1, 16) / 6 * divisor).to(torch.float8_e4m3fn)
    codes = quantization.quantize(matrix, stored.float(), None, rules, global_scale=divisor)
    packed = fp4.pack_fp4_to_uint8(codes)
    unpacked = fp4.unpack_fp4_from_uint8(packed, *matrix.shape, dtype=torch.float32)
    decoded = quantization.dequantize(unpacked, stored.float(), args=rules, global_scale=divisor)
    if model_optimizer:
        return {"": packed, "_scale": stored, "_scale_2": 1 / divisor[0]}, decoded
    return {"_packed": packed, "_scale": stored, "_global_scale": divisor}, decoded


def to_int4(matrix: torch.Tensor) -> Encoded:
    rules = quantization.QuantizationArgs(num_bits=4, group_size=32)
    stored = (block_maxima(matrix, 1, 32) / 7.5).bfloat16()
    codes = quantization.quantize(matrix, stored.float(), None, rules, dtype=torch.int8)
    parts = {"_packed": int4.pack_to_int32(codes, 4), "_shape": torch.tensor(matrix.shape)}
    return {**parts, "_scale": stored}, quantization.dequantize(codes, stored.float(), args=rules)


def write_matrices() -> None:
    """Each NAME.weight has its NAME.expected."""
    torch.manual_seed(1)
    # Trained weights are small, have heavy tails, and differ in size from row to row.
    matrix = 0.02 * torch.distributions.StudentT(8).sample((20, 256)) * (0.5 + torch.rand(20, 1))
    tensors = {}
    for name, (parts, decoded) in {
        "fp8": to_fp8(matrix, 16),
        "fp8-powers": to_fp8(matrix, 128, powers_of_two=True),
        "nvfp4": to_nvfp4(matrix),
        "nvfp4-optimizer": to_nvfp4(matrix, model_optimizer=True),
        "nvfp4-short": to_nvfp4(matrix[:, :96].contiguous()),
        "int4": to_int4(matrix),
    }.items():
        tensors |= {f"{name}.weight{ending}": part for ending, part in parts.items()}
        tensors[f"{name}.expected"] = decoded.contiguous()
    (FOLDER / "matrices").mkdir()
    (FOLDER / "matrices/config.json").write_text("{}")
    safetensors.torch.save_file(tensors, FOLDER / "matrices/model.safetensors")

    writer = gguf.GGUFWriter(FOLDER / "matrices.gguf", "none")
    random = np.random.default_rng(1)
    for name in ("NVFP4", "F8_E4M3", "Q1_0", "Q2_0", "TQ1_0", "TQ2_0"):
        kind = gguf.GGMLQuantizationType[name]
        size = gguf.GGML_QUANT_SIZES[kind][1]
        blocks = random.integers(256, size=gguf.quant_shape_to_byte_shape((4, 512), kind))
        fields = blocks.reshape(-1, size)
        if name == "NVFP4":
            fields[:, :4] = 0x50 + fields[:, :4] % 24
        else:  # No value or scale is then NaN or infinite.
            fields[:, -1 if name[0] in "TF" else 1] &= 0xBB
        factor = np.array([0.37], np.float32) if size in (1, 36) else None
        decoded = gguf.dequantize(blocks.astype(np.uint8), kind)
        writer.add_tensor(f"{name}.weight", blocks.astype(np.uint8), raw_dtype=kind)
        writer.add_tensor(f"{name}.expected", decoded if factor is None else decoded * factor)
        if factor is not None:
            writer.add_tensor(f"{name}.scale", factor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def write_model(
    name: str, method: str, which: str, encode: Callable[[torch.Tensor], Encoded]
) -> None:
    """Saves transformers' logits on the decoded weights beside the encoded ones."""
    source, folder = golden.FOLDER / "transformers" / name, FOLDER / name
    plain = safetensors.torch.load_file(source / "model.safetensors")
    encoded = dict(plain)
    for key in [key for key in plain if re.search(which, key)]:
        parts, decoded = encode(encoded.pop(key).float())
        plain[key] = decoded.contiguous()
        encoded |= {key + ending: part for ending, part in parts.items()}
    config = json.loads((source / "config.json").read_text())
    # All of them, or rounding would tip near-ties between experts.
    config.get("text_config", config)["num_experts_per_tok"] = 4
    stated = config | {"quantization_config": {"quant_method": method}}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(stated, indent=2) + "\n")
    safetensors.torch.save_file(encoded, folder / "model.safetensors")
    tokens = golden.random_tokens(16, VOCAB)
    with tempfile.TemporaryDirectory() as twin:
        (Path(twin) / "config.json").write_text(json.dumps(config))
        safetensors.torch.save_file(plain, Path(twin) / "model.safetensors")
        golden.write(folder / "logits.bin", tokens, engines.transformers_logits(twin, [tokens])[0])


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    write_matrices()
    write_model("deepseek-v32", "fp8", r"(_proj|_mqa|wq_b|wk)\.weight$", partial(to_fp8, block=16))
    write_model("mistral3", "fp8", r"language.*_proj\.weight$", partial(to_fp8, block=16))
    write_model("kimi-k25", "compressed-tensors", r"\.experts\.", to_int4)
    write_model("minimax-m2", "modelopt", r"\.experts\.", partial(to_nvfp4, model_optimizer=True))


if __name__ == "__main__":
    main()
