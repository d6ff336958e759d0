"""compressed-tensors' schemes: the layout of each, and how a config describes it."""

from typing import Any

import numpy as np

import fastops
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._layouts.affine import Packed, Scaled
from fastops.checkpoints._layouts.blocks import Mx, Nvfp4
from fastops.checkpoints._layouts.layout import WritableLayout

TILE = 128


def _numbers(bits: int, type: str, strategy: str, **more: Any) -> Json:
    fixed = {"symmetric": True, "dynamic": False}
    return {"num_bits": bits, "type": type, "strategy": strategy, **fixed, **more}


_MX = {"group_size": 32, "scale_dtype": "torch.uint8"}
_NVFP4 = {"group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
# Each scheme's format and weights, as a config names them.
_CONFIGS = {
    "fp8": ("float-quantized", _numbers(8, "float", "channel")),
    "fp8_block": ("float-quantized", _numbers(8, "float", "block", block_structure=[TILE, TILE])),
    "int8": ("int-quantized", _numbers(8, "int", "channel")),
    "int4": ("pack-quantized", _numbers(4, "int", "group")),
    "mxfp8": ("mxfp8-quantized", _numbers(8, "float", "group", **_MX)),
    "mxfp4": ("mxfp4-pack-quantized", _numbers(4, "float", "group", **_MX)),
    "nvfp4": ("nvfp4-pack-quantized", _numbers(4, "float", "tensor_group", **_NVFP4)),
}
ACTIVATIONS = {
    "fp8": _numbers(8, "float", "token", dynamic=True),
    "fp8_block": _numbers(8, "float", "group", dynamic=True, group_size=TILE),
    "int8": _numbers(8, "int", "token", dynamic=True),
}
SCHEMES = tuple(_CONFIGS)
FLOAT8 = ("fp8", "fp8_block", "mxfp8")
DECODED_TO_BFLOAT16 = ("mxfp8", "mxfp4", "nvfp4")  # by transformers, whatever the model's type


def layout_of(
    scheme: str, scale_type: np.dtype[Any], group: int, packs_int8: bool
) -> WritableLayout:
    fp8, int8 = np.dtype(fastops.float8_e4m3fn), np.dtype(np.int8)
    return {
        "fp8": Scaled(fp8, (1, 0), scale_type),
        "fp8_block": Scaled(fp8, (TILE, TILE), scale_type),
        "int8": Packed(8, 0, scale_type) if packs_int8 else Scaled(int8, (1, 0), scale_type),
        "int4": Packed(4, group, scale_type),
        "mxfp8": Mx(8),
        "mxfp4": Mx(4),
        "nvfp4": Nvfp4(),
    }[scheme]


def is_packed(layout: WritableLayout) -> bool:
    """Whether a layer has `weight_packed` in place of `weight`."""
    return isinstance(layout, Packed) or layout.name in ("mxfp4", "nvfp4")


def group_config(layout: WritableLayout, dynamic_activations: bool) -> Json:
    """One of `config_groups`, without its targets."""
    format, weights = _CONFIGS[layout.name]
    if isinstance(layout, Packed):
        format = "pack-quantized"
        weights = weights | ({"group_size": layout.group} if layout.group else {})
    group = {"format": format, "weights": weights}
    if dynamic_activations and layout.name in ACTIVATIONS:
        group["input_activations"] = ACTIVATIONS[layout.name]
    return group
