"""The types of the public functions, for type checkers.

Each protocol's overloads go in one order: `out` comes back as it is; host operands give a NumPy
array, of `dtype` if that is a type; a device array among them gives a device array; anything else,
such as a dask array, gives `Any`.
"""

# Where pyopencl's types are not read, a device array is Any and hides the later overloads.
# mypy: disable-error-code="overload-cannot-match, overload-overlap"
# pyright: reportOverlappingOverload=false
# fmt: off

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    Never,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)  # isort: skip

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray
    from pyopencl.array import Array

    from fastops._settings import Backend

Order: TypeAlias = Literal["K", "A", "C", "F"]


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


class _Tensor(Protocol):
    @property
    def __dlpack__(self) -> Any: ...


_P = ParamSpec("_P")
_S = TypeVar("_S", contravariant=True)  # the type of `saturate`: bool, or Never if there is none
_T = TypeVar("_T", bound=np.generic)
_R = TypeVar("_R", bound=np.generic, covariant=True)
_E = TypeVar("_E", bound=np.generic)
_Out = TypeVar("_Out", bound=_Shaped)
_Host: TypeAlias = "NDArray[Any] | np.generic | float | Sequence[Any] | _Tensor"
_Eager: TypeAlias = "_Host | Array"
_Type: TypeAlias = type[_T] | np.dtype[_T]


class _Common(TypedDict, Generic[_S], total=False):
    saturate: _S
    where: Any
    order: Order
    backend: Backend | None


class _All(_Common[_S], total=False):
    dtype: DTypeLike | None


class Unary(Protocol[_S]):
    __name__: str

    @overload
    def __call__(self, x: Any, /, out: _Out, **k: Unpack[_All[_S]]) -> _Out: ...
    @overload
    def __call__(self, x: _Host, /, out: None = ..., *, dtype: _Type[_T],
                 **k: Unpack[_Common[_S]]) -> NDArray[_T]: ...
    @overload
    def __call__(self, x: _Host, /, out: None = ..., **k: Unpack[_All[_S]]) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: Array, /, out: None = ..., **k: Unpack[_All[_S]]) -> Array: ...
    @overload
    def __call__(self, x: Any, /, out: Any = ..., **k: Unpack[_All[_S]]) -> Any: ...


class Binary(Protocol[_S]):
    __name__: str

    @overload
    def __call__(self, a: Any, b: Any, /, out: _Out, **k: Unpack[_All[_S]]) -> _Out: ...
    @overload
    def __call__(self, a: _Host, b: _Host, /, out: None = ..., *, dtype: _Type[_T],
                 **k: Unpack[_Common[_S]]) -> NDArray[_T]: ...
    @overload
    def __call__(self, a: _Host, b: _Host, /, out: None = ...,
                 **k: Unpack[_All[_S]]) -> NDArray[Any]: ...
    @overload
    def __call__(self, a: _Eager, b: _Eager, /, out: None = ...,
                 **k: Unpack[_All[_S]]) -> Array: ...
    @overload
    def __call__(self, a: Any, b: Any, /, out: Any = ..., **k: Unpack[_All[_S]]) -> Any: ...


class _Reducing(TypedDict, total=False):
    keepdims: bool
    ddof: float
    where: Any
    initial: Any
    mean: Any
    saturate: bool
    backend: Backend | None


_Axis: TypeAlias = int | tuple[int, ...] | None


class Reducer(Protocol[_E]):
    """A reduction or a scan whose results are of type `_E`, unless `dtype` names another."""

    __name__: str

    @overload
    def __call__(self, x: Any, axis: _Axis = ..., *, out: _Out, dtype: DTypeLike | None = ...,
                 **k: Unpack[_Reducing]) -> _Out: ...
    @overload
    def __call__(self, x: _Host, axis: _Axis = ..., *, dtype: _Type[_T],
                 **k: Unpack[_Reducing]) -> NDArray[_T]: ...
    @overload
    def __call__(self, x: _Host, axis: _Axis = ..., *, dtype: DTypeLike | None = ...,
                 **k: Unpack[_Reducing]) -> NDArray[_E]: ...
    @overload
    def __call__(self, x: Array, axis: _Axis = ..., *, dtype: DTypeLike | None = ...,
                 **k: Unpack[_Reducing]) -> Array: ...
    @overload
    def __call__(self, x: Any, axis: _Axis = ..., *, out: Any = ..., dtype: DTypeLike | None = ...,
                 **k: Unpack[_Reducing]) -> Any: ...


class Mover(Protocol):
    """A statistic of a moving window."""

    __name__: str

    @overload
    def __call__(self, x: Any, window: int, min_count: int | None = ..., axis: int = ...,
                 ddof: float = ..., *, out: _Out, backend: Backend | None = ...) -> _Out: ...
    @overload
    def __call__(self, x: _Host, window: int, min_count: int | None = ..., axis: int = ...,
                 ddof: float = ..., *, backend: Backend | None = ...) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: Array, window: int, min_count: int | None = ..., axis: int = ...,
                 ddof: float = ..., *, backend: Backend | None = ...) -> Array: ...
    @overload
    def __call__(self, x: Any, window: int, min_count: int | None = ..., axis: int = ...,
                 ddof: float = ..., *, out: Any = ..., backend: Backend | None = ...) -> Any: ...


class Pair(Protocol):
    """An operator with two results."""

    __name__: str

    def __call__(self, *operands: Any, out: tuple[Any, Any] | None = ...,
                 **k: Unpack[_All[Never]]) -> tuple[Any, Any]: ...


# The next two take their parameters, `_P`, from the function's own definition. A ParamSpec cannot
# have a keyword picked out of it, so the overloads that need one leave the others unchecked.


class Function(Protocol[_P, _R]):
    """A function whose result has elements of type `_R`, unless `dtype` names another."""

    __name__: str

    @overload
    def __call__(self, *args: Any, out: _Out, **k: Any) -> _Out: ...
    @overload
    def __call__(self, x: _Host, *args: _Host | None, dtype: _Type[_T],
                 **k: Any) -> NDArray[_T]: ...
    @overload
    def __call__(self, x: _Host, *args: _Host | None, dtype: str, **k: Any) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: Array, *args: _P.args, **k: _P.kwargs) -> Array: ...
    @overload
    def __call__(self, x: _Host, a: Array, /, *args: Any, **k: Any) -> Array: ...
    @overload
    def __call__(self, x: _Host, a: _Host | None, b: Array, /, *args: Any, **k: Any) -> Array: ...
    @overload
    def __call__(self, x: _Host, *args: _P.args, **k: _P.kwargs) -> NDArray[_R]: ...
    @overload
    def __call__(self, x: Any, *args: _P.args, **k: _P.kwargs) -> Any: ...


class Converter(Protocol[_P]):
    """A function of an array and the type that it is converted to."""

    __name__: str

    @overload
    def __call__(self, *args: Any, out: _Out, **k: Any) -> _Out: ...
    @overload
    def __call__(self, x: _Host, dtype: _Type[_T], *args: _P.args,
                 **k: _P.kwargs) -> NDArray[_T]: ...
    @overload
    def __call__(self, x: _Host, dtype: DTypeLike, *args: _P.args,
                 **k: _P.kwargs) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: Array, dtype: DTypeLike, *args: _P.args, **k: _P.kwargs) -> Array: ...
    @overload
    def __call__(self, x: Any, dtype: DTypeLike, *args: _P.args, **k: _P.kwargs) -> Any: ...


class Gives(Generic[_T]):
    """`@Gives[np.uint8]()` types a function as a `Function`."""

    def __call__(self, function: Callable[Concatenate[Any, _P], Any]) -> Function[_P, _T]:
        return function  # type: ignore[return-value]


def converter(function: Callable[Concatenate[Any, Any, _P], Any]) -> Converter[_P]:
    return function  # type: ignore[return-value]
