"""Run the elementwise subset of TOSA graphs, fused, on either back end."""

from fastops.tosa._graph import load

load.__module__ = __name__  # A pickled graph names this function.

__all__ = ["load"]
