"""Python's operators, and NumPy's methods and protocols, on arrays without values.

Importing this installs them. They call the operators, which the arrays' own module cannot import.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion import checks, numpy_functions, scipy_functions
from fastops._fusion.graph import DEFAULT_OPTIONS
from fastops._fusion.interception import intercepted
from fastops._fusion.numpy_functions import FUNCTIONS, into, update
from fastops._fusion.numpy_reductions import PARAMETERS, reducer_of
from fastops._fusion.numpy_tables import matmul
from fastops._fusion.recorded import (
    Recorded,
    Symbolic,
    as_recorded,
    assign,
    is_number_subclass,
    record,
)
from fastops._fusion.sites import current_site
from fastops._fusion.subscripts import assign_to, subscript
from fastops._ops import internal
from fastops._ops import operators as ops
from fastops._ops.operator_table import NUMPY, OPERATORS

_Method = Callable[..., Any]

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_UNREFLECTED = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "abs": "abs",
    "invert": "invert",
}
_UFUNCS: dict[Any, _Method] = {np.power: internal.numpy_power, np.matmul: matmul}
# The usual call of a ufunc is recorded at once, rather than through the public function.
_OPERATIONS = {
    ufunc: OPERATORS[function.__name__].operation
    for ufunc, function in NUMPY.items()
    if isinstance(ufunc, np.ufunc) and ufunc not in _UFUNCS
}
# The methods that are NumPy's functions of the same names.
_METHODS = (
    "clip",
    "round",
    "take",
    "squeeze",
    "swapaxes",
    "dot",
    "ravel",
    "nonzero",
    "choose",
    *PARAMETERS,
)


def _operator(name: str) -> _Method:
    operation = OPERATORS[name].operation
    return lambda *args: record(args[0].tape, operation, DEFAULT_OPTIONS, args)


def _reflected(name: str) -> _Method:
    operation = OPERATORS[name].operation
    return lambda self, other: record(self.tape, operation, DEFAULT_OPTIONS, (other, self))


def _in_place(method: _Method) -> _Method:
    def in_place(self: Any, other: Any) -> Any:
        result = method(self, other)
        # Arithmetic on 0-d arrays gives NumPy scalars, which are never changed in place.
        if type(self) is Recorded and self.is_scalar():
            return result
        return update(self, result)

    return in_place


def _strong(given: Any) -> Any:
    """NumPy gives a subclass of int or float, such as an IntEnum, a 64-bit type of its own."""
    return np.asarray(given)[()] if is_number_subclass(given) else given


def _power(base: Any, exponent: Any) -> Any:
    # NumPy's operator squares, which for bools gives another type than a power does.
    squares = type(exponent) is int and exponent == 2
    if squares and (id(exponent) in current_site().literals or base.dtype == bool):
        return record(base.tape, OPERATORS["square"].operation, DEFAULT_OPTIONS, (base,))
    return internal.power_operator(base, _strong(exponent))


def _function_for(ufunc: np.ufunc) -> _Method | None:
    return _UFUNCS.get(ufunc) or NUMPY.get(ufunc) or scipy_functions.for_ufunc(ufunc)


def _array_ufunc(self: Symbolic, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs and (operation := _OPERATIONS.get(ufunc)):
        return record(self.tape, operation, DEFAULT_OPTIONS, args)
    if method == "reduce" and (reduce := reducer_of(ufunc)):
        return reduce(*args, **kwargs)
    function = _function_for(ufunc)
    if function is None or method != "__call__":
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        raise self.tape.refusal(
            f"{name} cannot be fused; compute it outside the function, and pass the result in"
        )
    args = tuple(map(_strong, args))
    if not kwargs:
        return function(*args)
    self.tape.note_order(kwargs.get("order"))
    out, mask = kwargs.pop("out", None), kwargs.pop("where", True)
    casting = kwargs.pop("casting", "same_kind")
    if unknown := kwargs.keys() - {"dtype", "order", "subok"}:
        raise self.tape.refusal(f"{ufunc.__name__} cannot take {min(unknown)} here; leave it out")
    options = {"dtype": kwargs["dtype"]} if kwargs.get("dtype") is not None else {}
    if not any(isinstance(arg, Symbolic) for arg in args):  # only `out` or `where` is
        args = as_recorded(self.tape, args[0]), *args[1:]
    results = function(*args, **options)
    if type(results) is not tuple:
        return into(out and out[0], results, mask, casting)
    pairs = zip(out or [None] * len(results), results, strict=True)
    return tuple(into(target, result, mask, casting) for target, result in pairs)


def _array_function(self: Symbolic, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    own = FUNCTIONS.get(function)
    if own:
        return own(self.tape, *map(_strong, args), **kwargs)
    # Many others are a few lines of NumPy themselves, and fuse as the user's own code does.
    return intercepted(self.tape, function, args, kwargs)


def _as_method(function: _Method) -> _Method:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _packed(items: tuple[Any, ...]) -> Any:
    """Methods take their axes or lengths either one by one or as a sequence."""
    return items[0] if len(items) == 1 and not isinstance(items[0], int | np.integer) else items


def _refuse_attribute(self: Recorded, value: Any) -> None:
    raise self.tape.refusal(
        "an attribute of an array cannot be set; use reshape, view or x[...] = value"
    )


def _install() -> None:
    methods = {
        f"__{name}__": _operator(operator)
        for name, operator in (_ARITHMETIC | _UNREFLECTED).items()
    }
    methods |= {f"__r{name}__": _reflected(operator) for name, operator in _ARITHMETIC.items()}
    methods |= {name: _as_method(getattr(np, name)) for name in _METHODS}
    methods |= {
        "__pos__": lambda self: self.copy(),
        "__pow__": _power,
        "__rpow__": lambda self, base: internal.numpy_power(_strong(base), self),
        "__divmod__": _as_method(ops.divmod),
        "__rdivmod__": lambda self, other: ops.divmod(other, self),
        "__matmul__": matmul,
        "__rmatmul__": lambda self, other: matmul(other, self),
        "__array_ufunc__": _array_ufunc,
        "__array_function__": _array_function,
        "__array_namespace__": lambda self, *, api_version=None: np,
        "conj": lambda self: self,
        "conjugate": lambda self: self,
        "__copy__": lambda self: self.copy(),
        "__deepcopy__": lambda self, memo: self.copy(),
        "astype": numpy_functions.astype,
        "view": numpy_functions.view,
    }
    for name in [*_ARITHMETIC, "pow", "matmul"]:
        methods[f"__i{name}__"] = _in_place(methods[f"__{name}__"])
    for name, method in (methods | checks.METHODS).items():
        setattr(Symbolic, name, method)
    of_whole_arrays = {
        "__getitem__": lambda self, key: subscript(self.tape, self, key),
        "__setitem__": assign_to,
        "fill": lambda self, value: assign(self, (...,), value),
        "transpose": lambda self, *axes: np.transpose(self, _packed(axes) or None),
        "reshape": lambda self, *shape, **kwargs: np.reshape(self, _packed(shape), **kwargs),
        "flatten": lambda self, order="C": np.ravel(self, order).copy(),
        "T": property(np.transpose),
        "real": property(np.real),
        "imag": property(np.imag),
    }
    for name, attribute in of_whole_arrays.items():
        setattr(Recorded, name, attribute)
    for name in ("shape", "strides", "dtype", "flat", "real", "imag"):
        setattr(Recorded, name, getattr(Recorded, name, property()).setter(_refuse_attribute))


_install()
