"""A library's configuration, with each setting that has a known name made small."""

from collections.abc import Mapping
from typing import Any

WORDS, WIDTH, HEADS, IMAGE = 64, 32, 2, 32

_NAMES = {
    WORDS: """vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size entity_vocab_size
        vocab_size_per_layer_input""",
    WIDTH: """hidden_size d_model n_embd dim embed_dim emb_dim embedding_size embedding_dim d_embed
        word_embed_proj_dim attention_hidden_size lru_width projection_dim pooler_hidden_size
        cross_attention_dim joint_attention_dim caption_channels caption_projection_dim
        pooled_projection_dim text_embed_dim text_dim mamba_d_ssm output_hidden_size""",
    48: """intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner d_inner dff
        hidden_dim ffn_hidden_size mlp_dim intermediate_size_mlp dense_intermediate_size""",
    WIDTH // HEADS: """head_dim d_kv d_head kv_channels attention_head_dim v_head_dim qk_head_dim
        global_head_dim swa_head_dim index_head_dim moe_intermediate_size q_lora_rank kv_lora_rank
        shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size
        hidden_size_per_layer_input""",
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim linear_key_head_dim linear_value_head_dim
        linear_head_dim state_size mamba_d_state ssm_state_size sliding_window index_topk
        attention_chunk_size attention_window local_attention chunk_size mamba_chunk_size
        norm_num_groups""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts time_step_rank
        mamba_dt_rank""",
    HEADS: """num_attention_heads num_heads n_head n_heads attention_heads num_key_value_heads
        encoder_attention_heads decoder_attention_heads num_kv_heads index_n_heads linear_num_heads
        linear_num_key_heads linear_num_value_heads num_experts_per_tok moe_topk moe_k
        num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth
        num_decoder_layers num_encoder_layers""",
    1: """n_group topk_group n_groups mamba_n_groups first_k_dense_replace n_shared_experts
        layers_per_block num_single_layers num_res_blocks""",
}
_SMALL = {name: value for value, names in _NAMES.items() for name in names.split()}
_OF_STAGES = {"depths": 1, "layers_per_block": 1, "block_out_channels": WIDTH}
_LAYERS = "num_hidden_layers", "num_layers", "n_layer"


_DEPTHS = *_LAYERS, "n_layers", "depth", "depths", "num_single_layers", "layers_per_block"
_DEPTHS += "encoder_layers", "decoder_layers", "num_decoder_layers", "num_encoder_layers"


def shrunk(settings: Mapping[str, Any], keeps_depth: bool = False) -> dict[str, Any]:
    small = dict(settings)
    layers = next((settings[name] for name in _LAYERS if settings.get(name)), None)
    for name, value in settings.items():
        if keeps_depth and (name in _DEPTHS or (isinstance(value, list) and len(value) == layers)):
            continue
        if isinstance(value, dict) and name.endswith("config"):
            small[name] = shrunk(value, keeps_depth)
        elif type(value) is int and name in _SMALL:
            small[name] = min(value, _SMALL[name])
        elif type(value) is int and name.endswith(("token_id", "token_index", "pad_index")):
            small[name] = min(value, WORDS - 1)
        elif isinstance(value, list | tuple) and name in _OF_STAGES:
            small[name] = [_OF_STAGES[name]] * len(value)
        elif isinstance(value, list) and len(value) == layers:
            # One layer of each kind, as far as two go.
            small[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
    if type(small.get("image_size")) is type(small.get("patch_size")) is int:
        small["image_size"] = 4 * small["patch_size"]
    if "qk_rope_head_dim" in small and "head_dim" in small:
        small["head_dim"] = small["qk_rope_head_dim"]
    # The heads of a state space must fill its inner width.
    for heads, width in ("mamba_n_heads", "mamba_d_head"), ("n_mamba_heads", "mamba_headdim"):
        if heads in small:
            inner = small.get("mamba_d_ssm") or WIDTH * small.get("mamba_expand", 2)
            small |= {heads: HEADS, width: inner // HEADS}
    if small.get("model_type") == "mamba2":
        small["head_dim"] = WIDTH * small["expand"] // HEADS
    return small
