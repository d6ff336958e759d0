"""Transcendental functions of float32 and float64 lanes.

They use only exactly rounded primitives, so every target gives the same bits, and the float32 ones
use no float64. The coefficients come from tools/fit_polynomials.py.
"""

from fastops._ir.transcendental.exponential import exp, sigmoid, silu, tanh
from fastops._ir.transcendental.gaussian import erf, gelu
from fastops._ir.transcendental.logarithm import log
from fastops._ir.transcendental.powers import power, rsqrt
from fastops._ir.transcendental.trigonometric import cos, sin

__all__ = ["cos", "erf", "exp", "gelu", "log", "power", "rsqrt", "sigmoid", "silu", "sin", "tanh"]
