"""Takes a sample through a model one block at a time.

The model's own forward pass supplies each block's arguments, such as its mask and its positions:
the earlier blocks are replaced by the latest one's outputs, and the pass stops at the block. So
nothing here depends on the architecture.
"""

from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fastops._errors import FastopsValueError
from fastops.checkpoints._calibration.model import OUTER, Model, replacing_forward

_Call = tuple[tuple[Any, ...], dict[str, Any]]


class Stop(BaseException):
    """Ends a forward pass early. No model's `except Exception` catches it."""


def _copied(values: Any) -> Any:
    """Clone every tensor in `values`, because some modules write to their inputs."""
    return tree_map_only(torch.Tensor, torch.clone, values)


class Stream:
    """Batches of tokens, each at the input of the current block. After the last comes the head."""

    def __init__(self, model: Model, batches: Sequence[torch.Tensor]) -> None:
        self._model, self.batches, self.block = model, batches, 0
        self.outputs: list[Any] = [None] * len(batches)  # the previous block's, for each batch
        self._calls: dict[int, _Call] = {}
        # A few models pass a dictionary from block to block, such as of shared keys and values.
        self._shared: list[dict[str, Any]] = [{} for _ in batches]
        model.load(OUTER)

    def _from_the_start(self, batch: int) -> Any:
        """Run the model's forward pass, skipping the blocks that are done.

        It records the current block's arguments and raises `Stop`. If all blocks are done, it
        returns the logits.
        """

        def skip(block: int, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
            if block < self.block:
                return self.outputs[batch]
            for name, value in kwargs.items():
                if isinstance(value, MutableMapping) and not value:
                    kwargs[name] = self._shared[batch].setdefault(name, value)
            self._calls[batch] = args, kwargs
            raise Stop

        with replacing_forward(self._model.blocks, skip):
            tokens = self.batches[batch].to(self._model.device)
            return self._model.network(input_ids=tokens, use_cache=False).logits

    def call(self, batch: int) -> _Call:
        """The arguments of the current block."""
        if batch not in self._calls:
            with suppress(Stop):
                self._from_the_start(batch)
                raise ValueError(f"its block {self.block} takes no part in reading text")
        return self._calls[batch]

    def run(self, batch: int) -> Any:
        """The current block's outputs, or the logits after the last block."""
        if self.block == len(self._model.blocks):
            return self._from_the_start(batch)
        args, kwargs = self.call(batch)
        self._model.load(self.block)
        return self._model.blocks[self.block](*_copied(args[:1]), *args[1:], **kwargs)

    def advance(self, run: Callable[[int], Any] | None = None) -> None:
        """Run the current block on every batch, and go on to the next. `run` wraps `self.run`."""
        for batch in range(len(self.batches)):
            self.outputs[batch] = (run or self.run)(batch)
            del self._calls[batch]
        self.block += 1

    def run_to_the_head(self, tick: Callable[[], Any] = lambda: None) -> None:
        while (block := self.block) < len(self._model.blocks):
            self.advance()
            self._model.unload(block)
            tick()


def check_runs(model: Model) -> None:
    """Refuse a model that fails, that looks ahead, or that a stream would compute wrongly."""
    tokens = torch.randint(model.vocabulary, (2, 8), generator=torch.Generator().manual_seed(0))
    tokens[1, :4] = tokens[0, :4]
    with model.explaining("run"):
        with model.whole() as network:
            expected = network(input_ids=tokens.to(model.device), use_cache=False).logits
        stream = Stream(model, [tokens])
        stream.run_to_the_head()
        found = stream.run(0)

    def differ(a: torch.Tensor, b: torch.Tensor) -> bool:
        return not (a.softmax(-1) - b.softmax(-1)).norm() <= 1e-3 * a.softmax(-1).norm()

    if not expected.softmax(-1).isfinite().all():
        raise FastopsValueError(f"{model.path} computes NaN or inf; are its weights damaged?")
    if differ(expected[0, :4], expected[1, :4]):
        raise FastopsValueError(f"{model.path} looks ahead, so it is not a decoder-only model")
    if differ(expected, found):
        raise FastopsValueError(
            f"{model.path} cannot be run one block at a time: its blocks pass on more than their"
            " outputs"
        )
