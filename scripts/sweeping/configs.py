"""Shrinks a type's default configuration, by the names that configurations have in common."""

from collections.abc import Iterator
from typing import Any

from transformers import AutoConfig, PretrainedConfig

from scripts.sweeping.overrides import overrides

VOCABULARY = 200
WIDTH = 32
HEADS = 4

_CAPS = {
    WIDTH: """hidden_size d_model n_embd embed_dim emb_dim dim hidden_dim embedding_size
        embedding_dim projection_dim out_hidden_size text_hidden_size decoder_hidden_size
        encoder_hidden_size output_hidden_size word_embed_proj_dim pooler_hidden_size output_dim
        pooler_output_size projector_hidden_size encoder_hidden_dim cross_attention_hidden_size
        hidden_size_global true_hidden_size intra_bottleneck_size input_embedding_size project_dim
        output_embedding_size projection_size image_text_hidden_size fpn_hidden_size lru_width
        output_channels codebook_dim vector_quantization_hidden_dimension d_latents latent_dim
        vision_hidden_size audio_hidden_size fusion_hidden_size mask_feature_size entity_emb_size
        attention_hidden_size backbone_hidden_size cross_hidden_size downsample_hidden_size
        base_channels latent_channels ple_embed_dim decoder_hidden_dim projector_input_dim
        projector_output_dim""",
    48: """intermediate_size encoder_ffn_dim decoder_ffn_dim ffn_dim d_ff mlp_dim d_inner dff
        ffn_hidden_size decoder_intermediate_size dim_feedforward encoder_feedforward_dim dim_ff
        intermediate_size_mlp dense_intermediate_size feed_forward_size t2u_encoder_ffn_dim
        t2u_decoder_ffn_dim speech_encoder_intermediate_size projection_intermediate_size
        first_dense_intermediate_size mlp_only_intermediate_size encoder_dim_feedforward
        decoder_dim_feedforward""",
    16: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size shared_experts_intermediate_size expert_ffn_hidden_size
        kv_lora_rank q_lora_rank o_lora_rank index_head_dim indexer_head_dim share_expert_dim
        hidden_size_per_layer_input subsampling_conv_channels num_conv_pos_embeddings qk_head_dim
        moe_hidden_size index_topk hc_lowrank conv_channels""",
    WIDTH // HEADS: """head_dim d_kv d_head dim_head v_head_dim qk_nope_head_dim qk_rope_head_dim
        linear_key_head_dim linear_value_head_dim linear_head_dim query_pre_attn_scalar swa_head_dim
        kv_channels attention_head_size attention_head_dim global_head_dim resampler_head_dim
        cross_head_dim mamba_d_state ssm_state_size state_size mamba_chunk_size mamba_num_heads
        mamba_n_heads mamba_d_head mamba_head_dim attention_window laurel_rank""",
    7: "sliding_window sliding_window_size attention_window_size attention_chunk_size",
    HEADS: """n_routed_experts num_experts num_local_experts moe_num_experts zero_expert_num
        rotary_dim index_n_heads linear_num_value_heads linear_num_key_heads linear_num_heads
        num_filters num_codebooks num_conv_pos_embedding_groups local_radius time_step_rank
        mamba_dt_rank""",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts moe_top_k o_groups",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers",
    14: "num_queries num_query_tokens num_latents resampler_n_latents num_detection_tokens",
    64: "codebook_size num_embeddings",
    VOCABULARY: """vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size
        decoder_vocab_size text_vocab_size entity_vocab_size unpadded_vocab_size t2u_vocab_size
        encoder_hash_byte_group_vocab ngram_vocab_size_base pronunciation_vocab_size
        shape_vocab_size""",
    512: "max_position_embeddings n_positions max_seq_len",
}
_CAP = {name: cap for cap, names in _CAPS.items() for name in names.split()}
_HEADS = """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
    decoder_attention_heads encoder_num_attention_heads decoder_num_attention_heads
    swa_num_attention_heads num_sliding_attention_heads speech_encoder_attention_heads
    pred_num_attention_heads"""
_KEY_HEADS = """num_key_value_heads num_kv_heads kv_n_heads swa_num_key_value_heads
    encoder_num_key_value_heads decoder_num_key_value_heads num_global_key_value_heads"""
_DEPTHS = """num_hidden_layers n_layer n_layers num_layers depth layers encoder_layers
    decoder_layers num_decoder_layers num_encoder_layers encoder_num_hidden_layers
    decoder_num_hidden_layers speech_encoder_layers t2u_encoder_layers t2u_decoder_layers
    pred_num_hidden_layers"""
_LAYER_NUMBERS = """global_attn_indexes deepstack_visual_indexes fullatt_block_indexes
    window_block_indexes window_block_indices moe_layers full_attn_idxs cross_attention_layers
    intermediate_layers_indices vision_feature_layer attn_layer_indices"""


def tiny_config(model_type: str, *, narrow: bool = True) -> PretrainedConfig:
    """Without `narrow`, only the depth, the vocabulary and the image shrink."""
    config = AutoConfig.for_model(model_type)
    tokens: dict[int, int] = {}
    for part in parts(config):
        _shorten(part)
        _renumber_tokens(part, tokens)
        _shrink_image(part)
        if narrow:
            _narrow(part)
    for part in reversed(list(parts(config))):
        for path, value in overrides(part.model_type).items():
            _set(part, path, value)
    return config


def parts(config: PretrainedConfig) -> Iterator[PretrainedConfig]:
    """A configuration and all those inside it."""
    yield config
    for value in list(vars(config).values()):
        if isinstance(value, PretrainedConfig):
            yield from parts(value)


def _set(config: PretrainedConfig, path: str, value: Any) -> None:
    *owners, name = path.split(".")
    for owner in owners:
        config = getattr(config, owner)
    vars(config)[config.attribute_map.get(name, name)] = value


def _numbers(config: PretrainedConfig, names: str) -> dict[str, int]:
    fields = vars(config)
    return {name: fields[name] for name in names.split() if type(fields.get(name)) is int}


def _shorten(config: PretrainedConfig) -> None:
    """Keeps two layers, or one of each kind."""
    fields = vars(config)
    if isinstance(fields.get("depths"), list | tuple):
        fields["depths"] = [min(depth, 2) for depth in fields["depths"]]
        return
    for name, depth in _numbers(config, _DEPTHS).items():
        if depth <= 2:
            continue
        by_layer = {
            key: value
            for key, value in fields.items()
            if isinstance(value, list | tuple) and len(value) == depth and _is_by_layer(key, depth)
        }
        kinds = [str([v[i] for k, v in by_layer.items() if "type" in k]) for i in range(depth)]
        kept = sorted({kinds.index(kind) for kind in kinds})[:4]
        fewest = max(2, len(fields.get("_out_indices") or ()))
        kept = kept if len(kept) >= fewest else list(range(fewest))
        fields[name] = len(kept)
        fields.update({key: [value[i] for i in kept] for key, value in by_layer.items()})
        _renumber_layers(fields, len(kept))


def _is_by_layer(name: str, depth: int) -> bool:
    return depth > 7 or "layer" in name or "types" in name


def _renumber_layers(fields: dict[str, Any], depth: int) -> None:
    for name in _LAYER_NUMBERS.split():
        if isinstance(fields.get(name), list | tuple) and fields[name]:
            fields[name] = [depth - 1]
    if fields.get("stage_names") and fields.get("_out_indices"):
        fields["stage_names"] = fields["stage_names"][: depth + 1]
        fields["_out_indices"] = list(range(depth + 1))[-len(fields["_out_indices"]) :]
        fields["_out_features"] = [fields["stage_names"][i] for i in fields["_out_indices"]]


def _renumber_tokens(config: PretrainedConfig, tokens: dict[int, int]) -> None:
    """Moves special tokens to the top of the small vocabulary, alike in every part."""

    def moved(token: Any) -> Any:
        if isinstance(token, list | tuple):
            return [moved(each) for each in token]
        if type(token) is not int or token < VOCABULARY // 2:
            return token
        return tokens.setdefault(token, VOCABULARY - 1 - len(tokens))

    fields = vars(config)
    for name, value in fields.items():
        if name.endswith(("token_id", "token_index", "token_ids", "patch_id", "_start_id")):
            fields[name] = moved(value)
        elif _CAP.get(name) == VOCABULARY and type(value) is int:
            fields[name] = min(value, VOCABULARY)
    if "pad_token_id" in fields and fields["pad_token_id"] is None:
        fields["pad_token_id"] = 0


def _narrow(config: PretrainedConfig) -> None:
    fields = vars(config)
    if isinstance(fields.get("depths"), list | tuple):
        return
    heads = _numbers(config, _HEADS)
    for name, count in _numbers(config, _KEY_HEADS).items():
        fields[name] = HEADS if count in heads.values() else min(count, 2)
    fields.update(dict.fromkeys(heads, HEADS))
    for name, value in (("head_dim", WIDTH // HEADS), ("num_key_value_heads", HEADS)):
        if name in fields and fields[name] is None:
            fields[name] = value
    for name, value in fields.items():
        if name in _CAP and type(value) is int:
            fields[name] = min(value, _CAP[name])
    for name in ("conv_dim", "intermediate_size", "moe_intermediate_size"):
        if isinstance(fields.get(name), list | tuple):
            fields[name] = [16] * len(fields[name])
    for name in ("rope_parameters", "rope_scaling"):
        _narrow_rotation(fields.get(name))


def _narrow_rotation(rope: Any) -> None:
    if not isinstance(rope, dict):
        return
    if "rope_type" in rope:
        rope["mrope_section"] = [1, 1, 0 if rope.get("partial_rotary_factor", 1) < 1 else 2]
    if rope.get("partial_rotary_factor", 1) < 1:
        rope["partial_rotary_factor"] = 0.5
    for inner in rope.values():
        _narrow_rotation(inner)


def _shrink_image(config: PretrainedConfig) -> None:
    """To four patches a side."""
    fields = vars(config)
    patch, size = fields.get("patch_size"), fields.get("image_size")
    if type(patch) is not int or {"depths", "hidden_sizes", "aspp_out_channels"} & fields.keys():
        return
    if type(size) is int:
        fields["image_size"] = 4 * patch
    elif isinstance(size, list | tuple):
        fields["image_size"] = [4 * patch] * len(size)
