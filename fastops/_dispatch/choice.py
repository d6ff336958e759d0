"""Chooses the back end of a call."""

from fastops._backends import registry
from fastops._backends.interface import Backend
from fastops._dispatch import operands
from fastops._dispatch.request import Request
from fastops._errors import BackendError, FastopsTypeError


def is_automatic(request: Request) -> bool:
    """Whether the call is left to "auto", which starts it on the CPU."""
    return request.backend_name == "auto" and not request.device_arrays


def choose(request: Request) -> tuple[Backend, str]:
    """The back end, and the reason for it."""
    name, asked, settings = request.backend_name, request.backend, request.settings
    if resident := request.device_arrays:
        if asked == registry.HOST:
            raise BackendError(f'backend="{asked}" cannot read a device array; use to_host first')
        if not all(map(operands.on_device, request.targets)):
            raise FastopsTypeError(
                "with an operand on a device, out must be on it too, as must an array to update"
            )
        return operands.backend_of(resident, settings), "an operand is on this device"
    if is_automatic(request):
        return registry.host(settings), "host arrays too small to repay the trip to a device"
    reason = f"backend={name!r} was {'asked for' if asked else 'configured'}"
    return registry.named(name, settings), reason
