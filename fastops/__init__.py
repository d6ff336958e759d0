"""Casts, saturating arithmetic, quantization and fused operators at memory speed."""

# Every name here without an underscore is public. `name as name` tells type checkers so.
# isort: skip_file

import builtins as _builtins
import importlib as _importlib
import typing as _typing

import ml_dtypes as _ml_dtypes
from ml_dtypes import (
    bfloat16 as bfloat16,
    float4_e2m1fn as float4_e2m1fn,
    float6_e2m3fn as float6_e2m3fn,
    float6_e3m2fn as float6_e3m2fn,
    float8_e3m4 as float8_e3m4,
    float8_e4m3 as float8_e4m3,
    float8_e4m3b11fnuz as float8_e4m3b11fnuz,
    float8_e4m3fn as float8_e4m3fn,
    float8_e4m3fnuz as float8_e4m3fnuz,
    float8_e5m2 as float8_e5m2,
    float8_e5m2fnuz as float8_e5m2fnuz,
    float8_e8m0fnu as float8_e8m0fnu,
    int1 as int1,
    int2 as int2,
    int4 as int4,
    uint1 as uint1,
    uint2 as uint2,
    uint4 as uint4,
)
from numpy import (
    bool as bool,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)

from fastops import _dask as _dask, tosa as tosa
from fastops._dispatch.operands import Spec as Spec
from fastops._dispatch.plans import (
    Plan as Plan,
    Status as Status,
    plan as plan,
    validate as validate,
)
from fastops._errors import FastopsError as FastopsError
from fastops._formats.custom import FloatFormat as FloatFormat
from fastops._feedback.public import quantize_with_feedback as quantize_with_feedback
from fastops._fusion.fused import explain as explain
from fastops._fusion.fused import fuse as fuse
from fastops._ops.blocks import (
    BlockQuantized as BlockQuantized,
    dequantize_blocks as dequantize_blocks,
    quantize_blocks as quantize_blocks,
)
from fastops._ops.casts import cast as cast, cast_down as cast_down, cast_up as cast_up
from fastops._ops.fake_quantize import fake_quantize as fake_quantize
from fastops._ops.operators import *  # noqa: F403
from fastops._ops.packing import pack as pack, unpack as unpack
from fastops._ops.quantization import (
    dequantize as dequantize,
    quantize as quantize,
    requantize as requantize,
)
from fastops._ops.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    max as max,
    mean as mean,
    min as min,
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from fastops._ops.scales import choose_scale as choose_scale
from fastops._ops.scans import (
    cummax as cummax,
    cummin as cummin,
    cumprod as cumprod,
    cumsum as cumsum,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
)
from fastops._ops.transfers import devices as devices, to_device as to_device, to_host as to_host
from fastops._ops.windows import (
    move_max as move_max,
    move_mean as move_mean,
    move_min as move_min,
    move_std as move_std,
    move_sum as move_sum,
    move_var as move_var,
)
from fastops._profile import profile as profile
from fastops._settings import config as config

__version__ = "0.1.0"

if hasattr(_ml_dtypes, "float8_e5m3fnu"):  # since ml_dtypes 0.7
    float8_e5m3fnu = _ml_dtypes.float8_e5m3fnu

# A pickle names a class or function by its module, and only the public module's name will last.
for _item in list(globals().values()):
    if callable(_item) and _item.__module__.startswith("fastops._"):
        _item.__module__ = __name__

if _typing.TYPE_CHECKING:
    from fastops import checkpoints as checkpoints, numba as numba, torch as torch
else:
    # `import *` shadows no built-in except `abs` and `bool`, which are released names.
    __all__ = sorted(
        name
        for name in globals()
        if not name.startswith("_") and (name in ("abs", "bool") or not hasattr(_builtins, name))
    )

    def __getattr__(name: str) -> object:
        # Most programs never use these, and their imports would slow their start.
        if name in ("checkpoints", "numba", "torch"):
            return _importlib.import_module(f"fastops.{name}")
        raise AttributeError(f"module 'fastops' has no attribute {name!r}")
