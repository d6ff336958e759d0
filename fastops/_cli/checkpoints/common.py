"""The parameters and the output that the commands for checkpoints share."""

from collections.abc import Callable
from pathlib import Path

import click

from fastops.checkpoints._report import Report

keep_option = click.option(
    "--keep", multiple=True, metavar="GLOB", help="Leave matching tensors alone. May be repeated."
)


def checkpoint_command(function: Callable[..., None]) -> click.Command:
    """A command that reads SOURCE and writes TARGET."""
    command = click.command()(function)
    command.params += [
        click.Argument(["source"], type=click.Path(exists=True, path_type=Path)),
        click.Argument(["target"], type=click.Path(path_type=Path)),
        click.Option(["--force"], is_flag=True, help="Replace TARGET if it exists."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print the report as JSON."),
    ]
    return command


def show(report: Report, as_json: bool) -> None:
    for warning in report.warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(report.to_json() if as_json else report)
