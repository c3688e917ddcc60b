"""Small models that can see, one for each kind of tower and of language model behind it."""

import dataclasses
from typing import Any

from transformers_cases import CASES, CONVERTED, EXPERTS, GEMMA4, GEMMA4_ROPE, LOCAL_GLOBAL, Case

# After the 256 bytes.
QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
GEMMA3_TOKENS = ["<start_of_image>", "<end_of_image>", "<image_soft_token>", "<pad>"]
GEMMA4_TOKENS = ["<|image>", "<image|>", "<|image|>", "<pad>"]
TURN_TOKENS = ["<|im_start|>", "<|im_end|>"]
VOCAB = 272


@dataclasses.dataclass
class VisionCase:
    model_type: str
    text: Case
    tower: dict[str, Any]
    processor: dict[str, Any]
    tokens: list[str]
    outer: dict[str, Any] = dataclasses.field(default_factory=dict)
    seed: int = 0


def with_config(case: Case, **more: Any) -> Case:
    return dataclasses.replace(case, config=case.config | more)


HALVES = dict(image_mean=[0.5, 0.4, 0.6], image_std=[0.5, 0.3, 0.4])
QWEN_SIZES = dict(shortest_edge=64 * 8 * 8, longest_edge=90 * 8 * 8)
QWEN = dict(hidden_size=24, intermediate_size=28, num_heads=2, out_hidden_size=32)
QWEN3 = dict(QWEN, depth=2, patch_size=4, num_position_embeddings=36)
QWEN3_PROCESSOR = dict(HALVES, patch_size=4, size=QWEN_SIZES)
DEEPSTACK = dict(QWEN3, depth=3, deepstack_visual_indexes=[0, 1])
INTERLEAVED = dict(rope_theta=1e2, mrope_section=[4, 2, 2], mrope_interleaved=True)
GEMMA4_TOWER = dict(
    hidden_size=24,
    intermediate_size=28,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    head_dim=12,
    patch_size=2,
    position_embedding_size=210,
)
GEMMA4_PROCESSOR = dict(patch_size=2, max_soft_tokens=70)
TWO_WAY = dict(
    GEMMA4,
    layer_types=LOCAL_GLOBAL,
    hidden_size_per_layer_input=0,
    use_bidirectional_attention="vision",
)

VISION_CASES = {
    "qwen25vl": VisionCase(
        "qwen2_5_vl",
        Case(
            "qwen2_5_vl_text",
            dict(num_attention_heads=2),
            dict(rope_theta=1e2, mrope_section=[2, 3, 3]),
        ),
        # GGUF has no key for the window, so it is the real one.
        dict(QWEN, depth=4, patch_size=14, window_size=112, fullatt_block_indexes=[1, 3]),
        dict(
            HALVES, patch_size=14, size=dict(shortest_edge=4 * 28 * 28, longest_edge=90 * 28 * 28)
        ),
        QWEN_TOKENS,
    ),
    "qwen3vl": VisionCase(
        "qwen3_vl",
        Case("qwen3_vl_text", dict(num_hidden_layers=3), INTERLEAVED),
        DEEPSTACK,
        QWEN3_PROCESSOR,
        QWEN_TOKENS,
    ),
    "qwen3vl-moe": VisionCase(
        "qwen3_vl_moe",
        Case(
            "qwen3_vl_moe_text",
            dict(EXPERTS, moe_intermediate_size=24, num_experts=3, num_hidden_layers=3),
            INTERLEAVED,
        ),
        DEEPSTACK,
        QWEN3_PROCESSOR,
        QWEN_TOKENS,
    ),
    "qwen35": VisionCase("qwen3_5", CASES["qwen35"], QWEN3, QWEN3_PROCESSOR, QWEN_TOKENS),
    "qwen4exp": VisionCase("qwen4_exp", CONVERTED["qwen4exp"], QWEN3, QWEN3_PROCESSOR, QWEN_TOKENS),
    "gemma3": VisionCase(
        "gemma3",
        CONVERTED["gemma3"],
        dict(
            hidden_size=24,
            intermediate_size=28,
            num_hidden_layers=2,
            num_attention_heads=2,
            patch_size=3,
            image_size=72,
            vision_use_head=False,
        ),
        dict(HALVES, size=dict(height=72, width=72), image_seq_length=36),
        GEMMA3_TOKENS,
        outer=dict(mm_tokens_per_image=36),
    ),
    "gemma4-small": VisionCase(
        "gemma4",
        with_config(
            CONVERTED["gemma4"], vocab_size_per_layer_input=VOCAB, hidden_size_per_layer_input=8
        ),
        dict(GEMMA4_TOWER, use_clipped_linears=True),
        GEMMA4_PROCESSOR,
        GEMMA4_TOKENS,
    ),
    "gemma4": VisionCase(
        "gemma4",
        Case("gemma4_text", TWO_WAY, GEMMA4_ROPE),
        dict(GEMMA4_TOWER, standardize=True),
        GEMMA4_PROCESSOR,
        GEMMA4_TOKENS,
    ),
    "gemma4-unified": VisionCase(
        "gemma4_unified",
        # As in the real model, a picture fits the window.
        Case("gemma4_unified_text", dict(TWO_WAY, sliding_window=80), GEMMA4_ROPE),
        dict(patch_size=2, mm_embed_dim=24, output_proj_dims=24, mm_posemb_size=70),
        GEMMA4_PROCESSOR,
        GEMMA4_TOKENS,
        outer=dict(audio_config=dict(audio_embed_dim=640)),  # The converter needs one.
    ),
}
