"""Refuses pandas and xarray operands whose labels disagree with pairing elements by position."""

import sys
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

from fastops._errors import FastopsValueError


class LabelledAxis(NamedTuple):
    name: Any  # xarray's dimension, or None
    length: int
    labels: Any  # a pandas Index, or None

    def agrees(self, other: "LabelledAxis") -> bool:
        named = self.name is not None and other.name is not None
        labelled = self.labels is not None and other.labels is not None
        return (
            (not named or self.name == other.name)
            and self.length == other.length
            and (not labelled or self.labels.equals(other.labels))
        )


def axes_of(given: Any) -> list[LabelledAxis]:
    """The labelled axes of an operand. Empty for any plain array."""
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if pandas and isinstance(given, pandas.Series | pandas.DataFrame):
        return [LabelledAxis(None, len(labels), labels) for labels in given.axes]
    if xarray and isinstance(given, xarray.DataArray | xarray.Variable):
        indexes = getattr(given, "indexes", {})
        return [
            LabelledAxis(name, length, indexes.get(name)) for name, length in given.sizes.items()
        ]
    return []


def check_labels(operands: Iterable[Any], vector_axis: int = -1) -> None:
    """Raise if the labels of two operands disagree on an axis that they share.

    Axes are paired from the last, but a 1-D operand runs along `vector_axis`, as a scale does.
    """
    if "pandas" not in sys.modules:  # xarray imports it too
        return
    for first, second in combinations(filter(None, map(axes_of, operands)), 2):
        short, long = sorted([first, second], key=len)
        if len(short) == 1 and -len(long) <= vector_axis < len(long):
            long = [long[vector_axis]]
        for a, b in zip(reversed(long), reversed(short), strict=False):
            if not a.agrees(b):
                raise FastopsValueError(_disagreement(a, b))


def _disagreement(a: LabelledAxis, b: LabelledAxis) -> str:
    if a.name is not None and b.name is not None and a.name != b.name:
        return (
            f"elements are paired by position, which would pair the dimensions {a.name!r} and"
            f" {b.name!r}; use xarray.broadcast first, or call through xarray.apply_ufunc"
        )
    return (
        "elements are paired by position, but the labels of two operands differ; align them"
        " first, with a.align(b) in pandas or xarray.align(a, b)"
    )
