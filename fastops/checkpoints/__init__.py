"""Quantize, dequantize, convert, inspect and compare model folders and files of tensors."""

from fastops.checkpoints._compare import compare
from fastops.checkpoints._convert import convert
from fastops.checkpoints._dequantize import dequantize
from fastops.checkpoints._inspect import inspect
from fastops.checkpoints._open import open
from fastops.checkpoints._quantize import quantize

__all__ = ["compare", "convert", "dequantize", "inspect", "open", "quantize"]
