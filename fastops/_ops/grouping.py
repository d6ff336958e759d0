"""Which elements share a scale, and which types can be quantized to."""

from typing import Any, NamedTuple

from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import Format
from fastops._ir.loop import Shape
from fastops._settings import whole_number


class Grouping(NamedTuple):
    """One scale in all, one for each index of `axis`, or one for each block.

    `blocks` has a block's length along `axis` and, for a tile, along the axis after it.
    """

    axis: int | None
    blocks: Shape = ()

    def lengths(self, ndim: int) -> Shape:
        """A block's length along every axis."""
        before = self.axis or 0
        return (1,) * before + self.blocks + (1,) * (ndim - before - len(self.blocks))

    def reduced_axes(self, ndim: int) -> dict[int, int | None]:
        """The axes that a group runs along, each with its length there, or None for all of it."""
        if self.blocks:
            return dict(enumerate(self.blocks, self.axis or 0))
        return dict.fromkeys(axis for axis in range(ndim) if axis != self.axis)

    def shape(self, of: Shape) -> Shape:
        """The shape of the scales for an array's shape."""
        if self.axis is None:
            return ()
        if not self.blocks:
            return (of[self.axis],)
        return tuple(-(-n // block) for n, block in zip(of, self.lengths(len(of)), strict=True))

    def broadcasts(self, shape: Shape, of: Shape) -> bool:
        """Whether `shape` is what a reduction with `keepdims` gives for an array of shape `of`."""
        if self.blocks or len(shape) != len(of):
            return False
        if self.axis is None and not any(n == 1 for n in shape):
            return False
        kept = (self.axis in (None, axis) for axis in range(len(of)))
        return all(
            n == 1 or (keeps and n == m) for n, m, keeps in zip(shape, of, kept, strict=True)
        )

    def __str__(self) -> str:
        if len(self.blocks) > 1:
            return f"with block_size={self.blocks}"
        blocks = f" and block_size={self.blocks[0]}" if self.blocks else ""
        return "with no axis" if self.axis is None else f"with axis={self.axis}{blocks}"


class _Shown(str):
    __repr__ = str.__str__


def whole_or_none(option: Any) -> Any:
    """An integer option in a form that is safe in a cache key. Floats and bools become text, since
    1.0 and True would otherwise equal 1.
    """
    if isinstance(option, tuple | list):
        return tuple(map(whole_or_none, option))
    return _Shown(option) if isinstance(option, float | bool) else option


def grouping_of(axis: Any, block: Any, ndim: int) -> Grouping:
    if isinstance(block, tuple):
        return _tiles(axis, block, ndim)
    blocks: Shape = ()
    if block is not None:
        blocks = (whole_number("block_size", block, 1),)
        axis = -1 if axis is None else axis
    if axis is None:
        return Grouping(None)
    if ndim == 0:
        raise FastopsValueError("a 0-d array has no axis; leave out axis and block_size")
    return Grouping(whole_number("axis", axis, -ndim, ndim - 1) % ndim, blocks)


def _tiles(axis: Any, tile: tuple[Any, ...], ndim: int) -> Grouping:
    if len(tile) != 2:
        raise FastopsValueError(f"block_size must be an integer or a pair of them, not {tile}")
    if axis is not None:
        raise FastopsValueError(f"block_size={tile} tiles the last two axes; leave out axis")
    if ndim < 2:
        raise FastopsValueError(
            f"block_size={tile} tiles the last two axes, but the array has {ndim}; pass one integer"
        )
    return Grouping(ndim - 2, tuple(whole_number("block_size", length, 1) for length in tile))


def check_quantized(format: Format) -> Format:
    if not (format.signed and format.bits <= 16 if format.is_float else 2 <= format.bits <= 32):
        raise FastopsTypeError(
            f"{format} is not a quantized type; use an integer of 2 to 32 bits, or a signed float"
            " of 16 bits or fewer"
        )
    return format
