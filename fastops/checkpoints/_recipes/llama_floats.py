"""The tensors of a GGUF file that must stay as they are.

llama.cpp multiplies matrices of any type, but most of its other operators abort on a quantized
operand. It also spares some small weights that steer much of the model.
"""

import re

from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Tensor

# For each reason, a pattern of the names that it applies to.
_EVERYWHERE = {
    "expert router": r"ffn_gate_inp|tid2eid",
    "norm": r"_norm\.",
    "position table": r"position_embd|pos_embd|token_types|attn_rel_b\.|rel_pos",
    "convolution": r"ssm_conv1d|shortconv\.conv\.|conv2d_spatial|conv_dw|^a\.conv1d\."
    r"|patch_embd|patch_merger|sam\.(neck\.|net_)",
    "small table": r"altup|laurel|per_layer_model_proj|time_mix_(first|lerp|decay_|[wvag]\d)"
    r"|engram_gate|indexer\.[kq]_proj",
    "code book": r"a\.rvq\.codebook|mm\.a\.code_embd|^a\.gen\.wav\.quant\.",
}
_INDEXER = r"indexer\.(attn_q_b|attn_k|proj)"
_INKLING = r"_(conv|clip|res_query)\.weight|attn_rel_bias|\.loop_"
# By architecture, a pattern of its own small weights.
_SMALL = {
    "glm5-next": rf"hc_|{_INDEXER}|indexer_compressor_(gate|ape)|ssm_([fg]_[ab]|beta)\."
    r"|attn_(kv_a_mqa|[kv]_b)\.",
    "inkling2": _INKLING,
    "inkling2_loop": _INKLING,
    "kimi-k31": _INDEXER,
    "limite": r"attn_(ve_)?gate\.|mudd_",
    "metis16": r"^depth_mem_|^cont_|stream_embd|attn_pass_lora|ffn_exp_embd|hc_",
    "vllm-decision2": r"^decision\.",
    "xing4_0": r"hc_",
    "zaya1": r"ffn_router_|cca_conv_grp",
}
# Every projector treats its own tensors in its own way, and some transpose them. Only the linear
# layers of an encoder's blocks are sure to be multiplied as they are.
_ENCODER_LINEAR = r"\w+\.blk\.\d+\.(attn_(q|k|v|qkv|out)|ffn_(up|gate|down)(_1|_exps)?)\.weight"


def adapted_name(name: str) -> str:
    """The weight that a LoRA adapter's matrix changes. Any other name is returned as it is."""
    return re.sub(r"\.lora_[ab]$", "", name)


def reason_to_leave(tensor: Tensor, architecture: str = "") -> str:
    """Why a tensor must keep its type, or "" if it need not."""
    name = adapted_name(tensor.name)
    if sum(n > 1 for n in tensor.shape) < 2 or not name.endswith("weight"):
        return "not a weight matrix"
    if tensor.type not in WIDE_FLOATS:
        return "not of a float type"
    for reason, pattern in _EVERYWHERE.items():
        if re.search(pattern, name):
            return reason
    if "conv" in name and len(tensor.shape) > 2:
        return "convolution"
    if architecture in _SMALL and re.search(_SMALL[architecture], name):
        return "small table"
    if architecture == "clip" and not re.fullmatch(_ENCODER_LINEAR, name):
        return "projector"
    return ""
