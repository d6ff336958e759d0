"""Refuses arrays that mean more than their numbers: those with units, nulls or a mask.

Libraries are recognised by the attributes that they share, so none is imported or listed.
"""

import sys
from typing import Any

import numpy as np

from fastops._errors import FastopsTypeError
from fastops._interop.storage import refusal

_NO_UNIT = ("", "dimensionless", "1")
_PLAIN_ITEMS = frozenset([bool, int, float, np.ndarray, *np.sctypeDict.values()])


def kind_of(given: Any) -> str:
    """The library and class of an object, for messages."""
    return f"{type(given).__module__.split('.')[0]} {type(given).__name__}"


def _own(given: Any, name: str) -> Any:
    """A declared attribute, or None. pandas and xarray also fake ones for columns and metadata."""
    declared = hasattr(type(given), name) or name in getattr(given, "__dict__", ())
    return getattr(given, name, None) if declared else None


def _unit(given: Any) -> str | None:
    for name in ("unit", "units"):
        unit = _own(given, name)
        if unit is not None and not callable(unit) and str(unit) not in _NO_UNIT:
            return str(unit)
    return None


def _has_mask(given: Any) -> bool:
    mask = _own(given, "mask")
    return not (mask is None or callable(mask))  # pandas has a method of that name


def _has_nulls(given: Any) -> bool:
    count = _own(given, "null_count")  # Arrow and Polars
    if count is not None:
        return bool(np.any(np.asarray(count() if callable(count) else count)))
    # This finds pandas' nullable types. In its other types a missing value is NaN, which is kept.
    missing = getattr(_own(given, "dtype"), "na_value", np.nan)
    return not isinstance(missing, float) and hasattr(given, "isna") and bool(given.isna().any())


def _parts(given: Any) -> list[Any]:
    """The arrays that a container holds."""
    if isinstance(given, list | tuple):
        return [] if _PLAIN_ITEMS.issuperset(map(type, given)) else list(given)
    library = type(given).__module__.partition(".")[0]
    if library == "pyarrow":
        return list(_own(given, "columns") or ())
    if _own(given, "dims") is not None:  # xarray, around any library's array
        return [_own(given, "data")]
    if _own(given, "iloc") is not None and given.ndim == 2:
        dtypes = enumerate(given.dtypes)
        return [given.iloc[:, i] for i, dtype in dtypes if not isinstance(dtype, np.dtype)]
    if _own(given, "iloc") is not None and not isinstance(given.dtype, np.dtype):
        return [given.array]
    return []


def check_meaning(given: Any) -> None:
    """Raise if converting `given` to a plain array would lose part of its meaning."""
    if type(given) in _PLAIN_ITEMS:
        return
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor and isinstance(given, tensor):
        # A subclass that takes over PyTorch's operators need not keep its values in its storage.
        if type(given).__torch_dispatch__ is not tensor.__torch_dispatch__:
            raise refusal(given)
    elif _has_mask(given):
        raise FastopsTypeError(
            f"a masked array ({kind_of(given)}) would lose its mask; pass its .filled(value)"
        )
    elif unit := _unit(given):
        raise FastopsTypeError(
            f"this {kind_of(given)} would lose its unit, {unit}; convert it to the unit that you"
            " mean, and pass its plain values"
        )
    elif _has_nulls(given):
        raise FastopsTypeError(
            f"this {kind_of(given)} has nulls, which would turn into numbers; fill or drop them"
            " first"
        )
    else:
        for part in _parts(given):
            check_meaning(part)
