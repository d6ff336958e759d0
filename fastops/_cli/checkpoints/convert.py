"""`fastops convert`."""

from typing import Any, get_args

import click

from fastops import checkpoints
from fastops._cli.checkpoints.common import checkpoint_command, keep_option, show
from fastops._lowering.rounding import Mode
from fastops.checkpoints._containers.tensor import FLOATS


@checkpoint_command
@click.option(
    "--to",
    required=True,
    type=click.Choice(FLOATS),
    metavar="TYPE",
    help="The float type to cast to, such as bfloat16, float16 or float8_e4m3fn.",
)
@click.option(
    "--saturate/--no-saturate",
    default=True,
    show_default=True,
    help="Clamp what is out of range, or let it become inf or NaN.",
)
@click.option(
    "--rounding", type=click.Choice(get_args(Mode)), default="nearest_even", show_default=True
)
@click.option("--seed", type=int, help="Makes stochastic rounding reproducible.")
@keep_option
def convert(as_json: bool, **arguments: Any) -> None:
    """Cast the float tensors of a model folder or file.

    A file is .safetensors, .gguf or .npy, and SOURCE may be hf://OWNER/NAME. A folder and a .gguf
    file convert into each other. Quantized layers, other tensors and the metadata are copied.
    TARGET appears only once it is whole.
    """
    show(checkpoints.convert(**arguments, progress=True), as_json)
