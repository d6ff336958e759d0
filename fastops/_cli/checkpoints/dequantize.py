"""`fastops dequantize`."""

from typing import Any

import click

from fastops import checkpoints
from fastops._cli.checkpoints.common import checkpoint_command, show
from fastops.checkpoints._containers.tensor import WIDE_FLOATS


@checkpoint_command
@click.option("--to", type=click.Choice(WIDE_FLOATS), default="bfloat16", show_default=True)
def dequantize(as_json: bool, **arguments: Any) -> None:
    """Turn a quantized model folder or file back into floats.

    It reads compressed-tensors, FP8, ModelOpt, gpt-oss, GPTQ, AWQ, bitsandbytes and GGUF. SOURCE
    may be hf://OWNER/NAME. TARGET is of the same kind, though a folder and a .gguf file convert
    into each other. It appears only once it is whole.
    """
    show(checkpoints.dequantize(**arguments, progress=True), as_json)
