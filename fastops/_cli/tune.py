"""`fastops tune`: run common calls with tuning on, which stores what it finds."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np
from tqdm import tqdm

import fastops
from fastops._backends import inventory
from fastops._cli.devices import chosen_device, device_option
from fastops._settings import Tuning

# Read plus written: one size in each of the tuner's classes, which are 8 times apart.
_MEGABYTES = (3, 24, 192, 1536)


class _Call(NamedTuple):
    label: str
    function: Callable[..., Any]
    operands: tuple[str, ...]
    result: str

    def run(self, megabytes: int) -> None:
        length = (megabytes << 20) // sum(
            np.dtype(t).itemsize for t in (*self.operands, self.result)
        )
        length -= length % 1024
        self.function(*(fastops.to_device(np.zeros(length, dtype)) for dtype in self.operands))


def _cast(source: str, target: str, saturate: bool = False) -> _Call:
    function = partial(fastops.cast, dtype=target, saturate=saturate)
    return _Call(f"{source} to {target}", function, (source,), target)


def _binary(name: str, dtype: str) -> _Call:
    return _Call(f"{dtype} {name}", getattr(fastops, name), (dtype, dtype), dtype)


_CALLS = [
    *(_cast("float32", target) for target in ("float16", "bfloat16")),
    *(_cast("float32", target, True) for target in ("float8_e4m3fn", "int8", "uint8")),
    *(_cast(source, "float8_e4m3fn", True) for source in ("float16", "bfloat16")),
    *(_cast(source, "float32") for source in ("float16", "bfloat16", "float8_e4m3fn", "uint8")),
    *(_binary("add", dtype) for dtype in ("float32", "float16", "bfloat16")),
    _binary("multiply", "float32"),
]


@click.command()
@device_option
@click.option(
    "--mode",
    type=click.Choice(["rapid", "normal", "exhaustive"]),
    default="normal",
    show_default=True,
    help="How long to search for each kernel.",
)
@click.option(
    "--max-size",
    type=click.IntRange(min=_MEGABYTES[0]),
    default=_MEGABYTES[-1],
    show_default=True,
    metavar="MIB",
    help="Leave out calls that read and write more than this.",
)
def tune(device: str | None, mode: Tuning, max_size: int) -> None:
    """Tune common casts and operators for a device.

    Later processes use the results. What is tuned already is not tuned again.
    """
    chosen, path = chosen_device(device), inventory.tuning_path()
    # The library ignores a folder that it cannot write to, but that would waste this whole run.
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()

    limit = min(max_size << 20, chosen.largest_array)
    jobs = [(call, size) for call in _CALLS for size in _MEGABYTES if (size << 20) <= limit]
    click.echo(f"Tuning {chosen.name}")
    with (
        fastops.config(device=chosen.handle, tuning=mode),
        fastops.profile() as profile,
        tqdm(jobs, unit="kernel", leave=False, disable=None) as progress,
    ):
        for call, size in progress:
            progress.set_postfix_str(f"{call.label}, {size} MiB")
            call.run(size)
    tuned = sum(event.kind == "tune" for event in profile.events)
    click.echo(f"Kernels: {tuned} tuned, {len(jobs) - tuned} left as they were")
    click.echo(f"Tuning file: {path}")
