"""The families of models that convert between a folder and GGUF, one row each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fastops._errors import FastopsValueError

# Tensors by their names in transformers, with their axes, as outputs by inputs. The axes are those
# of `Model._length`. A name with {expert} stands for one matrix of each expert.
Tensors = Mapping[str, str]

_OUTER = {
    "model.embed_tokens.weight": "vocabulary hidden",
    "model.norm.weight": "hidden",
    "lm_head.weight": "vocabulary hidden",
}
_NORMS = {"input_layernorm.weight": "hidden", "post_attention_layernorm.weight": "hidden"}
_ATTENTION = _NORMS | {
    "self_attn.q_proj.weight": "queries hidden",
    "self_attn.k_proj.weight": "keys hidden",
    "self_attn.v_proj.weight": "keys hidden",
    "self_attn.o_proj.weight": "hidden queries",
}
_QKV_BIASES = {
    "self_attn.q_proj.bias": "queries",
    "self_attn.k_proj.bias": "keys",
    "self_attn.v_proj.bias": "keys",
}
_ATTENTION_BIASES = _QKV_BIASES | {"self_attn.o_proj.bias": "hidden"}
_HEAD_NORMS = {"self_attn.q_norm.weight": "head", "self_attn.k_norm.weight": "head"}
_MLP_NORMS = {
    "pre_feedforward_layernorm.weight": "hidden",
    "post_feedforward_layernorm.weight": "hidden",
}
_MLP_BIASES = {
    "mlp.gate_proj.bias": "inner",
    "mlp.up_proj.bias": "inner",
    "mlp.down_proj.bias": "hidden",
}


def _mlp(module: str, inner: str, leaves: str = "gate_proj up_proj down_proj") -> dict[str, str]:
    gate, up, down = (f"{module}.{leaf}.weight" for leaf in leaves.split())
    return {gate: f"{inner} hidden", up: f"{inner} hidden", down: f"hidden {inner}"}


_DENSE = _ATTENTION | _mlp("mlp", "inner")
_QWEN_EXPERTS = {"mlp.gate.weight": "experts hidden"} | _mlp("mlp.experts.{expert}", "expert")


@dataclass(frozen=True)
class Family:
    model_type: str  # in config.json
    architecture: str  # in GGUF
    model_class: str
    layer: Tensors
    # transformers' values for the keys that a config may leave out.
    defaults: Mapping[str, Any]
    # Keys that llama.cpp does not read, with the values that are accepted for each. llama.cpp
    # computes with the first value.
    fixed: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    # The keys of the config that GGUF holds, beside those of every family.
    keys: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)  # the family's own names of keys
    biases: Mapping[str, Tensors] = field(default_factory=dict)  # by the key that turns them on
    outer: Tensors = field(default_factory=_OUTER.copy)  # the first is the embedding
    layers: str = "model.layers"
    rope_types: tuple[str, ...] = ("default", "dynamic", "linear", "yarn")
    interleaved: bool = False  # llama.cpp rotates neighbouring rows of a head, not its two halves
    norms_less_one: bool = False  # transformers adds 1 to a norm's weight as it runs
    conv1d: bool = False  # a layer's matrices are stored as inputs by outputs
    head: str = "either"  # whether llama.cpp needs the output head "tied", or its "own"
    window_period: int = 0  # of each run of this many layers, all but the last slide a window
    large_depth: int = 0  # with this many layers, llama.cpp scales attention by hidden / heads
    free_head_size: bool = True  # whether the heads together may be wider than the model

    @property
    def has_experts(self) -> bool:
        return any("{expert}" in name for name in self.layer)


_SILU = {"hidden_act": ("silu", "swish")}
_TANH_GELU = ("gelu_pytorch_tanh", "gelu_new")
_USUAL = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": False}
_LLAMA = Family(
    *("llama", "llama", "LlamaForCausalLM", _DENSE),
    defaults=_USUAL | {"max_position_embeddings": 2048},
    fixed=_SILU,
    biases={"attention_bias": _ATTENTION_BIASES, "mlp_bias": _MLP_BIASES},
    rope_types=("default", "dynamic", "linear", "yarn", "llama3"),
    interleaved=True,
)
_EXPERT_KEYS = ("num_experts", "num_experts_per_tok")
_QWEN = _USUAL | {"max_position_embeddings": 32768, "use_sliding_window": False}
_GEMMA = _USUAL | {"head_dim": 256, "tie_word_embeddings": True, "max_position_embeddings": 8192}
_GEMMA_2 = _GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_GEMMA_2 |= {"query_pre_attn_scalar": 256}
_GEMMA_FIXED = {"hidden_activation": _TANH_GELU, "use_bidirectional_attention": (False, None)}

# Of the families with one architecture, a GGUF file goes back to the first that fits it.
FAMILIES = (
    _LLAMA,
    replace(
        _LLAMA,
        model_type="mistral",
        model_class="MistralForCausalLM",
        defaults=_USUAL | {"num_key_value_heads": 8, "sliding_window": 4096},
        biases={},
    ),
    replace(
        _LLAMA,
        model_type="mixtral",
        model_class="MixtralForCausalLM",
        layer=_ATTENTION
        | {"block_sparse_moe.gate.weight": "experts hidden"}
        | _mlp("block_sparse_moe.experts.{expert}", "inner", "w1 w3 w2"),
        defaults=_USUAL | {"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6},
        keys=_EXPERT_KEYS,
        aliases={"num_experts": "num_local_experts"},
        biases={},
    ),
    Family(
        *("smollm3", "smollm3", "SmolLM3ForCausalLM", _DENSE),
        defaults=_QWEN | {"num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": True},
        fixed=_SILU | {"no_rope_layer_interval": (4,)},
        interleaved=True,
    ),
    Family(
        *("qwen2", "qwen2", "Qwen2ForCausalLM", _DENSE | _QKV_BIASES),
        defaults=_QWEN | {"num_key_value_heads": 32},
        fixed=_SILU,
        free_head_size=False,
    ),
    Family(
        *("qwen2_moe", "qwen2moe", "Qwen2MoeForCausalLM"),
        layer=_ATTENTION
        | _QWEN_EXPERTS
        | _mlp("mlp.shared_expert", "shared")
        | {"mlp.shared_expert_gate.weight": "one hidden"},
        defaults=_QWEN | {"num_key_value_heads": 16, "qkv_bias": True, "norm_topk_prob": False},
        fixed=_SILU | {"norm_topk_prob": (False,)},
        keys=(*_EXPERT_KEYS, "moe_intermediate_size", "shared_expert_intermediate_size"),
        biases={"qkv_bias": _QKV_BIASES},
        head="own",
        free_head_size=False,
    ),
    Family(
        *("qwen3", "qwen3", "Qwen3ForCausalLM", _DENSE | _HEAD_NORMS),
        defaults=_QWEN | {"num_key_value_heads": 32, "head_dim": 128},
        fixed=_SILU,
    ),
    Family(
        *("qwen3_moe", "qwen3moe", "Qwen3MoeForCausalLM", _ATTENTION | _HEAD_NORMS | _QWEN_EXPERTS),
        defaults=_QWEN | {"num_key_value_heads": 4, "norm_topk_prob": False},
        fixed=_SILU | {"norm_topk_prob": (True,)},
        keys=(*_EXPERT_KEYS, "moe_intermediate_size"),
    ),
    Family(
        *("gemma", "gemma", "GemmaForCausalLM", _DENSE),
        defaults=_GEMMA | {"num_key_value_heads": 16},
        # The first release says "gelu", though the model was trained with the approximation.
        fixed=_GEMMA_FIXED
        | {"hidden_act": (*_TANH_GELU, "gelu"), "hidden_activation": (*_TANH_GELU, None)},
        norms_less_one=True,
        head="tied",
    ),
    Family(
        *("gemma2", "gemma2", "Gemma2ForCausalLM", _DENSE | _MLP_NORMS),
        defaults=_GEMMA_2 | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
        fixed=_GEMMA_FIXED,
        keys=("sliding_window", "attn_logit_softcapping", "final_logit_softcapping"),
        rope_types=("default",),
        norms_less_one=True,
        head="tied",
        window_period=2,
        large_depth=46,
    ),
    Family(
        *("gemma3_text", "gemma3", "Gemma3ForCausalLM", _DENSE | _MLP_NORMS | _HEAD_NORMS),
        defaults=_GEMMA_2
        | {"max_position_embeddings": 131072, "rope_theta": 1e6, "rope_local_base_freq": 1e4}
        | {"final_logit_softcapping": None},
        fixed=_GEMMA_FIXED | {"attn_logit_softcapping": (None,)},
        keys=("sliding_window", "final_logit_softcapping", "rope_local_base_freq"),
        rope_types=("default", "linear"),
        norms_less_one=True,
        window_period=6,
        large_depth=62,
    ),
    Family(
        *("phi3", "phi3", "Phi3ForCausalLM"),
        layer=_NORMS
        | {"self_attn.qkv_proj.weight": "qkv hidden", "self_attn.o_proj.weight": "hidden queries"}
        | {"mlp.gate_up_proj.weight": "gate_up hidden", "mlp.down_proj.weight": "hidden inner"},
        defaults=_USUAL
        | {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "sliding_window": None}
        | {"original_max_position_embeddings": 4096, "partial_rotary_factor": 1.0},
        fixed=_SILU,
        keys=("sliding_window",),
        rope_types=("default", "longrope"),
        free_head_size=False,
    ),
    Family(
        *("gpt2", "gpt2", "GPT2LMHeadModel"),
        layer={f"{n}.{leaf}": "hidden" for n in ("ln_1", "ln_2") for leaf in ("weight", "bias")}
        | {"attn.c_attn.weight": "qkv hidden", "attn.c_attn.bias": "qkv"}
        | {"attn.c_proj.weight": "hidden hidden", "attn.c_proj.bias": "hidden"}
        | {"mlp.c_fc.weight": "inner hidden", "mlp.c_fc.bias": "inner"}
        | {"mlp.c_proj.weight": "hidden inner", "mlp.c_proj.bias": "hidden"},
        defaults={"layer_norm_epsilon": 1e-5, "tie_word_embeddings": True},
        fixed={"activation_function": _TANH_GELU[::-1]}
        | {"scale_attn_weights": (True,), "scale_attn_by_inverse_layer_idx": (False,)},
        aliases={"hidden_size": "n_embd", "num_attention_heads": "n_head"}
        | {"num_hidden_layers": "n_layer", "max_position_embeddings": "n_positions"}
        | {"intermediate_size": "n_inner"},
        outer={
            "transformer.wte.weight": "vocabulary hidden",
            "transformer.wpe.weight": "context hidden",
            "transformer.ln_f.weight": "hidden",
            "transformer.ln_f.bias": "hidden",
            "lm_head.weight": "vocabulary hidden",
        },
        layers="transformer.h",
        rope_types=(),
        conv1d=True,
        free_head_size=False,
    ),
)
_STEMS = "|".join(re.sub("ForCausalLM|LMHeadModel", "", family.model_class) for family in FAMILIES)
_CLASS = re.compile(rf"(?i)({_STEMS})(ForCausalLM|LMHeadModel|(Text)?Model)")


def family_of_config(config: Mapping[str, Any]) -> Family:
    model_type, classes = config.get("model_type"), config.get("architectures") or []
    for family in FAMILIES:
        if family.model_type == model_type:
            # A class of the publisher's own may compute anything with the same tensors.
            if not isinstance(classes, list) or not all(_CLASS.fullmatch(str(c)) for c in classes):
                raise FastopsValueError(f"its class, {classes!r:.80}, is no known language model")
            return family
    known = ", ".join(family.model_type for family in FAMILIES)
    raise FastopsValueError(f"its model_type is {model_type!r:.60}, not one of {known}")


def family_of_gguf(architecture: str, has_experts: bool) -> Family:
    for family in FAMILIES:
        if (family.architecture, family.has_experts) == (architecture, has_experts):
            return family
    known = ", ".join(dict.fromkeys(family.architecture for family in FAMILIES))
    raise FastopsValueError(f"its architecture is {architecture!r:.60}, not one of {known}")
