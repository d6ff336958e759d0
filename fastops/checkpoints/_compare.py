"""`compare`, which measures how far the weights of two checkpoints are apart."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

import fastops
from fastops._errors import FastopsValueError, naming
from fastops._text import printable
from fastops.checkpoints._calibration.entry import run_both
from fastops.checkpoints._calibration.options import comparison_options
from fastops.checkpoints._calibration.results import Divergence
from fastops.checkpoints._containers.checkpoint import (
    PathLike,
    prefix_of,
    read_checkpoint,
    read_with_components,
)
from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._report import some
from fastops.checkpoints._steps import progress_bar, spans
from fastops.checkpoints._table import shape_as_text, table
from fastops.checkpoints._transforms import in_common_terms
from fastops.checkpoints._transforms.floats import as_floats


@dataclass
class TensorDifference:
    """How far one weight of B lies from that of A. The errors are over finite pairs of values."""

    name: str
    shape: tuple[int, ...]
    type_a: str  # a dtype, or the layout of a quantized layer
    type_b: str
    error: float | None  # RMS error over A's RMS value; None if that is undefined
    max_error: float | None  # the largest absolute difference
    different: int  # values that are not equal; NaN equals NaN
    not_finite: int  # the unequal values at which A or B is NaN or inf


def _percent(error: float | None) -> str:
    if error is None:
        return "-"
    return f"{error:.2%}" if error >= 5e-5 or not error else f"{100 * error:.0e}%"


@dataclass
class Comparison:
    """What `compare` found. `print` shows it as a table; see also `to_json`."""

    a: str
    b: str
    error: float | None = None  # over the values of all the tensors that both have
    tensors: list[TensorDifference] = field(default_factory=list)
    only_in_a: list[str] = field(default_factory=list)
    only_in_b: list[str] = field(default_factory=list)
    other_shape: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    run: Divergence | None = None  # of B's predictions from A's, if the models were run

    @property
    def equal(self) -> bool:
        """Whether A and B have the same tensors with the same values, in whatever types."""
        unpaired = self.only_in_a or self.only_in_b or self.other_shape
        return not (unpaired or any(tensor.different for tensor in self.tensors))

    def to_json(self) -> str:
        """Every field, and `equal`."""
        return json.dumps({"equal": self.equal} | asdict(self), indent=1)

    def __str__(self) -> str:
        differing = [tensor for tensor in self.tensors if tensor.different]
        rows = [
            [
                *(t.name, shape_as_text(t.shape), t.type_a, t.type_b, _percent(t.error)),
                "-" if t.max_error is None else f"{t.max_error:.3g}",
            ]
            for t in differing
        ]
        heading = ["tensor", "shape", "A", "B", "RMS error", "max error"]
        lines = [*table("<<<<>>", heading, *rows), ""] if rows else []
        equal = len(self.tensors) - len(differing)
        lines.append(f"A is {self.a}, and B is {self.b}")
        lines.append(f"Tensors: {equal:,} equal, {len(differing):,} different")
        lists = {
            "Only in A": self.only_in_a,
            "Only in B": self.only_in_b,
            "Of another shape": self.other_shape,
            "NaN or inf in one alone": [t.name for t in differing if t.not_finite],
        }
        lines += [f"{label}: {some(names)}" for label, names in lists.items() if names]
        if differing:
            lines.append(f"RMS error, relative: {_percent(self.error)}")
        if self.run:
            lines.append(f"Predictions: {self.run}")
        return "\n".join(map(printable, lines))


class _Sums(NamedTuple):
    """Totals over pairs of values. `signal` sums A's squares, and `noise` the squared errors."""

    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0
    different: int = 0
    not_finite: int = 0

    @property
    def error(self) -> float | None:
        if not self.noise:
            return 0.0
        ratio = self.noise / self.signal if self.signal else math.inf
        return math.sqrt(ratio) if math.isfinite(ratio) else None


def _total(parts: Iterable[_Sums]) -> _Sums:
    signal, noise, largest, different, not_finite = zip(_Sums(), *parts, strict=True)
    return _Sums(sum(signal), sum(noise), max(largest), sum(different), sum(not_finite))


@fastops.fuse(strict=True)
def _sums(a: Any, b: Any) -> tuple[Any, ...]:
    a, b = fastops.cast(a, np.float64), fastops.cast(b, np.float64)
    finite = fastops.isfinite(a) & fastops.isfinite(b)
    different = (a != b) & ~(fastops.isnan(a) & fastops.isnan(b))
    error = fastops.where(finite, a - b, 0)
    signal = fastops.where(finite, a * a, 0)
    counts = (fastops.sum(x, dtype=np.int32) for x in (different, different & ~finite))
    return fastops.sum(signal), fastops.sum(error * error), fastops.max(abs(error)), *counts


def _as_real(x: Array, complex_pair: bool) -> Array:
    return x.astype(np.complex128).view(np.float64) if complex_pair else x


def _measure(a: Tensor, b: Tensor, first: int, last: int) -> _Sums:
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)
    x, y = (_as_real(tensor.read(first, last), is_complex) for tensor in (a, b))
    sums = _Sums(*(total.item() for total in _sums(x, y, backend="cpu")))
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":  # float64 does not hold every int64
        return sums._replace(different=int(np.count_nonzero(x != y)))
    return sums


def _tensors_of(a: PathLike, b: PathLike, warnings: list[str]) -> list[dict[str, Tensor]]:
    """The float weights of each side, under the names that both have where that is possible."""
    sides = [read_with_components(source) for source in (a, b)]
    warnings += [warning for side in sides for warning in side[0].warnings]
    floats = [[as_floats(c, np.dtype(np.float32)) for c in side] for side in sides]
    floats[0][0], floats[1][0] = in_common_terms(floats[0][0], floats[1][0])
    tensors = [
        {prefix_of(c, side[0]) + name: t for c in side for name, t in c.tensors.items()}
        for side in floats
    ]
    if all(len(side) == 1 for side in tensors) and tensors[0].keys() != tensors[1].keys():
        (name,), (other,) = tensors
        if any(side[0].container.suffix == ".npy" for side in sides):  # its array has no name
            tensors[1] = {name: tensors[1][other]}
    return tensors


def compare(
    a: PathLike,
    b: PathLike,
    *,
    run: bool = False,
    text: PathLike | None = None,
    progress: bool = False,
) -> Comparison:
    """Measure how far each weight of `b` lies from the same weight of `a`.

    a, b: each a model folder, a .safetensors, .gguf or .npy file, or "hf://OWNER/NAME". Quantized
        layers are decoded, as by `dequantize`. A folder of a known family of models may be
        compared with a .gguf file, and the tensors then have GGUF's names.
    run: also run both models, and measure how far the predictions of `b` are from those of `a`.
        It needs the `calibrate` extra.
    text: a file in UTF-8 to run them on. By default `a` writes a text.
    progress: show a bar on standard error, if that is a terminal.
    """
    options = comparison_options(run, text)
    result = Comparison(os.fspath(a), os.fspath(b))
    left, right = _tensors_of(a, b, result.warnings)
    result.only_in_a = [name for name in left if name not in right]
    result.only_in_b = [name for name in right if name not in left]
    if left and len(result.only_in_a) == len(left):
        raise FastopsValueError(
            f"{result.a} and {result.b} have no tensor in common; the first has"
            f" {some(result.only_in_a)}, and the second {some(result.only_in_b) or 'none'}"
        )
    if options:
        result.run = run_both(read_checkpoint(a), read_checkpoint(b), options, progress)
    measured = []
    with progress_bar(sum(t.size for name, t in left.items() if name in right), progress) as bar:
        for name in filter(right.__contains__, left):
            x, y = left[name], right[name]
            if (x.unpacked_shape, x.packing) != (y.unpacked_shape, y.packing):
                result.other_shape.append(name)
                continue
            with naming(name):
                sums = _total(_measure(x, y, *span) for span in spans(x))
            bar.update(x.size)
            error, largest = sums.error, sums.largest if math.isfinite(sums.largest) else None
            if x.packing:  # only its bytes were compared, as nothing says how they are scaled
                error = largest = None if sums.different else 0.0
            else:
                measured.append(sums)
            types = x.stored_as or x.type, y.stored_as or y.type
            counts = sums.different, sums.not_finite
            result.tensors.append(
                TensorDifference(name, x.unpacked_shape, *types, error, largest, *counts)
            )
    result.error = _total(measured).error
    return result
