"""Keeps the memory of a calibration near what it really uses."""

import ctypes
import platform
import tempfile
from pathlib import Path

import numpy as np
import torch

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"


def release_freed() -> None:
    """Give freed tensors back to the system.

    glibc keeps those of up to 32 MiB in its heap, which then grows from block to block.
    """
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def on_disk(x: torch.Tensor, folder: Path) -> torch.Tensor:
    """A copy of a tensor on the CPU in an unnamed file. Only the pages in use then take memory."""
    if x.device.type != "cpu":
        return x
    values = x.numpy()
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(values.data)
        file.flush()
        return torch.from_numpy(np.memmap(file, values.dtype, "r+", shape=values.shape))
