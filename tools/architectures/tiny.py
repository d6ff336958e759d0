"""Tiny models of transformers' classes, which keep each kind of layer that the real ones have."""

import contextlib
import copy
import functools
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

# The auto mappings for language, vision and speech. Their classes are quantized and loaded.
TASKS = (
    *("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "IMAGE_TEXT_TO_TEXT"),
    *("IMAGE_CLASSIFICATION", "OBJECT_DETECTION", "SPEECH_SEQ_2_SEQ", "CTC"),
    "AUDIO_CLASSIFICATION",
)
MOST_WEIGHTS = 30_000_000
VOCABULARY = 320

_EXPERT_COUNT = r"(moe_)?(num|n)_(local_|routed_)?experts"
# A config's number is lowered to the value beside the first pattern that its name matches.
_SIZES = {
    r"(?!.*(type|shape|action|pinyin))\w*vocab_size\w*": VOCABULARY,
    r"(num|n)_(\w+_)?(key_value|kv)_heads|num_query_groups": 2,
    r"(mamba_n_heads|mamba_num_heads|n_mamba_heads)": 8,
    r"(\w+_)?(attention_heads|num_heads|n_heads?|value_heads|key_heads)": 4,
    r"qk_head_dim": 64,
    r"\w*head_(dim|size)|d_kv|d_head|mamba_d_head|kv_channels|mamba_headdim": 32,
    r"rotary_dim": 16,
    r"image_size": 64,
    r"\w*lora_rank": 64,
    r"(moe|expert|shared)\w*_(intermediate_size|ffn_hidden_size)": 128,
    r"\w*(intermediate_size|ffn_dim|ffn_hidden_size|ff_dim)\w*|d_ff|dff|d_inner|n_inner": 256,
    r"mamba_d_ssm|hidden_dim|mlp_dim|dim_feedforward": 256,
    r"\w*(hidden_size|embed_dim|embedding_size|embedding_dim|projection_dim)\w*": 128,
    r"d_model|n_embd|dim|emb_dim|d_embed|lru_width|word_embed_proj_dim": 128,
    r"(num|n)_experts_per_tok\w*|moe_top_?k|moe_k|top_k_experts": 2,
    _EXPERT_COUNT: 4,
    r"n_groups?|topk_group|mamba_n_groups|first_k_dense_replace|num_dense_layers": 1,
    r"moe_layer_start_index|attn_layer_offset|expert_layer_offset": 1,
    r"attn_layer_period|full_attention_interval": 2,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"mamba_d_state|ssm_state_size|state_size|(mamba_)?chunk_size": 16,
    r"max_position_embeddings|n_positions": 512,
}
_DEPTH = r"(num|n)_(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers|depth"
_FOR_EACH_LAYER = r"\w*(layer_types|layers_block_type|no_rope_layers)"

# The options of a tiny model, where its type's defaults are incomplete or do not shrink by rule.
# Any further set of options gives the type other layers than the first does.
_GATED = [{}, {"feed_forward_proj": "gated-gelu"}, {"feed_forward_proj": "relu"}]
_ROUTING = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}  # only vLLM reads these
_GEMMA4 = {"per_layer_config": {1: {"head_dim": 64}}}
_GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
_GEMMA4_EXPERTS |= {"moe_intermediate_size": 128}
_LLAMA4_VISION = {"projector_input_dim": 128, "projector_output_dim": 128, "vision_output_dim": 128}
_LFM2 = {"layer_types": ["conv", "full_attention"], "conv_dim": 128}
_QWEN4 = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 32}
_QWEN4 |= {"indexer_budget": 16, "indexer_compress_ratio": 2}
VARIANTS = {
    **dict.fromkeys(("t5", "mt5", "umt5", "longt5"), _GATED),
    "deepseek_v2": [{}, {"q_lora_rank": None}],
    "deepseek_v3": [_ROUTING, _ROUTING | {"q_lora_rank": None}],
    "glm4_moe": [{"head_dim": 32}],
    "glm4_moe_lite": [_ROUTING | {"first_k_dense_replace": 1}],
    "afmoe": [{"score_func": "sigmoid", "route_norm": True}],
    **{name: [{"head_dim": 32}] for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    **{name: [{"vocab_size": VOCABULARY}] for name in ("wav2vec2-bert", "wav2vec2-conformer")},
    **{name: [{"text_config": _GEMMA4}] for name in ("gemma4", "gemma4_unified")},
    "gemma4_text": [_GEMMA4, _GEMMA4 | _GEMMA4_EXPERTS],
    "gemma4_unified_text": [_GEMMA4],
    "dots1": [{"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}],
    "esm": [{"vocab_size": 33, "pad_token_id": 1}],
    "falcon": [{"ffn_hidden_size": 512}],
    "falcon_h1": [{"mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_ssm": 256}],
    "gpt_neo": [{"attention_types": [[["global", "local"], 1]]}],
    "granitemoehybrid": [{"layer_types": ["mamba", "attention"], "mamba_d_head": 32}],
    "lfm2": [_LFM2 | {"block_dim": 128, "block_ff_dim": 256}],
    "lfm2_moe": [_LFM2],
    "qwen3_vl_moe": [{"text_config": {"norm_topk_prob": True}}],
    "qwen4_exp_text": [_QWEN4],
    "qwen4_exp": [{"text_config": _QWEN4}],
    "dbrx": [{"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}}],
    "chameleon": [{"vocabulary_map": {"<image>": 3}}],
    "emu3": [{"vocabulary_map": {"<image>": 3, "<|extra_200|>": 4}}],
    "deepseek_ocr2": [{"text_config": {"mlp_layer_types": ["dense", "sparse"]}}],
    "hunyuan_vl": [{"text_config": {"head_dim": 32}}],
    "qwen3_omni_moe": [{"talker_config": {"text_config": {"shared_expert_intermediate_size": 64}}}],
    "hy_v3": [{"first_k_dense_replace": 1}],
    "minimax_m2": [{"rotary_dim": 16, "scoring_func": "sigmoid", "use_routing_bias": True}],
    "llama4": [{"vision_config": _LLAMA4_VISION}],
    "mamba2": [{"num_heads": 8}],
    "nemotron": [{"num_key_value_heads": 2}],
    "recurrent_gemma": [{"num_hidden_layers": 3}],
    "opt": [{}, {"word_embed_proj_dim": 64}],
    "dinov2": [{}, {"use_swiglu_ffn": True}],
    "dinov2_with_registers": [{}, {"use_swiglu_ffn": True}],
}


def _names(value):
    return [value] if isinstance(value, str) else list(value)


def classes(*tasks):
    """The model type of each class in these auto mappings, or in all of them."""
    mappings = [f"MODEL_FOR_{task}_MAPPING_NAMES" for task in tasks]
    mappings = mappings or [name for name in vars(modeling_auto) if name.endswith("MAPPING_NAMES")]
    found = {}
    for mapping in mappings:
        if mapping.startswith("MODEL_"):
            for value in getattr(modeling_auto, mapping).values():
                for name in _names(value):
                    with contextlib.suppress(Exception):  # it needs a package that is not installed
                        found[name] = getattr(transformers, name).config_class.model_type
    return found


def _smaller(config):
    """The options that make a config tiny."""
    values, options = vars(config), {}
    kinds = [key for key in values if re.fullmatch(_FOR_EACH_LAYER, key) and values[key]]
    # One layer of each kind is kept, in the order in which the kinds first come.
    layers = list(dict.fromkeys(zip(*(values[key] for key in kinds), strict=False)))
    layers = layers * 2 if len(layers) == 1 else layers
    for index, key in enumerate(kinds):
        options[key] = [layer[index] for layer in layers]
    for key, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            options[key] = _smaller(value) | {"model_type": value.model_type}
        elif key.startswith("_") or key in options:
            continue
        elif type(value) is not int:
            if key in ("depths", "num_blocks") and isinstance(value, list | tuple):
                options[key] = [1] * len(value)
            elif key == "intermediate_size" and isinstance(value, list):
                options[key] = 256
        elif re.fullmatch(_DEPTH, key):
            options[key] = len(layers) or min(value, 2)
        elif re.search(r"token_(id|index)$|^(pad|bos|eos)_index$", key):
            options[key] = value if value < VOCABULARY else VOCABULARY - 1 - value % 50
        elif sizes := [size for name, size in _SIZES.items() if re.fullmatch(name, key)]:
            options[key] = min(value, sizes[0])
    if values.get("num_key_value_heads") == values.get("num_attention_heads", 0):
        options["num_key_value_heads"] = options.get("num_attention_heads")
    if "mrope_section" in (values.get("rope_parameters") or {}):
        options["rope_parameters"] = values["rope_parameters"] | {"mrope_section": [4, 6, 6]}
    return options


def _merged(options, changes):
    nested = {
        key: _merged(options[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(options.get(key), dict)
    }
    return options | changes | nested


def _kept_options(config):
    """A part's own options, which its class alone would not give it."""
    parts = vars(config).items()
    return {key: part.to_dict() for key, part in parts if hasattr(part, "to_dict")}


@functools.cache
def _default(config_class):
    pairs = {
        "vision-encoder-decoder": ("vit", "trocr"),
        "speech-encoder-decoder": ("wav2vec2", "bart"),
        "encoder-decoder": ("bert", "bert"),
    }
    if config_class.model_type in pairs:
        parts = map(transformers.AutoConfig.for_model, pairs[config_class.model_type])
        return config_class.from_encoder_decoder_configs(*parts)
    return config_class()


def full_config(name):
    return copy.deepcopy(_default(getattr(transformers, name).config_class))


def with_few_experts(config):
    """Hundreds of experts take long to name, and show nothing that four do not."""
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            with_few_experts(value)
        elif type(value) is int and re.fullmatch(_EXPERT_COUNT, key):
            setattr(config, key, min(value, 4))
    return config


def tiny_config(name, variant=0, **changes):
    default = full_config(name)
    options = _merged(_kept_options(default), _smaller(default))
    options = _merged(options, VARIANTS.get(default.model_type, [{}])[variant] | changes)
    return type(default)(**options)


def on_meta(name, config):
    with torch.device("meta"):
        return getattr(transformers, name)(config)


def tiny_model(name, dtype=torch.bfloat16, variant=0, **changes):
    """With random weights. It raises if the class cannot be built tiny."""
    config = tiny_config(name, variant, **changes)
    if (count := on_meta(name, copy.deepcopy(config)).num_parameters()) > MOST_WEIGHTS:
        raise ValueError(f"it has {count:,} weights")
    torch.manual_seed(0)
    model = getattr(transformers, name)._from_config(config, dtype=dtype).eval()
    for parameter in model.parameters():
        # Some classes start layers at zero or leave them empty, which would hide a misreading.
        if parameter.ndim >= 2 and parameter.is_floating_point():
            torch.nn.init.normal_(parameter, std=0.03)
    return model


def count_variants(name):
    return len(VARIANTS.get(getattr(transformers, name).config_class.model_type, [{}]))


@functools.cache
def all_classes():
    """Those of `TASKS` come first."""
    return classes(*TASKS) | classes()
