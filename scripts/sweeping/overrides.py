"""What the general rules get wrong for some types."""

from typing import Any

_MIXED = {"layer_types": ["linear_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}
_SWIN = {"image_size": 128, "window_size": 4, "embed_dim": 8, "num_heads": [2, 2, 4, 4]}
_SERIES = {"prediction_length": 19, "context_length": 23, "lags_sequence": [1], "feature_size": 3}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}
_MAMBA = {"mamba_d_head": 8, "mamba_expand": 2}

_BY_TYPES: dict[str, dict[str, Any]] = {
    "align_vision_model efficientnet": {"width_coefficient": 0.1, "hidden_dim": 128},
    "audio-spectrogram-transformer": {"max_length": 56, "num_mel_bins": 46},
    "autoformer informer time_series_transformer": _SERIES,
    "bailing_hybrid kimi_linear": {"num_experts_per_token": 2, "num_group": 1, "n_group": 1},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "bert-generation": {"is_decoder": True},
    "bigbird_pegasus": {"block_size": 2, "num_random_blocks": 1},
    "blt": {
        "num_hidden_layers": 2,
        "global_config.hidden_size": 64,
        "global_config.head_dim": 16,
        "encoder_config.hidden_size_global": 64,
        "decoder_config.hidden_size_global": 64,
        "use_cache": False,
    },
    "blip-2 instructblip instructblipvideo": {"image_token_index": 150, "video_token_index": 150},
    "bridgetower bridgetower_vision_model bridgetower_text_model": {"hidden_size": 128},
    "chameleon": {"vocabulary_map": {"<image>": 150}},
    "clvp_encoder": {"use_rotary_embedding": False},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "cvt": {"depth": [1, 2, 3], "embed_dim": [8, 12, 24]},
    "d_fine deimv2 rt_detr rt_detr_v2 pp_doclayout_v2 pp_doclayout_v3 pp_doclayout_v4": {
        "decoder_in_channels": [32, 32, 32]
    },
    "dbrx": {"attn_config.rope_theta": 1e4, "attn_config.clip_qkv": 8.0},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "dense"]},
    "deepseek_v2 dots1": {"num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1},
    "diffusion_gemma_text": _EXPERTS,
    "dory": {
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 0,
        "use_cache": False,
    },
    "dots3_note_text mistral4": {"head_dim": 16},
    "emu3": {"vocabulary_map": {"<image>": 150, "<|extra_200|>": 151}},
    "eomt eomt_dinov3": {"num_blocks": 1},
    "esm": {"vocab_size": 200},
    "falcon_h1": {"mamba_d_ssm": 64},
    "funnel": {"block_sizes": [2, 2], "block_repeats": [1, 1]},
    "gemma3 t5gemma2_encoder": {"mm_tokens_per_image": 4},
    "gemma3n_text": {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "intermediate_size": [16] * 4,
        "activation_sparsity_pattern": [0.0] * 4,
    },
    "granitemoehybrid": _MAMBA | _MIXED,
    "hrm_text": {"num_layers_per_stack": 1, "L_cycles": 1, "num_hidden_layers": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "kolibri1_1": {"index_layers": [1], "kv_source_layers": [0, 1], "head_dim": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4_vision_model": {"intermediate_size": 128, "vision_output_dim": 32},
    "llava_next llava_next_video llava_onevision": {"image_grid_pinpoints": [[56, 56]]},
    "mamba2": {"num_heads": 8},
    "mimi mimi_decoder": {"upsample_groups": 32},
    "mobilevit mobilevitv2": {"image_size": 128},
    "moonshine_streaming": {"num_key_value_heads": 4},
    "owlv2_text_model owlvit_text_model": {"max_position_embeddings": 32},
    "perceiver": {"num_self_attends_per_block": 2},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 16},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 8,
        "indexer_budget": 16,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds_dim": [16, 16], "local_attn_chunk_length": 8},
    "sam sam_hq": {
        "prompt_encoder_config.image_embedding_size": 4,
        "mask_decoder_config.vit_dim": 32,
    },
    "sam_vision_model sam_hq_vision_model": {"num_pos_feats": 16, "window_size": 2},
    "sam3_lite_text_text_model": {"num_hidden_layers": 4},
    "step3p5": {"sliding_window": 7},
    "swin donut-swin swinv2 maskformer-swin": _SWIN | {"hidden_size": 64},
    "swin2sr": {"embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 4},
    "t5gemma2_decoder t5gemma2_text": {"dropout_rate": 0.0},
    "videoprism_vision_model": {"image_size": 72, "num_frames": 2},
    "vjepa2": {"crop_size": 64, "frames_per_clip": 2, "pred_hidden_size": 48},
    "xclip": {"vision_config.num_frames": 2},
    "xclip_vision_model": {"num_frames": 1},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_blocks": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["hybrid", "hybrid"], "attention_hidden_size": 64},
    "zamba2": {"mamba_headdim": 8, "hybrid_layer_ids": [1], "attention_hidden_size": 64},
}


def overrides(model_type: str) -> dict[str, Any]:
    """Values to set after shrinking, wherever a configuration of the type occurs."""
    return {
        path: value
        for model_types, values in _BY_TYPES.items()
        if model_type in model_types.split()
        for path, value in values.items()
    }
