"""Writes a described graph as a flatbuffer, for tests that need no tosa-tools or a broken file."""

import flatbuffers
import numpy as np

_NUMBERED = """
    CONV2D=3 MATMUL=7 CLAMP=11 ERF=12 SIGMOID=13 TANH=14 ADD=15 ARITHMETIC_RIGHT_SHIFT=16
    BITWISE_AND=17 BITWISE_OR=18 BITWISE_XOR=19 INTDIV=20 LOGICAL_AND=21 LOGICAL_LEFT_SHIFT=22
    LOGICAL_RIGHT_SHIFT=23 LOGICAL_OR=24 LOGICAL_XOR=25 MAXIMUM=26 MINIMUM=27 MUL=28 POW=29
    SUB=30 TABLE=31 ABS=32 BITWISE_NOT=33 CEIL=34 CLZ=35 COS=36 EXP=37 FLOOR=38 LOG=39
    LOGICAL_NOT=40 NEGATE=41 RECIPROCAL=42 RSQRT=43 SIN=44 SELECT=45 EQUAL=46 GREATER=47
    GREATER_EQUAL=48 REDUCE_SUM=54 RESHAPE=57 TRANSPOSE=61 CAST=65 RESCALE=66 CONST=67
    IDENTITY=68 CONST_SHAPE=75
    BOOL=1 INT4=2 INT8=3 INT16=4 INT32=5 INT48=6 FP32=7 FP16=8 BF16=9 FP8E4M3=11 FP8E5M2=12 INT64=17
    UNKNOWN=0 PROPAGATE=1 IGNORE=2 SINGLE_ROUND=1 INEXACT_ROUND=2 DOUBLE_ROUND=3
"""
_CODES = {name: int(code) for name, code in (pair.split("=") for pair in _NUMBERED.split())}


class Writer(flatbuffers.Builder):
    def table(self, *fields):
        """A field is None if absent, a NumPy scalar if a number, and otherwise an offset."""
        self.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, np.generic):
                prepend = getattr(self, f"Prepend{field.dtype.name.title()}Slot")
                prepend(slot, field.item(), None)
            elif field is not None:
                self.PrependUOffsetTRelativeSlot(slot, field, 0)
        return self.EndObject()

    def vector(self, offsets):
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()

    def names(self, names):
        return self.vector([self.CreateSharedString(name) for name in names])

    def tensor(self, name, kind, shape, data):
        name = self.CreateSharedString(name)
        data = None if data is None else self.CreateByteVector(data)
        if kind == "SHAPE":
            return self.table(name, np.uint32(shape[0]), data)
        lengths = self.CreateNumpyVector(np.array(shape or [], np.int32))
        code = np.uint32(_CODES[kind.removeprefix("variable ")])
        flags = np.bool_(kind.startswith("variable")), np.bool_(shape is None)
        return self.table(name, lengths, code, data, *flags)

    def attribute(self, name, value):
        if isinstance(value, list):
            return self.CreateNumpyVector(np.array(value, np.int32 if name == "perms" else "u1"))
        return np.uint32(_CODES[value]) if isinstance(value, str) else np.bool_(value)

    def operator(self, name, operands, results, attributes):
        """The attributes come in the schema's order."""
        code = _CODES.get(name, name)
        union = None, None
        if attributes is not None:
            fields = [self.attribute(*item) for item in attributes.items()]
            union = np.uint8(code % 256), self.table(*fields)
        return self.table(np.uint32(code), *union, self.names(operands), self.names(results))

    def graph(self, blocks, version=(1, 1), features=0):
        regions = self.vector([self.table(None, self.vector(blocks))])
        version = self.table(*map(np.int32, version))
        compatibility = self.table(None, np.uint64(features))
        self.Finish(self.table(version, regions, None, compatibility), b"TOSA")
        return bytes(self.Output())

    def block(self, tensors, operators, inputs, outputs):
        return self.table(
            None,
            self.vector([self.operator(*operator) for operator in operators]),
            self.vector([self.tensor(*tensor) for tensor in tensors if tensor[1] != "SHAPE"]),
            self.names(inputs),
            self.names(outputs),
            self.vector([self.tensor(*tensor) for tensor in tensors if tensor[1] == "SHAPE"]),
        )


def write(graph, **options):
    writer = Writer()
    return writer.graph([writer.block(**graph.description())], **options)
