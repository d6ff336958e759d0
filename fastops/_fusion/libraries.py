"""Arrays of other libraries than NumPy: where their rules are NumPy's, and where they are not.

Where the unfused function would hold another library's array, the lazy array keeps an example of
that kind of array in `like`. A step whose meaning in that library differs from NumPy's is recorded
with the library's meaning where that is simple. Otherwise the library runs the step on its own
arrays.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastops._dispatch import operands
from fastops._fusion.containers import cached_by_type
from fastops._fusion.recorded import Lazy
from fastops._fusion.views import Unrecordable
from fastops._interop import autograd, tensors
from fastops._interop.cuda import CudaArray
from fastops._interop.labels import axes_of, check_labels
from fastops._interop.meaning import kind_of

_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__", "__cuda_array_interface__")
_ARITHMETIC = [
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
]
# For each in-place operator, the one that makes a new array.
IN_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in _ARITHMETIC
}
OPERATORS = {*IN_PLACE.values(), operator.neg, operator.pos, operator.abs, operator.invert}
OPERATORS |= {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}
_LABELS = ("index", "columns", "dims", "coords", "sizes")
# What a subclass of ndarray may define and still have NumPy's arithmetic. `np.memmap` does no more.
_HARMLESS = {"__new__", "__init__", "__array_finalize__", "__array_priority__", "__doc__"}
_HARMLESS |= {"__repr__", "__str__", "__reduce__", "__setstate__", "__module__"}


@cached_by_type
def is_array_type(kind: type[Any]) -> bool:
    if issubclass(kind, np.generic | Lazy):
        return False
    names = ("memoryview", "bytearray", "array", "Array")
    is_buffer = kind.__name__ in names and kind.__module__ in (
        "builtins",
        "array",
        "pyopencl.array",
    )
    return (
        is_buffer
        or issubclass(kind, operands.Spec | CudaArray)
        or any(hasattr(kind, x) for x in _PROTOCOLS)
        # With query planning on, dask's class has none of the protocols.
        or issubclass(kind, getattr(sys.modules.get("dask.array"), "Array", ()))
    )


def _overrides(kind: type[Any]) -> list[str]:
    own = (name for base in kind.__mro__ if base not in np.memmap.__mro__ for name in vars(base))
    return [name for name in own if hasattr(np.ndarray, name) and name not in _HARMLESS]


def _package(given: Any) -> str:
    return str(type(given).__module__).partition(".")[0]


def adopted(given: Any) -> tuple[Any, Any]:
    """The operand that holds the values of `given`, and the `like` for its lazy array, or None."""
    kind = type(given)
    if not is_array_type(kind):
        raise Unrecordable(f"a {kind.__name__} is no array")
    if _package(given) == "xarray" and operands.is_lazy(getattr(given, "data", None)):
        return given.data, given
    array = operands.adopt(given)
    if issubclass(kind, np.ndarray) and (names := _overrides(kind)):
        raise Unrecordable(f"{kind_of(given)} has its own {names[0]}; pass np.asarray of it")
    if type(given) is operands.Tracked:
        return given, given.tensor
    is_numpy = isinstance(given, operands.Spec | CudaArray) or _package(given) in (
        "cupy",
        "pyopencl",
    )
    return array, None if is_numpy else given


def is_immutable(like: Any) -> bool:
    """Whether `x += y` makes a new array, and a slice does not see writes to its array."""
    return operands.is_lazy(like) or _package(like) in ("jax", "jaxlib")


def has_labels(like: Any) -> bool:
    return like is not None and bool(axes_of(like))


def fact_of(x: Lazy, name: str) -> Any:
    """The library's attribute `name`, if it needs no values and is not NumPy's; otherwise None."""
    if tensors.is_tensor(x.like):
        if name in ("size", "dim", "numel"):
            shape: Any = getattr(x, "shape", ())
            if name == "size":
                return _Size.of(shape)
            return lambda: len(shape) if name == "dim" else math.prod(shape)
        return getattr(x.like, name) if name in ("device", "is_cuda", "is_cpu") else None
    return getattr(x.like, name) if name in _LABELS and has_labels(x.like) else None


def comparable_dtypes(a: Any, b: Any) -> tuple[Any, Any]:
    """Make two dtypes comparable. A lazy tensor reports NumPy's dtype, which must equal
    PyTorch's.
    """
    if "torch" not in sys.modules or not (isinstance(a, np.dtype) or isinstance(b, np.dtype)):
        return a, b

    def converted(value: Any) -> Any:
        if isinstance(value, list | tuple | set | frozenset):
            return [converted(item) for item in value]
        is_torch = isinstance(value, sys.modules["torch"].dtype)
        return tensors.dtypes().get(value, value) if is_torch else value

    return converted(a), converted(b)


def with_torch_dtypes(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Convert NumPy dtypes, which lazy tensors report, in the arguments of a PyTorch function."""
    is_method = isinstance(function, Method) and tensors.is_tensor(args[0])
    if not (is_method or str(getattr(function, "__module__", "")).startswith("torch")):
        return args, kwargs
    theirs = {own: dtype for dtype, own in tensors.dtypes().items()}

    def converted(value: Any) -> Any:
        return theirs.get(value, value) if isinstance(value, np.dtype) else value

    return list(map(converted, args)), {name: converted(x) for name, x in kwargs.items()}


class _Size(int):
    """An integer that serves as NumPy's `size`, and can be called like a tensor's `size()`."""

    lengths: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "_Size":
        size = cls(math.prod(shape))
        size.lengths = shape
        return size

    def __call__(self, dim: int | None = None) -> Any:
        return self.lengths if dim is None else self.lengths[dim]


def wrapped(like: Any, values: Any) -> Any:
    """The library's own array with these values."""
    if type(values) is not np.ndarray:
        values = np.asarray(values) if isinstance(values, np.generic) else values
    if type(values) is not np.ndarray:
        return values
    if tensors.is_tensor(like):
        torch = sys.modules["torch"]
        dtype = next((x for x, own in tensors.dtypes().items() if own == values.dtype), None)
        if dtype is not None and values.flags.writeable and min(values.strides, default=0) >= 0:
            return torch.from_numpy(values.view(f"i{values.itemsize}")).view(dtype)
    elif isinstance(like, np.ndarray):
        return like.__array_wrap__(values, None, False)
    elif _package(like) in ("jax", "jaxlib"):
        return sys.modules["jax"].numpy.asarray(values)
    elif axes_of(like) and values.shape == like.shape:
        if _package(like) == "xarray":
            return like.copy(deep=False, data=values)
        labels = {"name": like.name} if like.ndim == 1 else {"columns": like.columns}
        return like._constructor(values, index=like.index, copy=False, **labels)
    elif operands.is_lazy(like):
        return values
    raise Unrecordable(f"this step needs a {kind_of(like)}; pass np.asarray of the argument")


class Method:
    """Calls the named method of its first argument, so that a method can pass as a function."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.__name__)(*args, **kwargs)


class Property(Method):
    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.__name__)


# The methods of a tensor that mean what NumPy's do, given arguments that NumPy takes.
_SAME_IN_TORCH = {
    *("sum", "prod", "mean", "any", "all", "argmax", "argmin", "cumsum", "cumprod", "clip", "conj"),
    *("reshape", "ravel", "squeeze", "swapaxes", "view", "T", "mT", "real", "var", "std"),
    *("max", "min"),  # along an axis, these two also give indices: see `Extremes`
}
_SAME_WITHOUT_ARGUMENTS = {"flatten", "round"}
_TORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
_SAME_WITH_LABELS = {"where", "round", "around", "copy", "shape", "ndim", "size"}
_INTEGER_DIVISIONS = {"floordiv", "mod", "divmod", "floor_divide", "remainder"}


def _differs(function: Any, like: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    name = function.__name__
    if isinstance(function, Method) and not hasattr(type(like), name):
        return False  # the plain function would raise, so NumPy's meaning is the only one
    if tensors.is_tensor(like):
        if not isinstance(function, Method):
            return False
        is_bare = len(args) == 1 and not kwargs
        return not (name in _SAME_IN_TORCH or (is_bare and name in _SAME_WITHOUT_ARGUMENTS))
    if isinstance(like, np.ndarray) or operands.is_lazy(like):
        return False
    if is_immutable(like):
        return function is operator.setitem
    if function in (operator.getitem, operator.setitem, *IN_PLACE):
        return hasattr(type(like), "__sub__")  # files and buffers index as NumPy does
    if name in _INTEGER_DIVISIONS:  # pandas gives inf and NaN for a divisor of 0
        divides_floats = any(getattr(x, "dtype", np.dtype(int)).kind == "f" for x in args)
        return not (divides_floats or (type(args[1]) in (int, float) and args[1]))
    if function in OPERATORS or isinstance(function, np.ufunc):
        return name == "matmul" or "out" in kwargs
    if name == "clip":  # pandas ignores a NaN bound, and sorts the bounds
        bounds = [x for x in args[1:] if x is not None]
        is_plain = all(type(x) in (int, float) and x == x for x in bounds)
        return bool(kwargs) or not (is_plain and bounds == sorted(bounds))
    if name == "astype":  # pandas refuses to make an integer of NaN
        return len(args) != 2 or (args[0].dtype.kind == "f" and np.dtype(args[1]).kind in "iu")
    is_function = not isinstance(function, Method)
    if name in _SAME_WITH_LABELS and (is_function or name != "where"):
        return False
    # NumPy's functions call the methods of the same names.
    own = {"amax": "max", "amin": "min", "reduce": "sum"}.get(name, name)
    return hasattr(type(like), own) and name not in ("array", "stack", "interp", "select", "pad")


def like_of(function: Any, arrays: list[Lazy], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The `like` of the step's result. This raises if the library must run the step itself."""
    likes = [x.like for x in arrays if x.like is not None]
    if not likes:
        return None
    check_labels(likes)
    for like in likes:
        if _differs(function, like, args, kwargs):
            raise Unrecordable(
                f"{function.__name__} of a {kind_of(like)} is not NumPy's; pass np.asarray of it,"
                " or .to_numpy(), to get NumPy's"
            )
    like = max(likes, key=lambda x: len(getattr(x, "shape", ())))
    if function in (np.shape, np.ndim):
        return None
    if isinstance(function, Method):
        return like if hasattr(type(like), function.__name__) else None
    if function.__name__ in ("asarray", "array", "ascontiguousarray", "asfortranarray"):
        return None
    is_operator = getattr(function, "__module__", None) == "_operator"
    if is_operator or isinstance(function, np.ufunc) or function.__name__ in ("clip", "round"):
        return like if hasattr(type(like), "__sub__") else None
    is_own = hasattr(function, "_dispatched")
    gives_tensors = tensors.is_tensor(like) and (like.is_cuda or autograd.mode.gives_tensors)
    keeps = operands.is_lazy(like) or (is_own and gives_tensors)
    return like if keeps else None


def with_own_defaults(function: Any, like: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The keywords that give NumPy's method the meaning of a tensor's."""
    if not (isinstance(function, Method) and tensors.is_tensor(like)):
        return kwargs
    kwargs = {_TORCH_KEYWORDS.get(name, name): x for name, x in kwargs.items()}
    if function.__name__ not in ("var", "std") or {"ddof", "correction"} & kwargs.keys():
        return kwargs
    if len(args) > 2 or any(type(x) is bool for x in args):
        raise Unrecordable("a tensor's var and std have other parameters than NumPy's")
    return {**kwargs, "ddof": 1}


class Extremes(NamedTuple):
    """What a tensor's `max` and `min` give along an axis.

    Wherever PyTorch would refuse the pair, `values` is used instead, which is NumPy's result.
    """

    values: Any
    indices: Any


def gives_extremes(function: Any, like: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    is_extreme = isinstance(function, Method) and function.__name__ in ("max", "min")
    axis = args[1] if len(args) > 1 else kwargs.get("axis")
    return is_extreme and type(axis) is int and tensors.is_tensor(like)


def own_dtype(function: Any, like: Any, args: Sequence[Any]) -> np.dtype[Any] | None:
    """The type that PyTorch or JAX gives the result of an operator, where they give one."""
    is_torch = tensors.is_tensor(like)
    if is_torch and isinstance(function, Method) and function.__name__ in ("sum", "prod", "cumsum"):
        return np.dtype(np.int64) if args[0].dtype.kind == "u" else None
    if function not in OPERATORS or not (is_torch or _package(like) in ("jax", "jaxlib")):
        return None
    if not all(type(x) in (int, float) or getattr(x, "like", None) is not None for x in args):
        return None
    types: Any = tuple(
        type(x) if type(x) in (int, float) else (x.dtype, min(x.ndim, 1)) for x in args
    )
    if is_torch:
        return _torch_dtype(function, types, sys.modules["torch"].get_default_dtype())
    return _jax_dtype(function, types, sys.modules["jax"].config.jax_enable_x64)


@lru_cache(1024)
def _torch_dtype(function: Callable[..., Any], types: Any, default: Any) -> np.dtype[Any] | None:
    torch, dtypes = sys.modules["torch"], {own: x for x, own in tensors.dtypes().items()}
    try:
        args = [
            torch.ones((1,) * x[1], dtype=dtypes[x[0]], device="cpu") if type(x) is tuple else x(1)
            for x in types
        ]
        return tensors.dtypes()[function(*args).dtype]
    except (RuntimeError, TypeError, KeyError):
        return None


@lru_cache(1024)
def _jax_dtype(function: Callable[..., Any], types: Any, x64: bool) -> np.dtype[Any] | None:
    jax = sys.modules["jax"]
    args = [jax.ShapeDtypeStruct((1,) * x[1], x[0]) if type(x) is tuple else x(1) for x in types]
    try:
        dtype: np.dtype[Any] = jax.eval_shape(function, *args).dtype
    except (TypeError, ValueError):
        return None
    return dtype
