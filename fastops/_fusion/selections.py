"""`x[mask]` and `y[mask] = value`. Every element is computed, and the mask chooses at the end."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsError, FastopsIndexError
from fastops._fusion.graph import OPERAND, is_random
from fastops._fusion.recorded import Recorded, Symbolic, as_recorded, record
from fastops._fusion.steps import FILL
from fastops._ops.operators import where


class Selection(Symbolic):
    """The elements of `whole` where `mask`, which covers its first axes, is true."""

    def __init__(self, whole: Recorded, mask: Recorded) -> None:
        self.tape, self.whole, self.mask = whole.tape, whole, mask

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return 1 + self.whole.ndim - self.mask.ndim

    def needs_whole(self) -> FastopsError:
        return self.tape.refusal(
            "the length of x[mask] depends on values, so it can only be combined with numbers and"
            " with others under the same mask, and then assigned to y[mask]; use np.where"
        )

    def _unknown(self, *args: Any) -> NoReturn:
        raise self.needs_whole()

    shape = size = property(_unknown)
    __len__ = __iter__ = _unknown

    def copy(self, order: str = "K") -> Selection:
        return Selection(self.whole.copy(), self.mask)

    def overwrite(self, new: Selection) -> None:
        self.whole.overwrite(new.whole)

    def unmasked(self, given: Any) -> Any:
        """What stands for an operand beside this one, once the mask is left for later."""
        if isinstance(given, Selection):
            if given.ndim == self.ndim and _same(given.mask, self.mask):
                return given.whole
        elif given is None or type(given) in (int, float):
            return given
        elif (array := as_recorded(self.tape, given)).ndim < self.ndim:
            return array
        elif array.ndim == self.ndim and array.shape[0] == 1:
            return array.part((0,))
        raise self.needs_whole()

    def record(self, operation: Operation, options: Options, args: Arguments) -> Any:
        results = record(self.tape, operation, options, list(map(self.unmasked, args)))
        several = type(results) is tuple
        node = self.tape.nodes[(results[0] if several else results).place]
        if not self.tape.is_pointwise(self.tape.nodes[node[3]] if several else node):
            raise self.needs_whole()
        if several:
            return tuple(Selection(result, self.mask) for result in results)
        return Selection(results, self.mask)

    def _narrowed(self, key: Any) -> Recorded:
        """The mask over `whole` for `self[key]`, where `key` is a condition on the selection."""
        if not (isinstance(key, Selection) and key.dtype == bool and key.ndim == 1):
            raise self.needs_whole()
        if not _same(key.mask, self.mask):
            raise self.needs_whole()
        return self.mask & key.whole  # type: ignore[no-any-return,operator]

    def __getitem__(self, key: Any) -> Selection:
        return select(self.whole, self._narrowed(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        assign_where(self.whole, self._narrowed(key), value)

    def spread_mask(self) -> Recorded:
        """The mask, with axes that make it broadcast to `whole`."""
        return self.mask.part((..., *[None] * (self.ndim - 1))) if self.ndim > 1 else self.mask


class Positions(Symbolic):
    """What `np.nonzero(mask)` gives. It serves as an index, just as the mask does."""

    def __init__(self, mask: Recorded) -> None:
        self.tape, self.mask = mask.tape, mask

    def needs_whole(self) -> FastopsError:
        return self.tape.refusal(
            "the positions where a condition holds are not known yet, so they can only index an"
            " array; use np.where(condition, x, y)"
        )

    def record(self, *args: Any) -> NoReturn:
        raise self.needs_whole()

    __len__ = __iter__ = record

    def __getitem__(self, axis: int) -> Positions:
        if self.mask.ndim != 1 or axis != 0:
            raise self.needs_whole()
        return self


def select(array: Recorded, mask: Recorded) -> Selection:
    if array.shape[: mask.ndim] != mask.shape:
        raise array.tape.refusal(
            f"a mask of shape {mask.shape} does not fit an array of shape {array.shape}",
            FastopsIndexError,
        )
    return Selection(array.copy(), mask.copy())


def assign_where(target: Recorded, mask: Recorded, value: Any) -> None:
    """`target[mask] = value`."""
    old = select(target, mask)
    new = record(target.tape, FILL, (None,), (target, old.unmasked(value)))
    target.overwrite(where(old.spread_mask(), new, target))


def _same(a: Recorded, b: Recorded) -> bool:
    """Whether two arrays were computed by the same steps, as when a mask is written twice."""
    tape, pending, seen = a.tape, [(a.place, b.place)], set()
    while pending:
        pair = pending.pop()
        if pair[0] == pair[1] or pair in seen:
            continue
        if None in pair:
            return False
        seen.add(pair)
        first, second = (tape.nodes[place] for place in pair)
        if first[0] == second[0] == OPERAND:
            if not _same_number(tape.operands[first[1]], tape.operands[second[1]]):
                return False
        elif first[:2] != second[:2] or len(first) != len(second) or is_random(first):
            return False
        pending += zip(first[3:], second[3:], strict=True)
    return True


def _same_number(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray:
        return a.shape == b.shape == () and a.dtype == b.dtype and a.tobytes() == b.tobytes()
    return type(a) in (int, float) and repr(a) == repr(b)
