"""The tensors of a quantized checkpoint that are no part of a layer that was recognized.

Each is the model's own and is kept, or served the quantizer and is dropped. Any other might
change what the layers compute, and is refused.
"""

import re
from collections.abc import Sequence

from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._containers.tensor import Tensor
from fastops.checkpoints._layouts import companions
from fastops.checkpoints._layouts.companions import NOT_OF_WEIGHTS, module_of
from fastops.checkpoints._layouts.layout import Layer
from fastops.checkpoints._layouts.refusals import missing_part, unknown_layout
from fastops.checkpoints._layouts.settings import values_of

_OF_ATTENTION = ("k_", "v_", "q_", "kv_", "prob_")


def _is_compressed_tensors(config: Json) -> bool:
    """Whether compressed-tensors quantized the checkpoint.

    That library keeps the model's modules, and its config lists all that it quantizes.
    """
    return config.get("quant_method") == "compressed-tensors"


def _quantizes_attention(config: Json) -> bool:
    # A group without weights quantizes the inputs of attention.
    groups = (config.get("config_groups") or {}).values()
    without_weights = any(isinstance(group, dict) and not group.get("weights") for group in groups)
    return without_weights or bool(config.get("kv_cache_scheme"))


def _served_the_quantizer(tensor: Tensor, owners: set[str], config: Json) -> bool:
    """Whether a tensor that is named like an activation's scale is one, and was not learned.

    `owners` holds the prefixes of the names of tensors that belong to a quantized layer.
    """
    if not (match := NOT_OF_WEIGHTS.search(tensor.name)):
        return False
    is_owned, leaf = tensor.name[: match.start(2)] in owners, match[2]
    if leaf.startswith(_OF_ATTENTION):
        stated = (
            _quantizes_attention(config) if _is_compressed_tensors(config) else tensor.size == 1
        )
        return stated and match[1] != "_"
    if _is_compressed_tensors(config) and leaf.startswith(("input", "output")):
        return is_owned and any(values_of(f"{leaf.partition('_')[0]}_activations", config))
    if leaf.startswith("output"):
        return is_owned and tensor.size == 1
    return is_owned or leaf in ("scaled_fp8", "comfy_quant", "scale_input")


def _was_added(name: str, modules: set[str], config: Json) -> bool:
    """Whether a quantizer added this tensor, such as a low-rank term, to one of `modules`."""
    module = module_of(name)
    if name.endswith("bias"):
        return False
    if _is_compressed_tensors(config):  # the module may have parameters of the model's own
        return module in modules and name.startswith("weight", len(module))
    parents = (name[: dot.end()] for dot in re.finditer(r"\.", name))
    return module in modules or not modules.isdisjoint(parents)


def dropped_tensors(checkpoint: Checkpoint, layers: Sequence[Layer], used: set[str]) -> set[str]:
    """The names of the tensors that a float model does not need, other than the `used` ones."""
    tensors, config = checkpoint.tensors, checkpoint.quantization
    owners = {start for layer in layers for start in (module_of(layer.name), f"{layer.name}_")}
    dropped = {name for name in tensors if _served_the_quantizer(tensors[name], owners, config)}
    modules = {module_of(layer.name) for layer in layers if layer.name.endswith("weight")}
    suspects = [n for n in companions.quantized_names(checkpoint) if not NOT_OF_WEIGHTS.search(n)]
    suspects += [name for name in tensors if _was_added(name, modules, config)]
    left = [name for name in suspects if name not in used and name not in dropped]
    if others := [name for name in left if not companions.is_coded_weight(tensors[name])]:
        raise unknown_layout(checkpoint, f"{others[0]} belongs to no layer that fastops can decode")
    if left:
        raise missing_part(checkpoint, f"the scale of {left[0]}")
    return dropped
