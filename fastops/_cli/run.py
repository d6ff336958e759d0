"""`fastops run`: a TOSA graph, from .npy files to .npy files."""

import hashlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

import click
import numpy as np

from fastops._dispatch.operands import Spec
from fastops._formats.scalars import format_of
from fastops._npy import map_npy
from fastops._settings import Backend
from fastops._staging import staged
from fastops.tosa._graph import check_names, load

_MAX_STEM = 200


def _files(pairs: tuple[str, ...], inputs: dict[str, Spec]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for pair in pairs:
        # Names and paths may both contain "=".
        known = [name for name in inputs if pair.startswith(f"{name}=")]
        name = max(known, key=len, default=pair.partition("=")[0])
        if not pair[len(name) + 1 :]:
            raise click.BadParameter(f"{pair!r} is not NAME=FILE.npy", param_hint="--input")
        if name in files:
            raise click.BadParameter(f"{name!r} is given twice", param_hint="--input")
        files[name] = Path(pair[len(name) + 1 :])
    return files


def _read(path: Path, spec: Spec) -> Any:
    array = map_npy(path)
    # A .npy file cannot name bfloat16 or fp8, so it holds their bits.
    size = spec.dtype.itemsize
    if not format_of(spec.dtype).in_numpy and array.dtype in (f"V{size}", f"u{size}"):
        return array.view(spec.dtype)
    return array


def _file_names(names: list[str]) -> list[str]:
    """A safe file name for each output. They differ even where the file system ignores case."""
    stems: list[str] = []
    taken: set[str] = set()
    for name in names:
        stem = quote(name, safe="")
        if stem.startswith("."):
            stem = f"%2E{stem[1:]}"
        if not stem or len(stem) > _MAX_STEM or stem.lower() in taken:
            stem = f"{stem[:_MAX_STEM]}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        taken.add(stem.lower())
        stems.append(stem)
    return [f"{stem}.npy" for stem in stems]


@click.command()
@click.argument("graph", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--input", "pairs", multiple=True, metavar="NAME=FILE.npy", help="One for each graph input."
)
@click.option(
    "--output-dir",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write NAME.npy for each output. It is made if need be.",
)
@click.option("--backend", type=click.Choice(get_args(Backend)), help="Where to compute.")
@click.option("--force", is_flag=True, help="Overwrite output files that exist.")
def run(
    graph: Path, pairs: tuple[str, ...], output_dir: Path, backend: Backend | None, force: bool
) -> None:
    """Run a TOSA graph of elementwise operators on .npy files."""
    loaded = load(graph)
    inputs = loaded.inputs
    files = _files(pairs, inputs)
    check_names(files, inputs)
    feeds = {name: _read(path, inputs[name]) for name, path in files.items()}
    try:
        outputs = loaded.run(feeds, backend=backend)
    except MemoryError as error:
        raise click.ClickException(f"the graph's tensors do not fit in memory: {error}") from None
    paths = [output_dir / name for name in _file_names(list(outputs))]
    output_dir.mkdir(parents=True, exist_ok=True)
    # No file takes its name until all are written.
    with ExitStack() as stack:
        for path, array in zip(paths, outputs.values(), strict=True):
            named = format_of(array.dtype).in_numpy
            bits = array if named else array.view(f"V{array.itemsize}")
            with stack.enter_context(staged(path, force)).open("wb") as file:
                np.save(file, bits, allow_pickle=False)
    for path, (name, array) in zip(paths, outputs.items(), strict=True):
        click.echo(f"{name!r}: {array.dtype}{list(array.shape)} -> {path}")
