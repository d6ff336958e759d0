"""`fastops compare`."""

from pathlib import Path
from typing import Any

import click

from fastops import checkpoints
from fastops._cli.checkpoints.common import SOURCE, json_option, show


@click.command()
@click.argument("a", type=SOURCE)
@click.argument("b", type=SOURCE)
@click.option("--run", is_flag=True, help="Run both models too, and compare their predictions.")
@click.option(
    "--text",
    type=click.Path(path_type=Path),
    help="The text for --run, in UTF-8. By default A writes one.",
)
@json_option
def compare(as_json: bool, **arguments: Any) -> None:
    """Measure how far each weight of B lies from that of A.

    Each is a model folder, a .safetensors, .gguf or .npy file, or hf://OWNER/NAME. Quantized
    layers are decoded, and a folder may be compared with its GGUF file.
    """
    show(checkpoints.compare(**arguments, progress=True), as_json)
