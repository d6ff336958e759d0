"""Serves Arm's serializer and reference model. It runs in their environment, not the project's.

Requests and replies are pickles of built-in types, since the two NumPy versions differ.
"""

import os
import pickle
import sys

import numpy as np
from tosa_tools import tosa_reference_model as model
from tosa_tools import tosa_serializer as ts
from tosa_tools.tosa_serializer.numpy_utils import dtype_to_compute_dtype

_ENUMS = {"nan_mode": ts.NanPropagationMode, "rounding_mode": ts.RoundingMode, "acc_type": ts.DType}
_MAKERS = {name.lower(): name for name in dir(ts.TosaSerializerAttribute)}


def write(tensors, operators, inputs, outputs, version=(1, 1), size_cap=2**31 - 1):
    serializer = ts.TosaSerializer(
        targetMajor=version[0],
        targetMinor=version[1],
        targetDraft=version != (1, 0),
        fb_size_cap=size_cap,
    )
    block = serializer.currRegion.currBasicBlock
    for name, kind, shape, data in tensors:
        if kind == "SHAPE":
            block.addShape(name, shape[0], np.frombuffer(data, np.int64))
        else:
            dtype = getattr(ts.DType, kind)
            values = None if data is None else np.frombuffer(data, dtype_to_compute_dtype(dtype))
            block.addTensor(name, shape, dtype, values)
    for name, operands, results, attributes in operators:
        attribute = ts.TosaSerializerAttribute()
        given = {k: getattr(_ENUMS[k], v) if k in _ENUMS else v for k, v in attributes.items()}
        getattr(attribute, _MAKERS[name.replace("_", "").lower() + "attribute"])(**given)
        block.addOperator(getattr(ts.Op, name), operands, results, attribute)
    for name in inputs:
        block.addInput(name)
    for name in outputs:
        block.addOutput(name)
    return serializer.serialize()


def run(graph, inputs):
    arrays = [np.frombuffer(data, f"u{size}").reshape(shape) for data, size, shape in inputs]
    outputs, status = model.run(graph, arrays)
    return status.name, [output.tobytes() for output in outputs]


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the model prints
    while sys.stdin.buffer.peek():
        name, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, {"write": write, "run": run}[name](**arguments)
        except Exception as error:
            reply = repr(error), None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
