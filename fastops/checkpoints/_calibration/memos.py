"""Remembers what a block's modules have computed, so that no product is computed twice.

A block runs once for each of its stages. The outputs of its attention, for one, do not change
while the layers after it are rounded.
"""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from fastops.checkpoints._calibration.matmul import linear
from fastops.checkpoints._calibration.model import replacing_forward
from fastops.checkpoints._calibration.products import Seen, unwatched
from fastops.checkpoints._calibration.store import Store


class _Shelf:
    """Copies of nested tensors. Those on the CPU wait in a file, and those on a GPU stay there."""

    def __init__(self, file: IO[bytes]) -> None:
        self._store = Store(file)
        self.entries: dict[Hashable, tuple[list[Any], Any]] = {}

    def put(self, key: Hashable, values: Any) -> None:
        leaves, structure = tree_flatten(values)
        arrays = {}
        for position, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.dtype == torch.float32:
                arrays[str(position)], leaves[position] = leaf.numpy(), None
            elif isinstance(leaf, torch.Tensor):
                leaves[position] = leaf.clone(memory_format=torch.contiguous_format)
        self._store.put(key, arrays)
        self.entries[key] = leaves, structure

    def get(self, key: Hashable) -> Any:
        """Return a new copy of what `key` holds, because some modules write to their inputs."""
        kept, structure = self.entries[key]
        leaves = [x.clone() if isinstance(x, torch.Tensor) else x for x in kept]
        for position, array in (self._store.get(key) or {}).items():
            leaves[int(position)] = torch.from_numpy(array)
        return tree_unflatten(leaves, structure)

    def clear(self) -> None:
        self._store.clear()
        self.entries.clear()


class Memo:
    """The outputs of the current block's modules in one stream, for each batch."""

    def __init__(self, file: IO[bytes]) -> None:
        """`file` is empty, and is overwritten for each block."""
        self._shelf = _Shelf(file)

    @contextmanager
    def running(
        self, batch: int, recall: Collection[nn.Module], remember: Collection[nn.Module] = ()
    ) -> Iterator[None]:
        """Within this context, the modules in `recall` give their remembered outputs if they have
        any. Where they or the modules in `remember` do run, their outputs are remembered.
        """
        modules = [*recall, *remember]

        def once(position: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            key = batch, modules[position]
            if position < len(recall) and key in self._shelf.entries:
                return self._shelf.get(key)
            result = forward(*args, **kwargs)
            # A watcher would take the copy for a use of the outputs, and then overlook their sum
            # with the residual.
            with unwatched():
                self._shelf.put(key, result)
            return result

        with replacing_forward(modules, once):
            yield

    def put_off(self, batch: int, module: nn.Module, product: Seen | None) -> None:
        """Keep the inputs of `module`'s last product, which was left out until it is rounded.

        `product` is None if it was not seen. A module that did not return that product's very
        outputs cannot be completed, and will have to run again.
        """
        if (key := (batch, module)) not in self._shelf.entries:
            return
        first = tree_leaves(self._shelf.get(key))[0]
        if product and torch.is_tensor(first) and first.flatten().equal(product.outputs.flatten()):
            self._shelf.put((*key, "inputs"), product.inputs)
        else:
            del self._shelf.entries[key]

    def complete(self, batch: int, module: nn.Module, weight: torch.Tensor) -> None:
        """Add the product that was put off to `module`'s outputs, now that it has its `weight`."""
        if (key := (batch, module)) in self._shelf.entries:
            result, inputs = self._shelf.get(key), self._shelf.get((*key, "inputs"))
            tree_leaves(result)[0].view(len(inputs), -1).add_(linear(inputs, weight))
            self._shelf.put(key, result)
            del self._shelf.entries[*key, "inputs"]

    def clear(self) -> None:
        self._shelf.clear()
