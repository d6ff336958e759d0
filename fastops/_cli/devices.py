"""`fastops devices`, and the option by which other commands choose one."""

import click

import fastops
from fastops import _settings
from fastops._backends import inventory
from fastops._errors import BackendError

device_option = click.option(
    "--device", metavar="INDEX|NAME", help="An index from `fastops devices`, or part of a name."
)


def chosen_device(text: str | None) -> inventory.DeviceInfo:
    """The device that the option names, or else the default one."""
    if text is None:
        return inventory.describe(_settings.current().device)
    return inventory.describe(int(text) if text.isdecimal() else text)


@click.command()
def devices() -> None:
    """List the OpenCL devices."""
    try:
        default = chosen_device(None)
    except BackendError as error:
        default = None
        click.echo(f"No default device, so work runs on the CPU: {error}")
    for index, device in enumerate(map(inventory.describe, fastops.devices())):
        mark = " (default)" if device == default else ""
        click.echo(f"{index}: {device.name}{mark}")
        for label, fact in device.facts.items():
            click.echo(f"   {label:<7} {fact}")
