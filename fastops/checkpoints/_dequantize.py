"""`dequantize`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import format_of
from fastops.checkpoints._containers.checkpoint import PathLike, read_checkpoint
from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Array, Tensor
from fastops.checkpoints._description import Description
from fastops.checkpoints._layouts.layout import Layer, Rows
from fastops.checkpoints._layouts.recognition import find_layers
from fastops.checkpoints._report import Report, TensorReport
from fastops.checkpoints._steps import Piece, Step, Tally, copy_step
from fastops.checkpoints._target import Target
from fastops.checkpoints._writer import write


def _step(layer: Layer, dtype: np.dtype[Any]) -> Step:
    def task(rows: Rows, read: Callable[[], Array]) -> Piece:
        return Piece({layer.name: (rows.elements[0], read())}, Tally(math.prod(rows.shape)))

    report = TensorReport(layer.name, layer.shape, layer.layout.name, dtype.name)
    # GGUF may quantize a vector, which is then a matrix of one row.
    matrices = layer._replace(shape=(1, *layer.shape)) if len(layer.shape) == 1 else layer
    tasks = (partial(task, *reader) for reader in matrices.readers(dtype))
    return Step(
        report, layer.tensors["codes"].path, [Tensor(layer.name, layer.shape, dtype)], tasks
    )


def dequantize(
    source: PathLike,
    target: PathLike,
    to: Any = "bfloat16",
    *,
    force: bool = False,
    progress: bool = False,
) -> Report:
    """Turn the quantized layers of a checkpoint back into floats, and return the report.

    It reads all that `quantize` writes, compressed-tensors, DeepSeek's, ComfyUI's and diffusers'
    FP8, ModelOpt's FP8 and NVFP4, gpt-oss, GPTQ, AWQ, bitsandbytes' NF4, and GGUF. Other tensors
    are copied in the types that they have.

    source: a model folder, a .safetensors file or a .gguf file. It is never written.
    target: of the same kind. It appears whole or not at all.
    to: bfloat16, float16, float32 or float64.
    force: replace the target if it exists. A folder is replaced only if it is a checkpoint.
    progress: show a bar on standard error, if that is a terminal.
    """
    format = format_of(to)
    if format.name not in WIDE_FLOATS:
        raise FastopsTypeError(f"to must be one of {', '.join(WIDE_FLOATS)}, not {format.name}")
    checkpoint = read_checkpoint(source)
    place = Target(checkpoint, target, force)
    place.check_same_kind()
    layers, replaced = find_layers(checkpoint)
    if not layers:
        raise FastopsValueError(
            f"{checkpoint.path} has no layer with codes and scales; convert changes float types"
        )
    by_codes = {layer.tensors["codes"].name: layer for layer in layers}
    steps = [
        _step(by_codes[name], format.dtype) if name in by_codes else copy_step(tensor)
        for name, tensor in checkpoint.tensors.items()
        if name in by_codes or name not in replaced
    ]
    place.leave_quantization_files()
    description = Description(checkpoint)
    description.drop_quantization()
    description.tensors_changed()
    description.set_float_type(format.name)
    report = Report(f"dequantized to {format.name}", str(checkpoint.path), str(place.path))
    return write(place, steps, description, report, progress)
