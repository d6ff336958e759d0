"""`open`, which maps a checkpoint's tensors into memory."""

from collections.abc import Mapping
from errno import EMFILE
from types import MappingProxyType

import numpy as np

from fastops._errors import FastopsOSError
from fastops.checkpoints._containers.checkpoint import PathLike, read_checkpoint
from fastops.checkpoints._containers.tensor import Array, Tensor


def _mapped(tensor: Tensor) -> Array:
    """The bytes of the file that holds `tensor`."""
    try:
        with tensor.path.open("rb") as file:
            tensor.check_unchanged(file)
            return np.memmap(file, mode="r")
    except OSError as error:
        advice = "; each shard stays open, so raise `ulimit -n`" if error.errno == EMFILE else ""
        raise FastopsOSError(f"{tensor.path} cannot be mapped: {error.strerror}{advice}") from error


def open(path: PathLike) -> Mapping[str, Array]:
    """A read-only mapping from the names of a checkpoint's tensors to memory-mapped arrays.

    `path` is a model folder, sharded or not, a .safetensors, .gguf or .npy file, or
    "hf://OWNER/NAME". The arrays are read-only, and are as the file stores them: nothing is
    dequantized. A tensor in one of GGUF's block formats is uint8 of shape `(..., bytes of a row)`,
    as `BlockQuantized` takes it. A file stays open for as long as one of its arrays is alive.
    """
    tensors = read_checkpoint(path).tensors.values()
    files = {shard: _mapped(t) for shard, t in {t.path: t for t in tensors}.items()}
    return MappingProxyType({t.name: t.within(files[t.path]) for t in tensors})
