"""`load`, and the graph that it returns."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.operands import Spec
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._settings import Backend

_LISTED = 24  # how many inputs a message shows


class Graph:
    """A checked TOSA graph. Its kernels are compiled at the first run."""

    def __init__(self, data: bytes) -> None:
        # Imported here, so that `import fastops` is quick and needs no flatbuffers.
        from fastops.tosa._execution import Execution
        from fastops.tosa._lowering import SUPPORTED, lower
        from fastops.tosa._reader import read

        graph = lower(read(data, SUPPORTED))
        self._data = data
        self._inputs = {x.name: Spec(x.shape, x.format.dtype) for x in graph.inputs}
        self._outputs = {x.name: Spec(x.shape, x.format.dtype) for x, _ in graph.outputs}
        self._execution = Execution(graph)

    @property
    def inputs(self) -> dict[str, Spec]:
        """The shape and dtype of each input, in the file's order."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, Spec]:
        """The shape and dtype of each output, in the file's order."""
        return dict(self._outputs)

    def __repr__(self) -> str:
        return f"<TOSA graph {_listed(self._inputs)} -> {_listed(self._outputs)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self._data,)

    def run(self, feeds: Mapping[str, Any], *, backend: Backend | None = None) -> dict[str, Any]:
        """Compute the outputs, as new arrays in C order, from an array for each input.

        If any input is on a device, the work and the outputs stay there.
        """
        # This is a quick path for the usual call: a dict of NumPy arrays that match exactly.
        if type(feeds) is dict and len(feeds) == len(self._inputs):
            arrays: list[Any] = []
            for name, spec in self._inputs.items():
                x = feeds.get(name)
                if type(x) is not np.ndarray or x.shape != spec.shape or x.dtype != spec.dtype:
                    break
                arrays.append(x)
            else:
                return self._execution.run(arrays, backend)
        with naming("tosa"):
            arrays = self._adopted(feeds)
            if any(map(operands.is_lazy, arrays)):
                return self._deferred(arrays, backend)
            if resident := list(filter(operands.on_device, arrays)):
                return self._execution.run_beside(resident[0], arrays, backend)
            return self._execution.run(arrays, backend)

    def _adopted(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            raise FastopsTypeError(
                f"feeds must be a dict of arrays, not a {type(feeds).__name__}; the graph takes"
                f" {_listed(self._inputs)}"
            )
        check_names(feeds, self._inputs)
        return [_adopted(name, feeds[name], spec) for name, spec in self._inputs.items()]

    def _deferred(self, arrays: list[Any], backend: Backend | None) -> dict[str, Any]:
        """Run the graph as one dask task. Its shapes are fixed, so it cannot run chunk by chunk."""
        import dask
        import dask.array

        feeds = dict(zip(self._inputs, arrays, strict=True))
        outputs = dask.delayed(self.run)(feeds, backend=backend)
        return {
            name: dask.array.from_delayed(outputs[name], spec.shape, spec.dtype)
            for name, spec in self._outputs.items()
        }


def _described(spec: Spec) -> str:
    return f"{spec.dtype}{list(spec.shape)}"


def _listed(specs: Mapping[str, Spec]) -> str:
    items = [f"{name!r}: {_described(spec)}" for name, spec in specs.items()]
    rest = [f"and {len(items) - _LISTED} more"] if items[_LISTED:] else []
    return "{" + ", ".join(items[:_LISTED] + rest) + "}"


def check_names(given: Mapping[str, Any], inputs: Mapping[str, Spec]) -> None:
    problems = [f"the input {name!r} is missing" for name in inputs if name not in given]
    problems += [f"there is no input {name!r}" for name in given if name not in inputs]
    if problems:
        raise FastopsValueError(f"{'; '.join(problems)}; the graph takes {_listed(inputs)}")


def _adopted(name: str, given: Any, spec: Spec) -> Any:
    try:
        array = operands.adopt_values(given)
    except (FastopsTypeError, FastopsValueError) as error:
        raise type(error)(f"the input {name!r}: {error}") from None
    if type(array) in (int, float):
        array = np.asarray(array)
    if array is None or isinstance(array, Spec):
        found = "is None" if array is None else "is a Spec, which has no values"
    elif array.dtype.type is not spec.dtype.type and array.dtype.name != spec.dtype.name:
        found = f"has dtype {array.dtype}"
    elif array.shape != spec.shape:
        raise FastopsValueError(
            f"the input {name!r} has shape {list(array.shape)}, but must be {_described(spec)}"
        )
    else:
        return array
    raise FastopsTypeError(f"the input {name!r} {found}, but must be {_described(spec)}")


def load(path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Graph:
    """Read and check a `.tosa` flatbuffer of version 1.0 or 1.1.

    The graph has `inputs` and `outputs`, from name to `Spec`, and `run(feeds, *, backend=None)`.
    A damaged file, or one with operators that are not elementwise, raises a `ValueError`.
    """
    with naming("tosa.load"):
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            return Graph(bytes(path_or_bytes))
        if not isinstance(path_or_bytes, str | os.PathLike):
            raise FastopsTypeError(
                f"a {type(path_or_bytes).__name__} is no graph; pass a path or the file's bytes"
            )
        try:
            return Graph(_contents(Path(path_or_bytes)))
        except FastopsValueError as error:
            raise FastopsValueError(f"{path_or_bytes}: {error}") from None


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(8)
        # Some other file, however large, is refused without being read.
        return head + file.read() if head[4:] == b"TOSA" else head
