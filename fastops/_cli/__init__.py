"""The `fastops` command. Its parts import OpenCL only when they run, so that help is quick."""

import io
import sys
from typing import Any

import click

from fastops import FastopsError, __version__
from fastops._cli.check import check
from fastops._cli.checkpoints.compare import compare
from fastops._cli.checkpoints.convert import convert
from fastops._cli.checkpoints.dequantize import dequantize
from fastops._cli.checkpoints.inspect import inspect
from fastops._cli.checkpoints.quantize import quantize
from fastops._cli.devices import devices
from fastops._cli.run import run
from fastops._cli.tune import tune
from fastops._text import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # The terminal's encoding may lack some letters of a name.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly when a reader such as `head` has had enough
            raise
        except (FastopsError, OSError) as error:
            raise click.ClickException(printable(" ".join(str(error).splitlines()))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fastops")
def main() -> None:
    """Casts, quantization and fused operators at memory speed."""


for _command in (check, compare, convert, dequantize, devices, inspect, quantize, run, tune):
    main.add_command(_command)
