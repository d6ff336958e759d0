"""Evaluates graphs with NumPy in place of kernels.

Compiling takes nearly all of the fuzzer's time, so this lets it try many times as many
programs on the recorder alone.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastops._dispatch import dispatcher
from fastops._errors import FastopsValueError
from fastops._fusion import layouts, shortcuts, tape
from fastops._graph.indexes import as_key
from fastops._graph.nodes import AxisOf, Kind

_REDUCTIONS = ("sum", "mean", "max", "min", "any", "all", "argmax", "argmin")


def _applied(node, args):
    name, options = node.operation.name, node.options
    given = [x for x in args if x is not None]
    if name in ("cast", "assignment", "in-place operator"):
        return np.asarray(args[0]).astype(np.dtype(options[0]).newbyteorder("="))
    if name in ("take", "take_unchecked"):
        return np.take(args[0], np.asarray(args[1], np.intp), mode="wrap")
    if name == "view":
        return args[0].view(options[0])
    if name in _REDUCTIONS and len(given) == 1 and not any(options[2:]):
        return getattr(np, name)(args[0], options[0], keepdims=options[1])
    if name == "where":
        return np.asarray(np.where(*args), options[0])
    function = np.power if name in ("**", "numpy_power") else getattr(np, name, None)
    if isinstance(function, np.ufunc) or name == "clip":
        return function(*args, dtype=options[0]) if options[0] else function(*args)
    return dispatcher.call(node.operation, tuple(args), options, None, "cpu")


def _value(node, args, operands):
    kind, options = node.kind, node.options
    if kind is Kind.OPERAND:
        x = operands[options]
        return x.astype(x.dtype.newbyteorder("=")) if isinstance(x, np.ndarray) else x
    if kind in (Kind.LITERAL, Kind.CONSTANT):
        return node.number
    if kind is Kind.APPLY:
        return _applied(node, args)
    if kind is Kind.ITEM:
        return args[0][options]
    if kind is Kind.JOIN:
        return np.concatenate(args, options)
    x = np.array(args[0])
    if kind is Kind.INDEX:
        return x[as_key(options)]
    if kind is Kind.TRANSPOSE:
        return x.transpose(options)
    if kind is Kind.RESHAPE:
        return x.reshape([x.shape[n.axis] if type(n) is AxisOf else n for n in options])
    if kind is Kind.BROADCAST:
        return np.broadcast_to(x, np.shape(args[1]) if options is None else options)
    if kind is Kind.WINDOWS:
        return sliding_window_view(x, options[1], options[0])
    x[as_key(options)] = args[1]
    return x


def _call(operation, operands, options, out, backend):
    if not all(operands[place].flags.writeable for place in operation.written):
        raise FastopsValueError("an operand is read-only")
    values, new = {None: None}, []
    with np.errstate(all="ignore"):
        for number, node in enumerate(operation.nodes):
            try:
                values[number] = _value(node, [values[i] for i in node.inputs], operands)
            except (ValueError, IndexError) as error:  # the shapes do not fit
                raise FastopsValueError(str(error)) from None
    for node, order, into in operation.results:
        value = np.asarray(values[node])
        if into is None:
            new.append(layouts.empty(value.shape, value.dtype, order or None))
        (new[-1] if into is None else operands[into])[...] = value
    return new[0] if len(new) == 1 else tuple(new)


def install(patch):
    """`patch` is a `pytest.MonkeyPatch`."""
    patch.setattr(tape, "call", _call)
    patch.setitem(shortcuts._NAMES, "call", _call)
