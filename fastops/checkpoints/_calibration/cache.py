"""While a model generates text, only the running block's keys and values stay in memory.

Those of all blocks can outweigh the model: SmolLM2-1.7B has 6.4 GB of them for 16,384 tokens.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
import transformers

from fastops.checkpoints._calibration.model import Model

# The attributes of a layer of a cache. Each has the axes sequences, heads, positions and features.
_PARTS = ("keys", "values")


def _on_disk(values: torch.Tensor, file: IO[bytes]) -> torch.Tensor:
    """Append the positions of `values` that `file` lacks, and map all of them."""
    by_position = values.permute(2, 0, 1, 3)
    written = file.seek(0, os.SEEK_END) // (by_position[0].numel() * values.element_size())
    new = by_position[written:].cpu().contiguous().numpy()
    file.write(new.tobytes())
    file.flush()
    mapped = np.memmap(file, new.dtype, "c", shape=tuple(by_position.shape))
    return torch.from_numpy(mapped).permute(1, 2, 0, 3)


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
        for part in _PARTS:
            if (block, part) in self._files:
                setattr(layers[block], part, getattr(layers[block], part).to(self._model.device))
        result = forward(*args, **kwargs)
        if block >= len(layers) or self._model.has_room():
            return result
        for part in _PARTS:
            values = getattr(layers[block], part, None)
            if values is None or values.ndim != 4 or not values.numel():
                continue
            # A sliding window that has begun to drop positions is small, and stays in memory.
            if values.shape[2] == layers[block].get_seq_length():
                setattr(layers[block], part, _on_disk(values, self._file(block, part)))
        return result
