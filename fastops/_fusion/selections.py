"""`x[mask]` and `np.nonzero(mask)`, whose lengths depend on values.

Steps on them are recorded for every element, and the mask chooses at the end. If the function needs
one as an array after all, NumPy applies the mask.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastops._errors import FastopsIndexError
from fastops._fusion import layouts
from fastops._fusion.nodes import as_recorded, record, same_values
from fastops._fusion.recorded import Lazy, Recorded, new_array
from fastops._fusion.views import Unrecordable

_NEEDS_LENGTH = (
    "the length of x[mask] depends on values, so it can only be combined with numbers and with"
    " others under the same mask, and then assigned to y[mask]; use np.where"
)


def snapshot(x: Recorded) -> Recorded:
    """The present values of `x`, whatever is written to it later."""
    return new_array(x.tape, x.node, layouts.order_of(x.shape, x.strides), x.dtype)


class _Deferred(Lazy):
    """A lazy array whose length depends on the values of `mask`."""

    mask: Recorded
    _values: Any = None

    def _select(self) -> np.ndarray[Any, Any]:
        raise NotImplementedError

    def values(self) -> Any:
        if self._values is None:
            self._values = self._select()
            is_derived = any(part.memory.is_derived for part in self.parts())
            self.successor = self.tape.lift(self._values, is_derived)
        return self._values

    def record(self, operation: Any, options: tuple[Any, ...], args: Sequence[Any]) -> Any:
        raise Unrecordable(_NEEDS_LENGTH)


class Selection(_Deferred):
    """The elements of `whole` where `mask`, which covers its first axes, is true."""

    def __init__(self, whole: Recorded, mask: Recorded) -> None:
        self.tape, self.whole, self.mask = whole.tape, whole, mask
        self.dtype, self.ndim = whole.dtype, 1 + whole.ndim - mask.ndim
        self.tape.deferred.append(weakref.ref(self))

    def parts(self) -> tuple[Recorded, ...]:
        return self.whole, self.mask

    def _select(self) -> Any:
        return self.whole.values()[self.mask.values()]

    def miniature(self, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        lengths = layouts.MINIATURE_LENGTH, *self.whole.shape[self.mask.ndim :]
        return np.zeros([min(n, layouts.MINIATURE_LENGTH) for n in lengths], dtype)

    def unmasked(self, given: Any) -> Any:
        """The operand to combine with `whole`, in place of combining `given` with this
        selection.
        """
        if isinstance(given, Selection):
            if given.ndim == self.ndim and same_values(given.mask, self.mask):
                return given.whole
        elif given is None or type(given) in (int, float):
            return given
        elif (array := as_recorded(self.tape, given)).ndim < self.ndim:
            return array
        elif array.ndim == self.ndim and array.shape[0] == 1:
            return new_array(self.tape, self.tape.graph.index(array.node, (0,)))
        raise Unrecordable(_NEEDS_LENGTH)

    def record(self, operation: Any, options: tuple[Any, ...], args: Sequence[Any]) -> Any:
        results = record(self.tape, operation, options, list(map(self.unmasked, args)))
        first = results[0] if type(results) is tuple else results
        is_aligned = first.shape[: self.mask.ndim] == self.mask.shape
        if not (is_aligned and self.tape.graph.is_pointwise(first.node)):
            raise Unrecordable(_NEEDS_LENGTH)
        if type(results) is tuple:
            return tuple(Selection(result, self.mask) for result in results)
        return Selection(results, self.mask)

    def narrowed(self, key: Any) -> Recorded:
        """The mask over `whole` for `self[key]`, where `key` is a condition on the selection."""
        is_condition = isinstance(key, Selection) and key.dtype == bool and key.ndim == 1
        if not (is_condition and same_values(key.mask, self.mask)):
            raise Unrecordable(_NEEDS_LENGTH)
        return self.mask & key.whole  # type: ignore[no-any-return]

    def spread_mask(self) -> Recorded:
        """The mask, with axes that make it broadcast to `whole`."""
        key = (..., *[None] * (self.ndim - 1))
        return new_array(self.tape, self.tape.graph.index(self.mask.node, key))


class Position(_Deferred):
    """One of the arrays that `np.nonzero(mask)` gives. Together they index as the mask does."""

    dtype, ndim = np.dtype(np.intp), 1

    def __init__(self, mask: Recorded, axis: int) -> None:
        self.tape, self.mask, self.axis = mask.tape, mask, axis
        self.tape.deferred.append(weakref.ref(self))

    def parts(self) -> tuple[Recorded, ...]:
        return (self.mask,)

    def _select(self) -> Any:
        return self.mask.values().nonzero()[self.axis]

    def miniature(self, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        return np.zeros(layouts.MINIATURE_LENGTH, dtype)


def select(array: Recorded, mask: Recorded) -> Selection:
    if array.shape[: mask.ndim] != mask.shape:
        raise FastopsIndexError(
            f"a mask of shape {mask.shape} does not fit an array of shape {array.shape}"
        )
    return Selection(snapshot(array), snapshot(mask))
