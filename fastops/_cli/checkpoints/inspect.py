"""`fastops inspect`."""

import click

from fastops import checkpoints
from fastops._cli.checkpoints.common import SOURCE, json_option, show
from fastops.checkpoints._containers.checkpoint import PathLike


@click.command()
@click.argument("source", type=SOURCE)
@json_option
def inspect(source: PathLike, as_json: bool) -> None:
    """List the weights of a model folder or file.

    It shows each one's shape, type or layout, size and bits a weight. SOURCE is a folder, a
    .safetensors, .gguf or .npy file, or hf://OWNER/NAME.
    """
    show(checkpoints.inspect(source), as_json)
