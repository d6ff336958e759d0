"""The parameters and the output that the commands for checkpoints share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import click

from fastops._text import printable
from fastops.checkpoints._containers import hub


class _Source(click.Path):
    """A file or folder that exists, or an address on the hub."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if isinstance(value, str) and value.startswith(hub.PREFIX):
            return value
        return super().convert(value, param, ctx)


class _Result(Protocol):
    warnings: list[str]

    def to_json(self) -> str: ...


SOURCE = _Source(exists=True, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
keep_option = click.option(
    "--keep", multiple=True, metavar="GLOB", help="Leave matching tensors alone. May be repeated."
)


def checkpoint_command(function: Callable[..., None]) -> click.Command:
    """A command that reads SOURCE and writes TARGET."""
    command = click.command()(function)
    command.params += [
        click.Argument(["source"], type=SOURCE),
        click.Argument(["target"], type=click.Path(path_type=Path)),
        click.Option(["--force"], is_flag=True, help="Replace TARGET if it exists."),
    ]
    return json_option(command)


def show(report: _Result, as_json: bool) -> None:
    for warning in report.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    lines = (report.to_json() if as_json else str(report)).split("\n")
    click.echo("\n".join(map(printable, lines)))
