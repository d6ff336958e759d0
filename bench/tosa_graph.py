"""Writes a five-operator TOSA graph, and times Arm's reference model on it.

Arm's tools live in an environment of their own, in which this file runs as a script. So at the top
it imports only what both environments have.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PYTHON = Path(__file__).parent.parent / ".venv-tosa" / "bin" / "python"
_CHANNELS = 256

Array = np.ndarray[Any, Any]


class Reference(NamedTuple):
    graph: bytes  # y = CAST(CLAMP(CAST(x) * gain + bias)), from float16 through float32 to int8
    x: Array
    y: Array  # as the reference model computes it
    seconds: list[float]  # of each warm run of the model, timed inside its process


def reference(size: int, runs: int = 5) -> Reference:
    """Write the graph with Arm's serializer, and time the reference model on it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.npz")
        subprocess.run([PYTHON, "-I", __file__, path, str(size), str(runs)], check=True)
        with np.load(path) as saved:
            graph, seconds = saved["graph"].tobytes(), saved["seconds"].tolist()
            return Reference(graph, saved["x"], saved["y"], seconds)


def _times(function: Callable[[], Any], runs: int) -> list[float]:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return seconds


def _serialized(shape: tuple[int, int], random: np.random.Generator) -> bytes:
    from tosa_tools import tosa_serializer as ts

    serializer = ts.TosaSerializer()
    block = serializer.currRegion.currBasicBlock
    block.addTensor("x", shape, ts.DType.FP16)
    block.addInput("x")
    for name in ("gain", "bias"):
        row = random.uniform(10, 40, (1, shape[1])).astype(np.float32)
        serializer.addConst(row.shape, ts.DType.FP32, row, name)
    serializer.addConst([1], ts.DType.INT8, np.zeros(1, np.int8), "shift")
    bounds = [list(np.float32(bound).tobytes()) for bound in (-100, 100)]
    for kind, operands, result, attributes in [
        ("Cast", ["x"], "wide", []),
        ("Mul", ["wide", "gain", "shift"], "scaled", []),
        ("Add", ["scaled", "bias"], "moved", []),
        ("Clamp", ["moved"], "limited", [*bounds, ts.NanPropagationMode.PROPAGATE]),
        ("Cast", ["limited"], "y", []),
    ]:
        block.addTensor(result, shape, ts.DType.INT8 if result == "y" else ts.DType.FP32)
        attribute = ts.TosaSerializerAttribute()
        getattr(attribute, f"{kind}Attribute")(*attributes)
        block.addOperator(getattr(ts.Op, kind.upper()), operands, [result], attribute)
    block.addOutput("y")
    return bytes(serializer.serialize())


def _measure_model(path: str, size: int, runs: int) -> None:
    from tosa_tools import tosa_reference_model as model

    random, channels = np.random.default_rng(0), min(size, _CHANNELS)
    x = random.normal(size=(size // channels, channels)).astype(np.float16)
    graph = _serialized(x.shape, random)
    (y,), status = model.run(graph, [x])
    if status != model.GraphStatus.TOSA_VALID:
        raise RuntimeError(f"the reference model reports {status}")
    seconds = _times(lambda: model.run(graph, [x]), runs)
    y = y.view(np.int8).reshape(x.shape)
    np.savez(path, graph=np.frombuffer(graph, np.uint8), x=x, y=y, seconds=seconds)


if __name__ == "__main__":
    _measure_model(sys.argv[1], *map(int, sys.argv[2:]))
