"""Which tensors belong to quantized layers, judged by names and types alone.

This holds for layouts that cannot be decoded too, and for one shard without the others.
"""

import re

from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.tensor import FLOATS, WIDE_FLOATS, Tensor

# The names of tensors that scale activations or the KV cache, or that describe a layer.
NOT_OF_WEIGHTS = re.compile(
    r"(^|[._])((input|output)_(global_)?(scale|zero_point)|scale_input|activation_scale"
    r"|([kvq]|kv|prob)_(scale|zero_point)|comfy_quant|scaled_fp8|weight_format)$"
)
_OF_WEIGHTS = re.compile(
    r"(^|[._])(weight_(global_)?scale(_2)?|scale_inv|scale_weight|weight_(packed|zero_point|g_idx)"
    r"|qweight|qzeros|g_idx|SCB|weight\.((nested_)?(absmax|quant_map)|quant_state\..*)"
    r"|weight\._(data|scale|shift)(\..*)?|_weight_(qdata|scale)|W_q|q_weight|trellis)$"
)
_FOREIGN_CODES = re.compile(r"\.(codes|indices|Qidxs)$")  # AQLM, VPTQ and QuIP#
AWQ_DIVISORS = (".act.scales", ".gelu_impl.scales", ".act_fn.scales", ".activation_fn.scales")
_BESIDE_CODES = re.compile(r"scale|zero|biases|codebook")


def module_of(name: str) -> str:
    """The name of the layer that holds a tensor, with its final dot."""
    return name[: name.rfind(".") + 1]


def is_fp8(tensor: Tensor) -> bool:
    return tensor.type in FLOATS and tensor.type not in WIDE_FLOATS


def may_be_codes(tensor: Tensor) -> bool:
    return (is_fp8(tensor) or tensor.dtype.kind in "iu") and len(tensor.unpacked_shape) >= 2


def is_coded_weight(tensor: Tensor) -> bool:
    return may_be_codes(tensor) and tensor.name.endswith(("weight", "weight_packed"))


def quantized_names(checkpoint: Checkpoint) -> list[str]:
    """The names of the tensors that belong to quantized layers: codes, scales and the like."""
    tensors = checkpoint.tensors
    if checkpoint.container.suffix == ".gguf":
        return [name for name, tensor in tensors.items() if tensor.packing]
    names = {name for name in tensors if _OF_WEIGHTS.search(name)}
    # For other quantizers, every tensor but the bias in a module that holds codes counts.
    foreign = {module_of(name) for name in names if name.endswith(("W_q", "q_weight", "trellis"))}
    if checkpoint.quantization:
        integers = (t for t in tensors.values() if may_be_codes(t) and not is_fp8(t))
        foreign |= {module_of(t.name) for t in integers if _FOREIGN_CODES.search(t.name)}
    names |= {name for name in tensors if module_of(name) in foreign and not name.endswith("bias")}
    narrow = list(filter(may_be_codes, tensors.values()))
    modules = {module_of(tensor.name) for tensor in narrow if is_coded_weight(tensor)}
    for name in tensors:
        module = module_of(name)
        if module in modules and _BESIDE_CODES.search(name, len(module)):
            names.add(name)
    for tensor in narrow:
        stem = tensor.name.removesuffix("_blocks")
        names |= tensors.keys() & {f"{stem}_scale", f"{stem}_scales"}
    if names or checkpoint.quantization:  # a layer's scale may be in another shard
        names |= {t.name for t in narrow if is_fp8(t) or is_coded_weight(t)}
        # bitsandbytes may store its bytes under a float type.
        names |= {name.removesuffix(".absmax") for name in names}
        names |= {name for name in tensors if name.endswith(AWQ_DIVISORS)}
        names |= {name for name in tensors if NOT_OF_WEIGHTS.search(name)}
    return [name for name in tensors if name in names]
