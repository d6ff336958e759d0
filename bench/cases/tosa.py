"""A TOSA graph against Arm's reference model."""

from functools import partial

from bench import limits, tosa_graph
from bench.data import checked
from bench.model import Case, Contender, UnavailableError, Work, speed
from fastops import tosa


def _five_operators(size: int) -> Work:
    if not tosa_graph.PYTHON.exists():
        raise UnavailableError("Arm's tools are not installed in .venv-tosa")
    data, x, y, seconds = tosa_graph.reference(size)
    run = partial(tosa.load(data).run, {"x": x}, backend="cpu")
    subject = {"fastops": partial(Contender, run, lambda outputs: checked(outputs["y"]))}
    traffic = x.nbytes + y.nbytes
    return Work(
        subject | limits.on_host(traffic), traffic, checked(y), timed_apart={"reference": seconds}
    )


CASES = [Case("tosa", "five-operators", 20, _five_operators, (speed(100, "reference"),))]
