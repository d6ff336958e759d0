"""The type of each tensor in a GGUF file. A mix is what its name stands for in llama.cpp."""

import re

from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.gguf_file import value_of
from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Tensor
from fastops.checkpoints._description import Description
from fastops.checkpoints._layouts.blocks import GGUF_FORMATS, GgufBlocks
from fastops.checkpoints._recipes.recipe import Choice, Request, if_it_fits

_MIXES = {"q4_k_m": "q4_k", "q5_k_m": "q5_k"}  # each with its main format
SCHEMES = (*GGUF_FORMATS, *_MIXES)

# For rows that are no multiple of 256: a format in blocks of 32 that is at least as exact.
_FALLBACKS = {"q2_k": "iq4_nl", "q3_k": "iq4_nl", "iq4_xs": "iq4_nl"}
_FALLBACKS |= {"q4_k": "q5_0", "q5_k": "q5_1", "q6_k": "q8_0"}

# llama.cpp uses these in operators that take only floats, or they are small and sensitive.
_LEFT = {
    "expert router": r"ffn_gate_inp|tid2eid",
    "norm": r"_norm\.",
    "position table": r"position_embd|pos_embd|token_types|attn_rel_b|rel_pos",
    "convolution": r"conv|patch_embd|patch_merger",
    "small table": r"altup|laurel|per_layer_model_proj|time_mix_(first|lerp|decay_|[wvag]\d)",
}


def reason_to_leave(tensor: Tensor) -> str:
    """Why a tensor must keep its type, if it must."""
    if sum(n > 1 for n in tensor.shape) < 2 or not tensor.name.endswith("weight"):
        return "not a weight matrix"
    if tensor.type not in WIDE_FLOATS:
        return "not of a float type"
    return next((why for why, pattern in _LEFT.items() if re.search(pattern, tensor.name)), "")


def _takes_more_bits(index: int, count: int) -> bool:
    """The first and the last eighth of the layers, and every third between them."""
    edge = count // 8
    return index < edge or index >= 7 * count // 8 or (index - edge) % 3 == 2


def _layer_number(name: str) -> int:
    return int(match[1]) if (match := re.search(r"blk\.(\d+)\.", name)) else 0


class _Mix:
    """Gives more bits to the tensors whose errors cost the most."""

    def __init__(self, checkpoint: Checkpoint, request: Request) -> None:
        architecture = value_of(checkpoint.metadata, "general.architecture", "")

        def number(key: str, default: int) -> int:
            return int(value_of(checkpoint.metadata, f"{architecture}.{key}", default))

        names = sorted(checkpoint.tensors, key=_layer_number)
        self._request = request
        self._layers = number("block_count", max(map(_layer_number, names), default=0) + 1)
        self._experts = number("expert_count", 0)
        heads = number("attention.head_count", 1)
        self._heads_per_value = heads // max(number("attention.head_count_kv", heads), 1)
        self._head = "output.weight" if "output.weight" in names else "token_embd.weight"
        self._values = [name for name in names if re.search(r"attn_(v|qkv|kv_b)\.weight", name)]

    def format_of(self, name: str) -> str:
        scheme, layer = self._request.scheme, _layer_number(name)
        if name == self._head:
            return "q8_0" if scheme in ("q8_0", "gguf_mxfp4") else "q6_k"
        if scheme not in (*_MIXES, "iq4_nl", "iq4_xs"):
            return scheme
        if self._experts == 8:  # attention is then a small part of the model
            if name in self._values or "attn_k.weight" in name:
                return "q8_0"
            if "attn_output.weight" in name:
                return "q5_k"
        if scheme not in _MIXES:
            if name in self._values and self._heads_per_value >= 4:
                return "q5_k"
            early = "ffn_down" in name and layer < self._layers // 8
            return "q5_k" if early and not self._request.has_importance else scheme
        if name in self._values:
            if _takes_more_bits(self._values.index(name), len(self._values)):
                return "q6_k"
            if self._layers == 80 and self._heads_per_value >= 8:  # as in models of 70B weights
                return "q5_k"
        if "ffn_down" in name and _takes_more_bits(layer, self._layers):
            return "q6_k"
        return _MIXES[scheme]


def _fitted(tensor: Tensor, format: str, reason: str) -> Choice:
    choice = if_it_fits(tensor, GgufBlocks(format), reason)
    if choice.layout is None and format in _FALLBACKS:
        return _fitted(tensor, _FALLBACKS[format], choice.reason)
    return choice


def choose(checkpoint: Checkpoint, request: Request) -> list[Choice]:
    mix, choices = _Mix(checkpoint, request), []
    main = _MIXES.get(request.scheme, request.scheme)
    for name, tensor in checkpoint.tensors.items():
        if reason := "--keep" if name in request.kept else reason_to_leave(tensor):
            choices.append(Choice(tensor, None, reason))
        elif scheme := request.overrides.get(name):
            choices.append(_fitted(tensor, _MIXES.get(scheme, scheme), "--set"))
        else:
            format = mix.format_of(name)
            choices.append(_fitted(tensor, format, "sensitive" * (format != main)))
    return choices


def describe(description: Description, choices: list[Choice], request: Request) -> list[str]:
    """Returns warnings."""
    description.set_file_type(f"MOSTLY_{GGUF_FORMATS.get(request.scheme, request.scheme.upper())}")
    return []
