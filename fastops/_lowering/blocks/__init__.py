"""The codecs of the rows in `_formats.blocks`: one class for each family of formats."""

from collections.abc import Callable
from functools import cache
from typing import Any

from fastops._formats.blocks import BLOCK_FORMATS
from fastops._lowering.blocks.books import GgufMxfp4Codec, Iq4Codec, Nf4Codec
from fastops._lowering.blocks.codec import Codec
from fastops._lowering.blocks.grids import GridCodec
from fastops._lowering.blocks.k_quants import KCodec
from fastops._lowering.blocks.mx import MxCodec
from fastops._lowering.blocks.nvfp4 import Nvfp4Codec
from fastops._lowering.blocks.plain import PlainCodec

_FAMILIES: dict[str, Callable[[Any], Codec]] = {
    "mx": MxCodec,
    "nvfp4": Nvfp4Codec,
    "plain": PlainCodec,
    "k": KCodec,
    "iq4_nl": Iq4Codec,
    "gguf_mxfp4": GgufMxfp4Codec,
    "nf4": Nf4Codec,
    "grid": GridCodec,
}


@cache
def codec_of(name: str) -> Codec:
    format = BLOCK_FORMATS[name]
    return _FAMILIES[format.family](format)
