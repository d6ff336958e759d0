"""The layout of each tensor of a model folder, and the config that tells the loaders so."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

import fastops
from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._containers.tensor import Tensor
from fastops.checkpoints._description import Description
from fastops.checkpoints._layouts.affine import Packed, Scaled
from fastops.checkpoints._layouts.blocks import Mx, Nvfp4
from fastops.checkpoints._layouts.layout import WritableLayout
from fastops.checkpoints._recipes import linear_layers
from fastops.checkpoints._recipes.linear_layers import Model, layer_name
from fastops.checkpoints._recipes.recipe import Choice, Request, if_it_fits

_TILE = 128
_GROUP_SIZES = (128, 64, 32)  # those that vLLM's kernels take
_SCALE_TYPES = ("bfloat16", "float16", "float32")


def _weights(bits: int, type: str, strategy: str, **more: Any) -> Json:
    fixed = {"symmetric": True, "dynamic": False}
    return {"num_bits": bits, "type": type, "strategy": strategy, **fixed, **more}


_MX = {"group_size": 32, "scale_dtype": "torch.uint8"}
_NVFP4 = {"group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
# Each scheme's format and weights, as a config names them.
_CONFIGS = {
    "fp8": ("float-quantized", _weights(8, "float", "channel")),
    "fp8_block": ("float-quantized", _weights(8, "float", "block", block_structure=[_TILE, _TILE])),
    "int8": ("int-quantized", _weights(8, "int", "channel")),
    "int4": ("pack-quantized", _weights(4, "int", "group")),
    "mxfp8": ("mxfp8-quantized", _weights(8, "float", "group", **_MX)),
    "mxfp4": ("mxfp4-pack-quantized", _weights(4, "float", "group", **_MX)),
    "nvfp4": ("nvfp4-pack-quantized", _weights(4, "float", "tensor_group", **_NVFP4)),
}
_ACTIVATIONS = {
    "fp8": _weights(8, "float", "token", dynamic=True),
    "fp8_block": _weights(8, "float", "group", dynamic=True, group_size=_TILE),
    "int8": _weights(8, "int", "token", dynamic=True),
}
SCHEMES = tuple(_CONFIGS)
_EXPERT = re.compile(r"\bexperts\.\d+\.")
_EXPERTS_IN_TRANSFORMERS = ("fp8", "int8", "int4", "mxfp4")


def check_activations(scheme: str, dynamic: bool) -> None:
    if dynamic and scheme not in _ACTIVATIONS:
        raise FastopsValueError(f"--dynamic-activations needs one of {', '.join(_ACTIVATIONS)}")


def _scale_type(checkpoint: Checkpoint, tensor: Tensor) -> np.dtype[Any]:
    """The model's type, since the loader rounds the scales to it."""
    config = checkpoint.config or {}
    names = (config.get("dtype"), config.get("torch_dtype"), tensor.type, "float32")
    return np.dtype(next(name for name in names if name in _SCALE_TYPES))


def _layout(scheme: str, scale_type: np.dtype[Any], group: int, packs_int8: bool) -> WritableLayout:
    fp8, int8 = np.dtype(fastops.float8_e4m3fn), np.dtype(np.int8)
    return {
        "fp8": Scaled(fp8, (1, 0), scale_type),
        "fp8_block": Scaled(fp8, (_TILE, _TILE), scale_type),
        "int8": Packed(8, 0, scale_type) if packs_int8 else Scaled(int8, (1, 0), scale_type),
        "int4": Packed(4, group, scale_type),
        "mxfp8": Mx(8),
        "mxfp4": Mx(4),
        "nvfp4": Nvfp4(),
    }[scheme]


def _default_group(widths: Iterable[int]) -> int:
    """The largest that fits every layer which any fits."""
    fitting = [width for width in widths if width % _GROUP_SIZES[-1] == 0]
    return next(size for size in _GROUP_SIZES if all(width % size == 0 for width in fitting))


def _wanted(checkpoint: Checkpoint, request: Request) -> list[tuple[Tensor, str, str]]:
    """Each tensor with its scheme, if it has one, and the reason."""
    model, wanted = Model(checkpoint), []
    for origin, tensor in model.tensors(request.kept):
        reason, override = model.reason_to_leave(tensor), request.overrides.get(origin)
        lone_matrix = not checkpoint.is_folder and linear_layers.is_matrix(tensor)
        if origin in request.kept:
            wanted.append((tensor, "", "--keep"))
        elif override and (not reason or reason in linear_layers.OPTIONAL or lone_matrix):
            wanted.append((tensor, override, "--set"))
        else:
            wanted.append((tensor, "" if reason else request.scheme, reason))
    return wanted


def choose(checkpoint: Checkpoint, request: Request) -> list[Choice]:
    if checkpoint.is_folder and checkpoint.config is None:
        raise FastopsValueError(f"{checkpoint.path} has no config.json, which a loader needs")
    wanted = _wanted(checkpoint, request)
    widths = (tensor.shape[-1] for tensor, scheme, _ in wanted if scheme == "int4")
    group = request.group_size or _default_group(widths)
    # transformers looks for the scales of integer experts only in the packed layout.
    has_experts = any(_EXPERT.search(tensor.name) for tensor, _, _ in wanted)
    packs_int8 = has_experts and checkpoint.is_folder and not request.dynamic_activations
    choices = {}
    for tensor, scheme, reason in wanted:
        choices[tensor.name] = Choice(tensor, None, reason)
        if scheme:
            layout = _layout(scheme, _scale_type(checkpoint, tensor), group, packs_int8)
            choices[tensor.name] = if_it_fits(tensor, layout, reason)

    def with_fused(choice: Choice) -> Choice:
        others = filter(None, map(choices.get, linear_layers.fused_names(choice.tensor.name)))
        return choice._replace(
            fused_with=tuple(c.tensor for c in others if c.layout == choice.layout)
        )

    return list(map(with_fused, choices.values()))


def _suffixes(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[start:]) for start in reversed(range(len(words)))]


def _patterns(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Targets that match each of `names` and none of `others`.

    Loaders rename the start of a layer's name, so each is matched by as short an end as will do.
    """
    taken, patterns = {suffix for name in others for suffix in _suffixes(name)}, set()
    for name in names:
        suffix = next((suffix for suffix in _suffixes(name) if suffix not in taken), name)
        exact = suffix in taken or name == suffix == "lm_head"
        patterns.add(name if exact else rf"re:(.*\.)?{re.escape(suffix)}$")
    return sorted(patterns)


def _group_config(layout: WritableLayout, targets: list[str], request: Request) -> Json:
    format, weights = _CONFIGS[layout.name]
    if isinstance(layout, Packed):
        format = "pack-quantized"
        weights = weights | ({"group_size": layout.group} if layout.group else {})
    group = {"targets": targets, "format": format, "weights": weights}
    if request.dynamic_activations and layout.name in _ACTIVATIONS:
        group["input_activations"] = _ACTIVATIONS[layout.name]
    return group


def describe(description: Description, choices: list[Choice], request: Request) -> list[str]:
    """Returns warnings."""
    layers: dict[str, list[str]] = defaultdict(list)  # by scheme; "" has those that are left
    layouts = {choice.layout.name: choice.layout for choice in choices if choice.layout}
    for tensor, layout, _, _ in choices:
        if layout or (len(tensor.shape) == 2 and tensor.name.endswith(".weight")):
            layers[layout.name if layout else ""].append(layer_name(tensor))
    layers[""] += Model(description.source).tied_heads()
    experts = [scheme for scheme in layouts if any(map(_EXPERT.search, layers[scheme]))]

    def targets(scheme: str) -> list[str]:
        others = (name for other, names in layers.items() if other != scheme for name in names)
        return _patterns(layers[scheme], others)

    # The loaders give experts the scheme that targets Linear.
    main = max(experts or layouts, key=lambda scheme: len(layers[scheme]))
    groups = [_group_config(layouts.pop(main), ["Linear"], request)]
    groups += [
        _group_config(layout, targets(scheme), request) for scheme, layout in layouts.items()
    ]
    formats = {group["format"] for group in groups}
    description.set_quantization(
        {
            "quant_method": "compressed-tensors",
            "format": formats.pop() if len(formats) == 1 else "mixed-precision",
            "quantization_status": "compressed",
            "ignore": targets(""),
            "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
        }
    )
    kept_experts = any(map(_EXPERT.search, layers[""]))
    unpacked = main == "int8" and request.dynamic_activations
    if experts and (
        main not in _EXPERTS_IN_TRANSFORMERS or unpacked or kept_experts or experts[1:]
    ):
        return [
            "transformers 5.21 misreads these experts: it needs them all in one of"
            f" {', '.join(_EXPERTS_IN_TRANSFORMERS)}, as --set '*.experts.*=int4' gives"
        ]
    return []
