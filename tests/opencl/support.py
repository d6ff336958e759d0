"""Devices with other limits than this machine's."""

import copy
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

import fastops
from fastops import to_device
from fastops._backends.opencl import sessions


@contextmanager
def altered(**fields):
    """Makes the default device a new queue on it, which fastops believes to have these fields."""
    queue = cl.CommandQueue(
        to_device(0).context, properties=cl.command_queue_properties.PROFILING_ENABLE
    )
    session = sessions.of_device(queue)
    session.device = copy.copy(session.device)
    assert fields.keys() <= vars(session.device).keys()
    vars(session.device).update(fields)
    with fastops.config(device=queue):
        yield session.device


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)
