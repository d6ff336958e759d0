"""The arrays that a fused function sees. They have no values, and record what is done to them."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsAttributeError, FastopsError, FastopsValueError, naming
from fastops._fusion import indexes
from fastops._fusion.graph import INDEX, ITEM, JOIN, OPERAND, axis_from_end, constant
from fastops._fusion.sites import current_site, refusal
from fastops._fusion.steps import FILL, STEPS
from fastops._fusion.tape import Tape
from fastops._ir.loop import Shape
from fastops._trace.trace import Tracer

MAX_UNROLLED = 64  # the longest axis that Python may loop over
_OF_ARRAYS = (OPERAND, *STEPS)

# How many results each operation has; 0 if it gives an array rather than a tuple.
_result_counts: dict[Operation, int] = {}
_plain_options: set[Options] = set()  # those that are known to need no care


def _weak(given: Any) -> Any:
    """fastops' own functions take a subclass of int or float as a Python number."""
    if type(given) is Recorded or not is_number_subclass(given):
        return given
    return int(given) if isinstance(given, int) else float(given)


def is_number_subclass(given: Any) -> bool:
    kind = type(given)
    return kind not in (int, float, bool, np.float64) and issubclass(kind, (int, float))


class Symbolic(Tracer):
    """An array without values. `overloads` adds its operators, methods and NumPy's protocols."""

    __pandas_priority__ = 5000  # makes a Series leave `series * x` to us
    tape: Tape

    def apply(
        self, operation: Operation, args: Arguments, options: Options, out: Any, backend: Any
    ) -> Any:
        if out is not None or backend is not None:
            raise self.tape.refusal(
                f"pass out and backend to the fused function, not to {operation.name} inside it",
                FastopsValueError,
            )
        try:
            is_plain = options in _plain_options
        except TypeError:
            raise self.tape.refusal(
                f"the options of {operation.name} must be plain values, not {options}",
                FastopsValueError,
            ) from None
        if not is_plain:
            if True in options:  # saturating arithmetic makes several ports of one number
                self.tape.room -= 2 * sum(type(arg) is int for arg in args)
            elif not any(isinstance(x, tuple) for x in options) and len(_plain_options) < 1024:
                _plain_options.add(options)
            # A tuple among the function's arguments is of a type that belongs to this one call.
            options = tuple(tuple(x) if isinstance(x, tuple) else x for x in options)
        return record(self.tape, operation, options, [_weak(arg) for arg in args])

    def __repr__(self) -> str:
        return f"<array of {self.tape.name}, without values>"

    def plain_type(self) -> type[Any]:
        """Its type in the plain function."""
        return np.ndarray

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        """For `match`, `singledispatch`, and `isinstance` in code that is not rewritten."""
        module = str(sys._getframe(1).f_globals.get("__name__"))
        return type(self) if module.startswith("fastops.") else self.plain_type()

    def _has_no_value(self, message: str) -> FastopsError:
        """NumPy refuses most arrays here too, so a function may expect that and catch it."""
        self.tape.check_open()
        if type(self) is Recorded and self.size != 1:
            return refusal(self.tape.name, message)
        return self.tape.refusal(message)

    def __bool__(self) -> NoReturn:
        raise self._has_no_value(
            "an array has no values yet, so Python cannot branch on it (if, and, or, not, min,"
            " max); use np.where, &, |, ~, np.minimum or np.maximum"
        )

    def __float__(self, *args: Any) -> NoReturn:
        raise self._has_no_value(
            "an array has no values yet, so it cannot become a Python number; use NumPy's"
            " functions rather than math's, or pass the number itself as the argument"
        )

    __int__ = __index__ = __complex__ = __round__ = item = __float__

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.tape.check_open()
        raise self.tape.refusal(
            "an array has no values yet, so it cannot go to compiled code or be stored in a real"
            " array; keep to elementwise functions, and make arrays to fill with np.zeros_like"
        )

    __buffer__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        where = f"{self.tape.name}{current_site().location}"
        message = f"{where}: an array in a fused function has no {name!r}"
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise FastopsAttributeError(message)
        self.tape.refused = FastopsAttributeError(
            f"{message}; return the array, and use it outside"
        )
        raise self.tape.refused


class Recorded(Symbolic):
    """`place` is the node with its present value: writing to the array gives it a new one."""

    _link: _Link | None = None
    _views: Sequence[weakref.ref[Recorded]] = ()
    _is_array = False  # see `is_scalar`

    def __init__(self, tape: Tape, place: int) -> None:
        self.tape, self.place = tape, place

    def _inferred(self, ask: Callable[[int], Any]) -> Any:
        self.tape.check_open()
        return ask(self.place)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._inferred(self.tape.type_of).dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self._inferred(self.tape.type_of).ndim  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        return self.tape.shown(self._inferred(self.tape.shape_of))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.ndim:
            raise refusal(self.tape.name, "a 0-d array has no length")
        return self.shape[0]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __iter__(self) -> Iterator[Recorded]:
        return self._items(len(self))

    def _items(self, count: int) -> Iterator[Recorded]:
        if count > MAX_UNROLLED:
            raise self.tape.refusal(
                f"Python can loop over at most {MAX_UNROLLED} rows of an array, not {count};"
                " work on the whole array"
            )
        yield from (self.indexed((i,)) for i in range(count))

    def is_scalar(self) -> bool:
        """Whether NumPy would have a scalar here, as arithmetic on 0-d arrays gives."""
        return not (self._stays_array() or self.ndim)

    def _stays_array(self) -> bool:
        """Whether it comes from a step that gives an array even if that has no axes."""
        return bool(self._is_array or self._link) or self.tape.nodes[self.place][0] in _OF_ARRAYS

    def as_array(self, like: Recorded | None = None) -> Recorded:
        """Mark a new array as no scalar; or, with `like`, as one only if that is."""
        self._is_array = like is None or like._stays_array()
        return self

    def plain_type(self) -> type[Any]:
        return self.dtype.type if self.is_scalar() else np.ndarray

    def copy(self, order: str = "K") -> Recorded:
        self.tape.note_order(order)
        return Recorded(self.tape, self.place).as_array(self)

    def part(self, index: indexes.Access) -> Recorded:
        """A copy of `self[index]`."""
        self.tape.reshapes = True
        return Recorded(
            self.tape, self.tape.add((INDEX, index, current_site().location, self.place))
        )

    def indexed(self, index: indexes.Index) -> Recorded:
        """`self[index]`: a view, or as in NumPy a copy if it is a single element."""
        if set(map(type, index)) <= {int} and len(index) == self.ndim:
            return self.part(index)
        return self.viewed(lambda base: base.part(index), lambda base, new: _put(base, index, new))

    def transposed(self, order: Sequence[int]) -> Recorded:
        there = indexes.Transposition(tuple(order))
        back = indexes.Transposition(tuple(map(list(order).index, range(len(order)))))
        return self.viewed(lambda base: base.part(there), lambda _, new: new.part(back))

    def viewed(self, read: _Read, write: _Write) -> Recorded:
        """A view, `read(self)`. `write(self, new)` is what setting it to `new` makes of `self`."""
        return self._linked(read(self), read, write)

    def viewed_if_contiguous(self, read: _Read, undo: _Read) -> Recorded:
        """For what NumPy gives as a view or as a copy, depending on the strides.

        Arrays here have none, so writing to either is refused unless all must be in C order.
        """
        tape = self.tape

        def checked(step: _Read, x: Recorded) -> Recorded:
            arrays = [array for array in tape.operands if isinstance(array, np.ndarray)]
            is_in_c_order = all(array.flags.c_contiguous for array in arrays)
            if tape.reshapes or tape.has_fortran or not is_in_c_order:
                raise tape.refusal(
                    "this writes to an array that may or may not share its memory with a reshaped"
                    " or contiguous one; work on a copy of that"
                )
            return step(x)

        return self._linked(read(self), partial(checked, read), lambda _, new: checked(undo, new))

    def _linked(self, view: Recorded, read: _Read, write: _Write) -> Recorded:
        view._link = _Link(self, read, write)
        self._views = [*(ref for ref in self._views if ref() is not None), weakref.ref(view)]
        return view

    def overwrite(self, new: Recorded) -> None:
        """Take the values of `new`, which has the same type and shape, in all views too."""
        if self._link:
            base, _, write = self._link
            base.overwrite(write(base, new))
            return
        if self.tape.arguments.get(id(self), (None, None))[1] == self.place:
            self.tape.updates += ((self.place, len(self.tape.nodes)),)
        self._move(new.place)

    def _move(self, place: int) -> None:
        self.place, self._is_array = place, True
        for view in [ref() for ref in self._views]:
            if view is not None and view._link:
                view._move(view._link.read(self).place)


_Read = Callable[[Recorded], Recorded]
_Write = Callable[[Recorded, Recorded], Recorded]


class _Link(NamedTuple):
    """From a view to the array whose elements it shares."""

    base: Recorded
    read: _Read
    write: _Write


def record(tape: Tape, operation: Operation, options: Options, args: Arguments) -> Any:
    """The result of an operation on anything that the function has at hand."""
    location, literals = current_site(3)
    node = [operation, options, location]
    for arg in args:
        kind = type(arg)
        if kind is Recorded and arg.tape is tape:
            node.append(arg.place)
        elif kind is float or kind is int:
            written = literals.get(id(arg))
            node.append(tape.add(written) if written else tape.number(arg))
        elif isinstance(arg, Symbolic) and kind is not Recorded:
            return arg.record(operation, options, args)
        else:
            node.append(None if arg is None else _place_of(tape, arg))
    place = tape.add(tuple(node))
    count = _result_counts.get(operation)
    if count is None:
        result = tape.type_of(place)
        count = _result_counts[operation] = len(result) if type(result) is list else 0
    if count:
        return tuple(Recorded(tape, tape.add((ITEM, i, location, place))) for i in range(count))
    return Recorded(tape, place)


def first_symbolic(given: Any) -> Symbolic | None:
    """The first array without values in nested lists and tuples."""
    if isinstance(given, list | tuple):
        found = map(first_symbolic, given)
        return next((x for x in found if x is not None), None)
    return given if isinstance(given, Symbolic) else None


def _place_of(tape: Tape, given: Any) -> int:
    if isinstance(given, Recorded):
        if given.tape is not tape:
            raise given.tape.left()
        return given.place
    if isinstance(given, Symbolic):
        raise given.needs_whole()
    if first_symbolic(given) is not None:
        return stack(tape, given, 0).place
    position = getattr(given, "reserved", {}).get(tape) if isinstance(given, list | tuple) else None
    if position is None:
        return tape.capture(given)
    try:
        array = np.asarray(given)
    except ValueError:  # it is ragged; `adopt` says so, but is too slow for every call
        array = tape.adopt(given)
    earlier = tape.operands[position]
    if earlier is not None and constant(earlier) != constant(array):  # the list has been changed
        return tape.capture(array)
    tape.operands[position] = array
    return tape.add((OPERAND, position, ""))


def as_recorded(tape: Tape, given: Any) -> Recorded:
    """What `np.asarray` makes of it."""
    if type(given) is Recorded and given.tape is tape:
        return given
    is_number = isinstance(given, int | float) and not isinstance(given, np.generic)
    return Recorded(tape, _place_of(tape, np.asarray(given)[()] if is_number else given))


def concatenate(tape: Tape, arrays: Sequence[Any], axis: int) -> Recorded:
    places = [as_recorded(tape, array).place for array in arrays]
    tape.reshapes = True
    return Recorded(tape, tape.add((JOIN, axis, current_site().location, *places)))


def stack(tape: Tape, arrays: Sequence[Any], axis: int) -> Recorded:
    layers = [as_recorded(tape, array).part(indexes.along(axis, None)) for array in arrays]
    return concatenate(tape, layers, axis)


def assign(target: Recorded, index: indexes.Index, value: Any) -> None:
    """`target[index] = value`."""
    old = target.part(index)
    if not isinstance(value, int | float):
        value = as_recorded(target.tape, value)
        while value.ndim > old.ndim and value.shape[0] == 1:  # NumPy drops such axes
            value = value.part((0,))
    new = record(target.tape, FILL, (None,), (old, value))
    target.overwrite(_put(target, index, new))


def _put(target: Recorded, index: indexes.Index, new: Recorded) -> Recorded:
    """`target` with `new`, of just the right type and shape, in place of `target[index]`."""
    shape = target.shape
    with naming(f"assignment{current_site().location}"):
        index = indexes.expanded(index, len(shape))
        indexes.indexed_shape(shape, index)
    # Give it the target's axes, and then widen it to the target's lengths one axis at a time.
    aligned = tuple(0 if x is None else None if type(x) is int else indexes.ALL for x in index)
    new = new.part(aligned)
    items = [x for x in index if x is not None]
    slices = [(x, x + 1 or None, 1) if type(x) is int else x for x in items]
    for axis, item in enumerate(slices):
        if item != indexes.ALL:
            rest = target.part((*[indexes.ALL] * (axis + 1), *slices[axis + 1 :]))
            new = _spliced(rest, axis_from_end(axis, len(shape)), item, new)
    return new


def _spliced(target: Recorded, axis: int, item: indexes.Slice, new: Recorded) -> Recorded:
    """`target` with `new` in place of a slice along one axis."""

    length = target.shape[axis]

    def kept(start: int, stop: int | None) -> list[Recorded]:
        is_empty = start == (length if stop is None else stop)
        return [] if is_empty else [target.part(indexes.along(axis, (start, stop, 1)))]

    first, count = indexes.bounds(item, length)
    step = item[2]
    if step < 0 < count:
        first, new = first + (count - 1) * step, new.part(indexes.along(axis, (None, None, -1)))
    if abs(step) == 1 or count < 2:
        return concatenate(target.tape, [*kept(0, first), new, *kept(first + count, None)], axis)
    if count > MAX_UNROLLED // 4:
        raise target.tape.refusal(
            f"a slice with a step can be assigned to only if it has at most {MAX_UNROLLED // 4}"
            " elements; stack the parts along a new axis instead"
        )
    parts: list[Recorded] = []
    start = 0
    for i in range(count):
        stop = first + i * abs(step)
        parts += *kept(start, stop), new.part(indexes.along(axis, (i, i + 1, 1)))
        start = stop + 1
    return concatenate(target.tape, [*parts, *kept(start, None)], axis)
