"""The example, run as a user runs it."""

from tests.support import run_python


def test_rolling_anomaly():
    lazy, gaps, difference = run_python("examples/rolling_anomaly.py").splitlines()
    assert lazy == "still lazy: int16[3650, 24, 48] in 8 chunks"
    assert gaps == "same gaps: True"
    assert float(difference.split()[-2]) < 0.0006  # half a step of the packing, and float32's error
