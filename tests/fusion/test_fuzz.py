"""A slice of the differential fuzzer. `python -m tests.fusion.fuzz` runs as much as you like."""

import pytest

from tests.fusion import interpreter
from tests.fusion.fuzz import difference


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, backend):
    assert difference(seed, backend) is None


@pytest.mark.parametrize("first", range(100, 500, 100))
def test_random_programs_on_the_recorder_alone(first, monkeypatch):
    interpreter.install(monkeypatch)
    assert [x for x in map(difference, range(first, first + 100)) if x] == []
