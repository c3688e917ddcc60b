"""Small models of each architecture.

Between them, they have every way of writing RoPE settings and of storing experts.
"""

import dataclasses
from typing import Any

VOCAB = 64

COMMON = dict(
    vocab_size=VOCAB,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=16,
    max_position_embeddings=256,
    bos_token_id=0,
    eos_token_id=1,
)
EXPERTS = dict(moe_intermediate_size=16, num_experts_per_tok=3)
SHARED = dict(EXPERTS, first_k_dense_replace=1, n_routed_experts=12, routed_scaling_factor=2.5)
GROUPS = dict(n_group=4, topk_group=2)
LATENT = dict(
    SHARED,
    num_key_value_heads=4,
    kv_lora_rank=32,
    q_lora_rank=24,
    qk_nope_head_dim=12,
    qk_rope_head_dim=16,
    v_head_dim=8,
)
YARN = dict(rope_type="yarn", rope_theta=1e3, factor=8.0, original_max_position_embeddings=32)
LLAMA3 = dict(YARN, rope_type="llama3", low_freq_factor=1.0, high_freq_factor=4.0)


@dataclasses.dataclass
class Case:
    model_type: str
    config: dict[str, Any]
    rope: dict[str, Any] | None = dataclasses.field(default_factory=lambda: dict(rope_theta=5e3))
    old_spelling: bool = False  # As on the hub: rope_theta and rope_scaling.
    save: dict[str, Any] = dataclasses.field(default_factory=dict)
    small_latents: bool = False
    vision: bool = False
    packed: bool = False  # Its experts are saved as MXFP4.
    outer_type: str = ""  # Of the model that can see, if that is not model_type less "_text".
    seed: int = 0  # Another, if rounding tips too many near-ties between experts or positions.
    dtype: str = "float32"
    # It has a prediction layer, which llama.cpp runs rightly on so many tokens.
    predicted: int = 0
    positions: int = 64  # Past every original context, window and budget.
    published: dict[str, Any] = dataclasses.field(default_factory=dict)  # Keys as on the hub.


FUSED = dict(save_original_format=False)
GRANITE = dict(
    intermediate_size=16,
    num_local_experts=6,
    num_experts_per_tok=3,
    embedding_multiplier=3.0,
    attention_multiplier=0.4,
    residual_multiplier=0.6,
    logits_scaling=2.0,
    tie_word_embeddings=True,
)
DELTA_NETS = dict(
    layer_types=["linear_attention", "full_attention"],
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=16,
    linear_value_head_dim=8,
)
GATED_EXPERTS = dict(DELTA_NETS, **EXPERTS, num_experts=6, shared_expert_intermediate_size=24)
PARTIAL = dict(rope_theta=1e2, partial_rotary_factor=0.5)
SECTIONS = dict(PARTIAL, mrope_section=[2, 1, 1], mrope_interleaved=True)
GPT_OSS = dict(num_local_experts=6, num_experts_per_tok=3, sliding_window=12, swiglu_limit=1.5)
VISION = dict(hidden_size=8, intermediate_size=8, patch_size=2)
QWEN_VISION = dict(VISION, depth=1, num_heads=2, out_hidden_size=32, num_position_embeddings=4)
OTHER_VISION = dict(VISION, num_hidden_layers=1, num_attention_heads=2, image_size=32)
TOWERS = dict(
    qwen=QWEN_VISION,
    glm5=dict(QWEN_VISION, projection_intermediate_size=8),
    gemma3=OTHER_VISION,
    gemma4=dict(OTHER_VISION, num_key_value_heads=2, head_dim=4, position_embedding_size=4),
    kimi=dict(OTHER_VISION, pos_emb_height=2, pos_emb_width=2),
    mistral3=dict(OTHER_VISION, model_type="pixtral", head_dim=4),
)
CASES = {
    "llama": Case("llama", dict(attention_bias=True), save=dict(max_shard_size="40KB")),
    "llama3": Case("llama", dict(tie_word_embeddings=True), LLAMA3, old_spelling=True),
    "mistral": Case(
        "mistral", dict(sliding_window=None), dict(rope_type="linear", rope_theta=1e4, factor=2.0)
    ),
    "mixtral": Case("mixtral", dict(intermediate_size=16, num_local_experts=6), old_spelling=True),
    "qwen2": Case("qwen2", {}, YARN, old_spelling=True),
    "qwen3": Case("qwen3", {}, dict(YARN, beta_fast=4.0, attention_factor=1.1, truncate=False)),
    "qwen3moe": Case("qwen3_moe", dict(EXPERTS, num_experts=6, norm_topk_prob=True)),
    "qwen3moe-fused": Case(
        "qwen3_moe", dict(EXPERTS, num_experts=6, mlp_only_layers=[1]), save=FUSED
    ),
    "granitemoe": Case("granitemoe", GRANITE, old_spelling=True),
    "granitemoe-fused": Case("granitemoe", dict(GRANITE, num_hidden_layers=1), save=FUSED),
    "glm4moe": Case(
        "glm4_moe", dict(SHARED, attention_bias=True, use_qk_norm=True), old_spelling=True
    ),
    "deepseek-v2": Case(
        "deepseek_v2",
        dict(LATENT, **GROUPS, topk_method="group_limited_greedy"),
        dict(YARN, mscale=1.0, mscale_all_dim=0.707),
    ),
    "deepseek-v2-lite": Case(
        "deepseek_v2",
        dict(LATENT, q_lora_rank=None),
        dict(YARN, mscale=0.707, mscale_all_dim=0.707),
        old_spelling=True,
    ),
    "deepseek-v3": Case(
        "deepseek_v3",
        dict(LATENT, **GROUPS),
        dict(YARN, mscale=1.0, mscale_all_dim=1.0),
        old_spelling=True,
    ),
    "kimi-k2": Case(
        "deepseek_v3",
        dict(LATENT, n_group=1, topk_group=1, rope_interleave=False, rms_norm_eps=1e-5),
        dict(YARN, beta_fast=1.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0),
        small_latents=True,
    ),
    "mistral-window": Case("mistral", dict(sliding_window=12)),
    "qwen2-window": Case(
        "qwen2", dict(use_sliding_window=True, sliding_window=8, max_window_layers=1)
    ),
    "qwen35": Case("qwen3_5_text", DELTA_NETS, SECTIONS),
    "qwen35moe": Case("qwen3_5_moe_text", GATED_EXPERTS, SECTIONS),
    "qwen35-vision": Case("qwen3_5_moe_text", GATED_EXPERTS, SECTIONS, save=FUSED, vision=True),
    "qwen3next": Case("qwen3_next", GATED_EXPERTS, PARTIAL, old_spelling=True),
    "gpt-oss": Case("gpt_oss", dict(GPT_OSS, intermediate_size=24), dict(YARN, truncate=False)),
    "gpt-oss-mxfp4": Case(
        "gpt_oss",
        dict(GPT_OSS, intermediate_size=64),
        dict(YARN, truncate=False),
        old_spelling=True,
        packed=True,
    ),
}

# Rows are whole blocks of 32, so that tests can make quantized models of the same shapes.
WHOLE_EXPERTS = dict(moe_intermediate_size=32, num_experts_per_tok=2)
WHOLE_LATENT = dict(
    WHOLE_EXPERTS,
    n_routed_experts=4,
    n_group=1,
    topk_group=1,
    num_attention_heads=2,
    num_key_value_heads=2,
    first_k_dense_replace=1,
    kv_lora_rank=32,
    q_lora_rank=32,
    qk_nope_head_dim=32,
    qk_rope_head_dim=32,
    head_dim=32,
    v_head_dim=16,
)
INDEXER = dict(index_n_heads=8, index_head_dim=64, index_topk=16)
QWEN4 = dict(
    WHOLE_EXPERTS,
    num_experts=4,
    shared_expert_intermediate_size=32,
    head_dim=32,
    layer_types=["linear_attention", "full_attention"],
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=16,
    linear_value_head_dim=16,
    hc_lowrank=32,
    indexer_n_heads=8,
    indexer_kv_heads=1,
    indexer_head_dim=32,
    indexer_budget=16,
    indexer_compress_ratio=4,
)
QWEN4_ROPE = dict(PARTIAL, mrope_section=[3, 3, 2], mrope_interleaved=True)
QWEN4_KEYS = dict(
    layer_types=QWEN4["layer_types"], full_attention_interval=2, mtp_num_hidden_layers=1
)
V3_KEYS = dict(scoring_func="sigmoid", topk_method="noaux_tc", num_nextn_predict_layers=1)
NGRAMS = dict(
    ple_layer_ids=[1], heads_per_ngram=2, ngram_vocab_size_base=50, split_ngram_parts=2, seed=7
)
GEMMA = dict(head_dim=32, num_attention_heads=2, num_key_value_heads=1, sliding_window=12)
GEMMA3_ROPE = dict(
    sliding_attention=dict(rope_type="default", rope_theta=1e2),
    full_attention=dict(rope_type="linear", rope_theta=1e3, factor=2.0),
)
GEMMA4 = dict(GEMMA, global_head_dim=64, final_logit_softcapping=3.0)
GEMMA4_ROPE = dict(
    sliding_attention=dict(rope_type="default", rope_theta=1e2),
    full_attention=dict(rope_type="proportional", rope_theta=1e3, partial_rotary_factor=0.25),
)
LOCAL_GLOBAL = ["sliding_attention", "full_attention"]
# The names that DeepSeek's own config has, which llama.cpp's converter needs.
V4_KEYS = dict(compress_ratios=[0, 4, 128, 0], num_hash_layers=1, qk_rope_head_dim=16)

# Those that llama.cpp's converter also makes a GGUF file of.
CONVERTED = {
    "qwen4exp": Case(
        "qwen4_exp_text",
        dict(QWEN4, **NGRAMS, output_gate_type="sigmoid"),
        QWEN4_ROPE,
        vision=True,
        published=QWEN4_KEYS,
        predicted=64,
    ),
    "gemma3": Case(
        "gemma3_text",
        dict(GEMMA, num_hidden_layers=6, query_pre_attn_scalar=32),
        GEMMA3_ROPE,
        vision=True,
    ),
    "gemma4": Case(
        "gemma4_text",
        dict(
            GEMMA4,
            num_hidden_layers=5,
            layer_types=["sliding_attention", *2 * LOCAL_GLOBAL],
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
            hidden_size_per_layer_input=32,
            vocab_size_per_layer_input=VOCAB,
        ),
        GEMMA4_ROPE,
    ),
    "gemma4-moe": Case(
        "gemma4_text",
        dict(
            GEMMA4,
            layer_types=LOCAL_GLOBAL,
            hidden_size_per_layer_input=0,
            num_key_value_heads=2,
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            enable_moe_block=True,
            num_experts=4,
            top_k_experts=2,
            moe_intermediate_size=32,
        ),
        GEMMA4_ROPE,
        vision=True,
    ),
    "deepseek-v32": Case(
        "deepseek_v32",
        dict(WHOLE_LATENT, **INDEXER),
        dict(YARN, mscale=1.0, mscale_all_dim=1.0),
        old_spelling=True,
        published=V3_KEYS,
        predicted=16,
    ),
    "glm5": Case(
        "glm_moe_dsa",
        dict(
            WHOLE_LATENT, **INDEXER, num_hidden_layers=3, indexer_types=["full", "full", "shared"]
        ),
        published=V3_KEYS,
        predicted=16,
    ),
    "deepseek-v4": Case(
        "deepseek_v4",
        dict(
            WHOLE_EXPERTS,
            **V4_KEYS,
            num_hidden_layers=3,
            n_routed_experts=4,
            num_key_value_heads=1,
            num_attention_heads=2,
            head_dim=64,
            q_lora_rank=32,
            o_groups=2,
            o_lora_rank=16,
            sliding_window=12,
            swiglu_limit=1.5,
            index_n_heads=8,
            index_head_dim=128,  # llama.cpp divides by zero if it equals head_dim.
            index_topk=8,
            rope_theta=1e2,
            compress_rope_theta=1e3,
            max_position_embeddings=512,
        ),
        dict(YARN, rope_theta=1e2, factor=16.0),
        published=V4_KEYS,
        positions=300,
        seed=2,
        predicted=64,
        packed=True,
        old_spelling=True,
    ),
    "minimax-m2": Case(
        "minimax_m2",
        dict(head_dim=32, num_local_experts=4, num_experts_per_tok=2),
        PARTIAL,
        published=dict(rotary_dim=16, scoring_func="sigmoid"),
    ),
    "glm5-next": Case(
        "glm5_next_text",
        dict(
            WHOLE_LATENT,
            **INDEXER,
            qk_rope_head_dim=0,
            index_kpool=4,
            layer_types=["linear_attention", "full_attention"],
            mlp_layer_types=["dense", "sparse"],
            linear_num_heads=2,
            linear_head_dim=32,
            swiglu_limit=1.5,
            pad_token_id=0,
        ),
        None,
        vision=True,
        published=dict(
            layer_types=["linear_attention", "full_attention"],
            first_k_dense_replace=1,
            linear_attn_config=dict(
                num_heads=2, head_dim=32, short_conv_kernel_size=4, gate_lower_bound=-5.0
            ),
            mla_use_nope=True,
            **V3_KEYS,
        ),
        predicted=64,
    ),
    "kimi-k25": Case(
        "deepseek_v3",
        WHOLE_LATENT,
        dict(YARN, mscale=1.0, mscale_all_dim=1.0),
        vision=True,
        outer_type="kimi_k25",
        published=dict(V3_KEYS, model_type="kimi_k2", num_nextn_predict_layers=0),
    ),
    "glm47-flash": Case("glm4_moe_lite", WHOLE_LATENT, published=V3_KEYS, predicted=64),
    "mistral3": Case(
        "ministral3",
        dict(head_dim=32),
        dict(YARN, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5),
        vision=True,
        outer_type="mistral3",
    ),
}
CASES |= {name: dataclasses.replace(case, dtype="bfloat16") for name, case in CONVERTED.items()}
# Its converter would keep BF16, to which llama.cpp then rounds activations too.
CASES["deepseek-v4"].dtype = "float16"
CASES["qwen4"] = Case("qwen4_moe_text", QWEN4, QWEN4_ROPE, dtype="bfloat16")
