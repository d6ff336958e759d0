"""Puts the fakes in place of a GPU, if there is none."""

import sys
from functools import cache, partial

from fastops._backends.cuda import driver, ptx, sessions
from fastops._backends.opencl import programs
from fastops._backends.opencl import sessions as opencl_sessions
from fastops._interop.cuda import jax
from tests.cuda import fake_cupy
from tests.cuda.fake_driver import FakeDriver
from tests.cuda.libraries import Torch, has_gpu

TORCH_STREAM = 1 << 33


@cache
def _fake():
    session = opencl_sessions.of_device(None)
    build = partial(programs.build_program, session.context, session.device, extract=lambda x: x)
    return FakeDriver(session.queue, build), session.device


def install(patch):
    """Every PyTorch tensor and JAX array then counts as being on a GPU. Returns the driver."""
    if has_gpu():
        return None
    torch, (fake, device) = Torch().module, _fake()
    patch.setattr(driver, "library", lambda: fake)
    patch.setattr(sessions, "_opencl_device", lambda ordinal: device)
    patch.setattr(ptx, "_binary", lambda device, source: source.encode())
    patch.setitem(sys.modules, "cupy", fake_cupy)
    patch.setattr(Torch, "device", "cpu")
    patch.setattr(torch.Tensor, "is_cuda", True)
    patch.setattr(torch.Tensor, "get_device", lambda tensor: 0)
    patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: TORCH_STREAM, raising=False)
    patch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    allocators = torch._C._dynamo.guards
    patch.setattr(allocators, "_empty_strided_cuda", allocators._empty_strided_cpu)
    patch.setattr(jax, "_place", _jax_place)
    fake.thread.contexts[:] = [fake.context_of(0)]
    return fake


_jax_place = cache(jax._Place)
