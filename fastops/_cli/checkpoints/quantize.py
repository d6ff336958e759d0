"""`fastops quantize`."""

from pathlib import Path
from typing import Any

import click

from fastops import checkpoints
from fastops._cli.checkpoints.common import checkpoint_command, keep_option, show
from fastops.checkpoints._recipes import compressed_tensors, llama_cpp
from fastops.checkpoints._report import LOADERS

_SCHEME = click.Choice([*compressed_tensors.SCHEMES, *llama_cpp.SCHEMES], case_sensitive=False)


def _overrides(context: click.Context, option: click.Parameter, pairs: list[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for pair in pairs:
        pattern, _, scheme = pair.rpartition("=")
        if not pattern:
            raise click.BadParameter(f"{pair!r} is not GLOB=SCHEME")
        overrides.pop(pattern, None)  # the order decides between globs
        overrides[pattern] = _SCHEME.convert(scheme, option, context)
    return overrides


@checkpoint_command
@click.option(
    "--scheme",
    type=_SCHEME,
    metavar="NAME",
    help=f"For a folder or a .safetensors file: {', '.join(compressed_tensors.SCHEMES)}."
    f" For a .gguf file: {', '.join(llama_cpp.SCHEMES)}.",
)
@click.option(
    "--size",
    metavar="SIZE",
    help="In place of --scheme: choose a format for each tensor so that the weights fit in this"
    " size, such as 4.5GB or 800MiB.",
)
@keep_option
@click.option(
    "--set",
    "overrides",
    multiple=True,
    callback=_overrides,
    metavar="GLOB=SCHEME",
    help="Give matching tensors another scheme. May be repeated; the last match counts.",
)
@click.option(
    "--importance",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="llama.cpp's imatrix file, or a .safetensors file with a vector for each weight.",
)
@click.option(
    "--calibrate",
    is_flag=True,
    help="Run the model on a sample, and round for the least error in its outputs.",
)
@click.option(
    "--text",
    type=click.Path(path_type=Path),
    help="The text for --calibrate, in UTF-8. By default the model writes its own.",
)
@click.option("--tokens", type=int, metavar="N", help="The size of the sample.  [default: 16384]")
@click.option("--seed", type=int, metavar="N", help="Decides the sample.  [default: 0]")
@click.option(
    "--group-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Weights under one scale of int4. By default the largest of 128, 64 and 32 that fits.",
)
@click.option(
    "--dynamic-activations",
    is_flag=True,
    help="For fp8, fp8_block and int8: have the loader quantize each layer's inputs too.",
)
@click.option(
    "--for",
    "loader",
    type=click.Choice(list(LOADERS), case_sensitive=False),
    help="Write for this loader alone. By default, what any loader would misread is refused.",
)
@click.option("--dry-run", is_flag=True, help="Show the choices and the loaders; write nothing.")
def quantize(as_json: bool, **arguments: Any) -> None:
    """Quantize a model folder, a .safetensors file, a .gguf file or hf://OWNER/NAME.

    TARGET is of the same kind as SOURCE, or a .gguf file for a folder. It appears only once it is
    whole.
    """
    if (arguments["scheme"] is None) == (arguments["size"] is None):
        raise click.UsageError("Give either --scheme or --size.")
    show(checkpoints.quantize(**arguments, progress=True), as_json)
