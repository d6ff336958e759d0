"""Run the elementwise subset of TOSA graphs, fused, on either back end."""

from fastops.tosa._graph import load

__all__ = ["load"]
