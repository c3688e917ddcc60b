"""Saves the config and the tensor table that transformers gives each family at its full size.

The sizes are its config classes' defaults, or those of the makers' model cards.
"""

import json
import re
from typing import Any

import golden
import torch
import transformers
from make_transformers_goldens import MAKERS_NAMES
from transformers.core_model_loading import revert_weight_conversion


def sizes(width: int, layers: int, heads: int, kv_heads: int, **rest: Any) -> dict[str, Any]:
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    return dict(zip(names, (width, layers, heads, kv_heads), strict=True), **rest)


QWEN4 = dict(max_position_embeddings=262144, partial_rotary_factor=0.25, eos_token_id=248044)
GEMMA4 = dict(attention_k_eq_v=True, hidden_size_per_layer_input=0, sliding_window=1024)
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen4-35b": ("qwen4_moe_text", dict(QWEN4, num_experts=256, num_experts_per_tok=8)),
    "qwen3.8-flash-next": (
        "qwen4_exp_text",
        sizes(
            2560,
            48,
            24,
            2,
            **QWEN4,
            linear_num_value_heads=48,
            moe_intermediate_size=640,
            shared_expert_intermediate_size=640,
            ple_layer_ids=[2],
            indexer_n_heads=4,
            indexer_kv_heads=1,
            indexer_head_dim=128,
            indexer_budget=2048,
            indexer_compress_ratio=4,
        ),
    ),
    "gemma3-12b": (
        "gemma3_text",
        sizes(3840, 48, 16, 8, intermediate_size=15360, sliding_window=1024),
    ),
    "gemma4-e4b": (
        "gemma4_text",
        sizes(2560, 42, 8, 2, intermediate_size=10240, num_kv_shared_layers=18),
    ),
    "gemma4-31b": (
        "gemma4_text",
        sizes(5376, 60, 32, 16, **GEMMA4, intermediate_size=21504, num_global_key_value_heads=4),
    ),
    "gemma4-unified": (
        "gemma4_unified_text",
        dict(attention_k_eq_v=True, num_global_key_value_heads=1),
    ),
    "gemma4-26b": (
        "gemma4_text",
        sizes(
            2816,
            30,
            16,
            8,
            **GEMMA4,
            intermediate_size=2112,
            num_global_key_value_heads=2,
            enable_moe_block=True,
            num_experts=128,
            top_k_experts=8,
            moe_intermediate_size=704,
        ),
    ),
    "deepseek-v3.2": ("deepseek_v32", {}),
    "glm-5": ("glm_moe_dsa", {}),
    "deepseek-v4-flash": ("deepseek_v4", {}),
    "minimax-m2": ("minimax_m2", {}),
    "glm-5.3-flash": ("glm5_next_text", {}),
    "kimi-k2.5": (
        "deepseek_v3",
        sizes(
            7168,
            61,
            64,
            64,
            n_routed_experts=384,
            n_group=1,
            topk_group=1,
            first_k_dense_replace=1,
            vocab_size=163840,
            max_position_embeddings=262144,
        ),
    ),
    "glm-4.7-flash": ("glm4_moe_lite", {}),
    "ministral-3-8b": ("ministral3", {}),
}


def tensors_of(config: Any) -> dict[str, torch.Tensor]:
    with torch.device("meta"):
        if config.model_type == "glm5_next_text":  # It has no class for text alone.
            outer = transformers.AutoConfig.for_model("glm5_next", text_config=config.to_dict())
            model = transformers.AutoModelForImageTextToText.from_config(outer)
        else:
            model = transformers.AutoModelForCausalLM.from_config(config)
    tensors = {}
    for name, tensor in revert_weight_conversion(model, model.state_dict()).items():
        for own, makers in MAKERS_NAMES.get(config.model_type, {}).items():
            name = re.sub(own, makers, name)
        if "visual" not in name and not (config.tie_word_embeddings and "lm_head" in name):
            tensors[name] = tensor
    return tensors


def grouped(tensors: dict[str, torch.Tensor]) -> list[dict[str, Any]]:
    """In a name, @ stands for each of its group's layers, and # for each number under a count."""
    layers: dict[int, dict[str, Any]] = {}
    for name, tensor in tensors.items():
        layer = re.search(r"layers\.(\d+)\.", name)
        numbered = r"(?<=experts\.)\d+|(?<=shard_)\d+"
        pattern = re.sub(numbered, "#", re.sub(r"(?<=layers\.)\d+", "@", name))
        entry = layers.setdefault(int(layer[1]) if layer else -1, {}).setdefault(
            pattern, [0, list(tensor.shape), tensor.is_floating_point()]
        )
        entry[0] += 1
    groups: dict[str, list[int]] = {}
    for index, table in sorted(layers.items()):
        groups.setdefault(json.dumps(table, sort_keys=True), []).append(index)
    return [{"layers": members, "tensors": json.loads(table)} for table, members in groups.items()]


def main() -> None:
    with (golden.FOLDER / "real_shapes.jsonl").open("w") as out:
        for name, (model_type, settings) in MODELS.items():
            config = transformers.AutoConfig.for_model(model_type, **settings)
            line = {
                "name": name,
                "stated": {"model_type": model_type, **settings},
                "config": json.loads(config.to_json_string()),  # With the defaults spelled out.
                "groups": grouped(tensors_of(config)),
            }
            print(json.dumps(line, separators=(",", ":")), file=out)


if __name__ == "__main__":
    main()
