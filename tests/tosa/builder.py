"""Describes graphs for the tests. Nothing is checked, so a graph may be as wrong as need be."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

KINDS = {
    np.dtype(dtype): kind
    for kind, dtype in {
        "BOOL": np.bool_,
        "INT8": np.int8,
        "INT16": np.int16,
        "INT32": np.int32,
        "INT64": np.int64,
        "FP16": np.float16,
        "BF16": ml_dtypes.bfloat16,
        "FP32": np.float32,
        "FP8E4M3": ml_dtypes.float8_e4m3fn,
        "FP8E5M2": ml_dtypes.float8_e5m2,
    }.items()
}
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple


class Builder:
    def __init__(self):
        self.tensors, self.operators, self.outputs = [], [], []
        self.feeds = {}

    def description(self):
        return {
            "tensors": self.tensors,
            "operators": self.operators,
            "inputs": list(self.feeds),
            "outputs": [x.name for x in self.outputs],
        }

    def declare(self, name, dtype, shape, data=None, kind=None):
        tensor = Tensor(f"t{len(self.tensors)}" if name is None else name, np.dtype(dtype), shape)
        self.tensors.append((tensor.name, kind or KINDS[tensor.dtype], list(shape), data))
        return tensor

    def input(self, array, name=None):
        tensor = self.declare(name, array.dtype, array.shape)
        self.feeds[tensor.name] = array
        return tensor

    def const(self, values, dtype=None):
        array = np.asarray(values, dtype)
        tensor = self.declare(None, array.dtype, array.shape, array.tobytes())
        self.operators.append(("CONST", [], [tensor.name], {}))
        return tensor

    def shape(self, lengths):
        data = np.array(lengths, np.int64).tobytes()
        tensor = self.declare(None, np.int64, (len(lengths),), data, "SHAPE")
        self.operators.append(("CONST_SHAPE", [], [tensor.name], {}))
        return tensor

    def op(self, op, *operands, dtype=None, shape=None, name=None, **attributes):
        """By default the result has the last operand's type, and the shape of them all."""
        dtype = dtype or (np.bool_ if op in _COMPARISONS else operands[-1].dtype)
        if shape is None:
            shape = np.broadcast_shapes(*(x.shape for x in operands))
        if name is None:
            name = f"{op} {operands[0].dtype} {np.dtype(dtype)} {len(self.tensors)}"
        result = self.declare(name, dtype, shape)
        self.operators.append((op, [x.name for x in operands], [result.name], attributes))
        return result

    def output(self, *tensors):
        self.outputs += tensors
        return self

    def mul(self, a, b, shift=0, **options):
        narrow = a.dtype in (np.int8, np.int16)
        shift = shift if isinstance(shift, Tensor) else self.const([shift], np.int8)
        usual = {
            "dtype": np.int32 if narrow else a.dtype,
            "shape": np.broadcast_shapes(a.shape, b.shape),
        }
        return self.op("MUL", a, b, shift, **usual | options)

    def negate(self, x, input_zp=0, output_zp=0):
        zeros = [self._parameter(zero, x.dtype) for zero in (input_zp, output_zp)]
        return self.op("NEGATE", x, *zeros, shape=x.shape)

    def clamp(self, x, low, high, nan_mode="PROPAGATE", **options):
        low, high = (list(np.array(v, x.dtype).tobytes().ljust(8, b"\0")) for v in (low, high))
        return self.op("CLAMP", x, min_val=low, max_val=high, nan_mode=nan_mode, **options)

    def reshape(self, x, shape, **options):
        return self.op("RESHAPE", x, self.shape(shape), dtype=x.dtype, shape=shape, **options)

    def transpose(self, x, perms, **options):
        shape = tuple(x.shape[axis] for axis in perms)
        return self.op("TRANSPOSE", x, shape=shape, perms=list(perms), **options)

    def table(self, x, entries):
        dtype = np.int8 if x.dtype == np.int8 else np.int32
        return self.op("TABLE", x, entries, dtype=dtype, shape=x.shape)

    def rescale(self, x, dtype, multiplier, shift, input_zp=0, output_zp=0, **attributes):
        attributes = {
            "scale32": True,
            "rounding_mode": "SINGLE_ROUND",
            "per_channel": False,
            "input_unsigned": False,
            "output_unsigned": False,
        } | attributes
        operands = [
            self._parameter(multiplier, np.int32 if attributes["scale32"] else np.int16),
            self._parameter(shift, np.int8),
            self._parameter(input_zp, x.dtype),
            self._parameter(output_zp, dtype),
        ]
        return self.op("RESCALE", x, *operands, dtype=dtype, shape=x.shape, **attributes)

    def _parameter(self, given, dtype):
        """Unsigned zero points wrap into the signed type."""
        return given if isinstance(given, Tensor) else self.const(np.ravel(given).astype(dtype))
