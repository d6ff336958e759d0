"""`dequantize`, which turns the quantized layers of a checkpoint back into floats."""

import os
from typing import Any

from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import Format, format_of
from fastops.checkpoints._containers.checkpoint import Checkpoint, PathLike, read_with_components
from fastops.checkpoints._containers.tensor import WIDE_FLOATS
from fastops.checkpoints._description import Description
from fastops.checkpoints._report import Report
from fastops.checkpoints._steps import copy_step
from fastops.checkpoints._target import Target
from fastops.checkpoints._transforms import for_target
from fastops.checkpoints._transforms.floats import as_floats, cast_all
from fastops.checkpoints._writer import Component, write_components


def _component(floats: Checkpoint, format: Format, changed: bool) -> Component:
    description = Description(floats)
    if changed:
        description.drop_quantization()
        description.tensors_changed()
        description.set_float_type(format.name)
        description.use_standard_file_names()
    return Component(list(map(copy_step, floats.tensors.values())), description)


def dequantize(
    source: PathLike,
    target: PathLike,
    to: Any = "bfloat16",
    *,
    force: bool = False,
    progress: bool = False,
) -> Report:
    """Turn the quantized layers of a checkpoint back into floats, and return the report.

    It reads all that `quantize` writes, compressed-tensors, DeepSeek's FP8 and FP4, ComfyUI's and
    diffusers' FP8, ModelOpt's FP8 and NVFP4, gpt-oss, GPTQ, AWQ, bitsandbytes, and GGUF. Other
    tensors are copied in the types that they have. A setting or a tensor of the quantizer's that
    fastops does not know is refused.

    source: a model folder, a .safetensors file, a .gguf file or "hf://OWNER/NAME". It is never
        written. Quantized models in a folder's subfolders are dequantized too.
    target: of the same kind, though a folder and a .gguf file of a known family of models convert
        into each other. It appears whole or not at all.
    to: bfloat16, float16, float32 or float64.
    force: replace the target if it exists. A folder is replaced only if it is a checkpoint.
    progress: show a bar on standard error, if that is a terminal.
    """
    format = format_of(to)
    if format.name not in WIDE_FLOATS:
        raise FastopsTypeError(f"to must be one of {', '.join(WIDE_FLOATS)}, not {format.name}")
    root, *inner = read_with_components(source)
    place = Target(root, target, force, components=inner)
    if root.is_folder == place.is_folder:
        place.check_same_kind()
    to_folder = place.is_folder and not root.is_folder
    floats = [as_floats(checkpoint, format.dtype) for checkpoint in place.sources]
    if floats == place.sources and not to_folder:
        raise FastopsValueError(
            f"{root.path} has no layer with codes and scales; convert changes float types"
        )
    floats[0] = for_target(floats[0], place)
    if to_folder:  # GGUF holds vectors in float32, whatever the model's type is
        cast_all(floats[0], format.dtype)
    place.leave_quantization_files()
    components = [_component(view, format, view not in place.sources) for view in floats]
    report = Report(f"dequantized to {format.name}", os.fspath(source), str(place.path))
    return write_components(place, components, report, progress)
