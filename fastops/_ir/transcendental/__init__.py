"""Transcendental functions of float32 and float64 lanes."""

from fastops._ir.values import Value, sqrt


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)
