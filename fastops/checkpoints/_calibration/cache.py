"""While a model generates text, only the running block's keys and values stay in memory.

Those of all blocks can outweigh the model: SmolLM2-1.7B has 6.4 GB of them for 16,384 tokens.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
import transformers
from torch.overrides import TorchFunctionMode

from fastops.checkpoints._calibration.model import Model
from fastops.checkpoints._calibration.products import Identity, identity

# The attributes of a layer of a cache. Each has the axes sequences, heads, positions and features.
_PARTS = ("keys", "values")


def _appended(new: torch.Tensor, file: IO[bytes]) -> torch.Tensor:
    """Append the positions of `new` to `file`, and map all that it holds."""
    by_position = new.permute(2, 0, 1, 3).cpu().contiguous().numpy()
    file.seek(0, os.SEEK_END)
    file.write(by_position.tobytes())
    file.flush()
    mapped = np.memmap(file, by_position.dtype, "c").reshape(-1, *by_position.shape[1:])
    return torch.from_numpy(mapped).permute(1, 2, 0, 3)


def _on_disk(values: torch.Tensor, file: IO[bytes]) -> torch.Tensor:
    """Append the positions that `file` lacks, and map it anew, which frees the pages in memory."""
    written = file.seek(0, os.SEEK_END) // (values[:, :, 0].numel() * values.element_size())
    return _appended(values[:, :, written:], file)


def _is_whole(values: torch.Tensor, layer: Any) -> bool:
    """Whether `values` holds every position that the cache's `layer` has seen.

    A sliding window that has begun to drop positions does not. It is small, and stays in memory.
    """
    return bool(values.shape[2] == layer.get_seq_length())


class _Appending(TorchFunctionMode):
    """Joins new positions to mapped ones in their file, where `torch.cat` would copy them all."""

    def __init__(self, files: Mapping[Identity, IO[bytes]]) -> None:
        super().__init__()
        self._files = dict(files)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.cat and kwargs == {"dim": -2} and len(args[0]) == 2:
            old, new = args[0]
            if new.dtype == old.dtype and (file := self._files.pop(identity(old), None)):
                return _appended(new, file)
        return func(*args, **(kwargs or {}))


class CacheOnDisk(ExitStack):
    """Keeps a model's keys and values in temporary files, which last until the context exits.

    `run_block` takes the place of each block's `forward`.
    """

    def __init__(self, model: Model, scratch: Path | None) -> None:
        super().__init__()
        self._model, self._scratch = model, scratch
        self._files: dict[tuple[int, str], IO[bytes]] = {}

    def _file(self, block: int, part: str) -> IO[bytes]:
        if (block, part) not in self._files:
            file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            self._files[block, part] = self.enter_context(file)
        return self._files[block, part]

    def run_block(
        self, block: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        caches = [x for x in (*args, *kwargs.values()) if isinstance(x, transformers.Cache)]
        layers = getattr(caches[0], "layers", ()) if caches else ()
        mapped = {}
        for part in _PARTS:
            if file := self._files.get((block, part)):
                values = getattr(layers[block], part).to(self._model.device)
                setattr(layers[block], part, values)
                if values.is_cpu and _is_whole(values, layers[block]):
                    mapped[identity(values)] = file
        with _Appending(mapped):
            result = forward(*args, **kwargs)
        if block >= len(layers) or self._model.has_room():
            return result
        for part in _PARTS:
            values = getattr(layers[block], part, None)
            if values is None or values.ndim != 4 or not values.numel():
                continue
            if _is_whole(values, layers[block]):
                setattr(layers[block], part, _on_disk(values, self._file(block, part)))
        return result
