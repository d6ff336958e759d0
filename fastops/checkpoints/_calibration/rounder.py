"""Calibrated rounding of a whole model.

Two streams take the sample through the blocks: one through the original weights, and one through
the rounded ones. Each layer is rounded for the inputs that it will really get, toward the outputs
that the original model has.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from fastops._settings import config, current
from fastops.checkpoints._calibration import layers
from fastops.checkpoints._calibration.divergence import divergence
from fastops.checkpoints._calibration.layers import Layer
from fastops.checkpoints._calibration.matrices import Finder, Matrix
from fastops.checkpoints._calibration.memory import on_disk, release_freed
from fastops.checkpoints._calibration.memos import Memo
from fastops.checkpoints._calibration.model import OUTER, Model, size_of
from fastops.checkpoints._calibration.options import SampleOptions
from fastops.checkpoints._calibration.products import by_identity
from fastops.checkpoints._calibration.results import Calibration, Divergence
from fastops.checkpoints._calibration.sample import batches_of, progress_bar
from fastops.checkpoints._calibration.stages import DenseStage, Stage, stages_of
from fastops.checkpoints._calibration.statistics import Statistics
from fastops.checkpoints._calibration.store import Store
from fastops.checkpoints._calibration.streams import Stream
from fastops.checkpoints._containers.tensor import Array
from fastops.checkpoints._layouts.layout import Arrays, Rows
from fastops.checkpoints._recipes.recipe import Choice
from fastops.checkpoints._rounding import Nearest

NOT_FOUND = "not found in the running model"
_RECYCLED_BYTES = 128 << 20  # A block's results come in many sizes, which would fill a larger pool.
_HELD_OUT = 16  # one sequence in this many is held out of the fit, to evaluate the rounding
# A head that is also the embedding must stay close to its own values too.
_TIED_DAMPING = 0.2
_TIED_TOKENS = 4096  # enough for the moments of a tied head, which cost a pass of their own
# NumPy's threads spin for tens of milliseconds after a product, and PyTorch's then wait for cores.
# That takes longer than rounding a matrix of this many weights on one thread.
_SMALL_MATRIX = 1 << 21

Modules = Sequence[nn.Module]


class _Part:
    """The matrices of a block, or of what is outside the blocks, with a rounded copy of each."""

    def __init__(self, parameters: Mapping[str, torch.Tensor], finder: Finder) -> None:
        self.matrices = matrices = finder.matrices(parameters)
        self.parameters = {matrix.name: parameters[matrix.name] for matrix in matrices}
        self.original = {name: x.detach() for name, x in self.parameters.items()}
        self.rounded = {name: x.clone() for name, x in self.original.items()}
        self._index()

    def _index(self) -> None:
        versions = (self.original, self.rounded)
        pairs = ((x, version[x.name]) for x in self.matrices for version in versions)
        self.known = by_identity(pairs)

    def move_to_disk(self, folder: Path) -> None:
        for version in (self.original, self.rounded):
            for name in version:
                version[name] = on_disk(version[name], folder)
        self.use(self.original)
        self._index()

    def use(self, version: Mapping[str, torch.Tensor]) -> None:
        for name, parameter in self.parameters.items():
            parameter.data = version[name]


@contextmanager
def _quantized(*parts: _Part) -> Iterator[None]:
    """Within this context, the model uses the weights that have been rounded so far."""
    for part in parts:
        part.use(part.rounded)
    try:
        yield
    finally:
        for part in parts:
            part.use(part.original)


def floats_needed(model: Model, tokens: int) -> int:
    """Estimate how many floats a calibration holds in memory at once.

    It counts two copies of a block or of the outer weights, the streams, and the moments of the
    widest layer with their factor and their inverse. A GPU also holds what the CPU leaves on the
    disk.
    """
    outer, block = size_of(model.network) - size_of(model.blocks), max(map(size_of, model.blocks))
    width = max(max(x.shape[-2:], default=1) for x in model.blocks.parameters())
    weights, vectors = max(outer, block), 2 * model.width
    if model.device.type == "cuda":
        weights, vectors = outer + block, 9 * model.width + min(width, block // model.width)
    return 2 * weights + tokens * vectors + 4 * min(width**2, block)


class Calibrated(Nearest):
    """`calibrate` rounds every weight that the model uses. `encode` then hands out the results."""

    def __init__(self, choices: list[Choice], file: IO[bytes], scratch: Path) -> None:
        """`file` is empty, and must stay open until the target has been written. `scratch` is a
        folder for further unnamed files.
        """
        super().__init__({})
        self.choices = {choice.tensor.name: choice for choice in choices if choice.layout}
        self.left = [choice.tensor for choice in choices if not choice.layout]
        self.store, self.scratch = Store(file), scratch

    def encode(self, choice: Choice, rows: Rows, x: Array, constants: Arrays) -> Arrays:
        parts = self.store.get((choice.tensor.name, rows))
        return parts or super().encode(choice, rows, x, constants)

    def calibrate(
        self, model: Model, sample: torch.Tensor, options: SampleOptions, progress: bool
    ) -> Calibration:
        recycled = config(recycle=min(current().recycle, _RECYCLED_BYTES))
        with (
            recycled,
            tempfile.TemporaryFile(dir=self.scratch) as original,
            tempfile.TemporaryFile(dir=self.scratch) as rounded,
        ):
            run = _Run(self, model, sample, Memo(original), Memo(rounded))
            held_out = run.round_all(progress)
        fallbacks = {name: fallback for name, fallback in run.fallbacks.items() if fallback}
        text, device = str(options.text) if options.text else None, model.device.type
        return Calibration(text, sample.numel(), options.seed, device, held_out, fallbacks)


class _Run:
    """The state of a calibration. The first batches of its streams are the held-out ones."""

    def __init__(
        self, rounder: Calibrated, model: Model, sample: torch.Tensor, *memos: Memo
    ) -> None:
        self._rounder, self._model = rounder, model
        self._original_memo, self._rounded_memo = memos
        self._openblas = ThreadpoolController().select(internal_api="openblas")
        self._finder = Finder((x.tensor for x in rounder.choices.values()), rounder.left)
        self.fallbacks = dict.fromkeys(rounder.choices, NOT_FOUND)  # each weight's worst fallback
        self._held_out = max(len(sample) // _HELD_OUT, 1)
        batches = [
            *torch.split(sample[: self._held_out], 1),
            *batches_of(model, sample[self._held_out :]),
        ]
        self._outer = _Part(model.load(OUTER), self._finder)
        self._original, self._rounded = Stream(model, batches), Stream(model, batches)

    def round_all(self, progress: bool) -> Divergence:
        """Round all weights, and return the divergence on the held-out sequences."""
        model, outer = self._model, self._outer
        head = self._round_embeddings()
        # Until the last block is done, only the sample's rows of the embedding are read.
        outer.move_to_disk(self._rounder.scratch)
        with progress_bar("Calibrating", len(model.blocks), progress) as bar:
            for block in range(len(model.blocks)):
                self._round_block(block)
                model.unload(block)
                bar.update()
            if head:
                self._round_stage(DenseStage(head, has_residual=False), outer, {})
        held_out = range(self._held_out)
        return divergence((self._original.run(i), self._run_rounded(i, outer)) for i in held_out)

    def _run_original(self, batch: int, final: Modules, others: Modules = ()) -> Any:
        with self._original_memo.running(batch, final, others):
            return self._original.run(batch)

    def _run_rounded(
        self, batch: int, part: _Part, final: Modules = (), others: Modules = ()
    ) -> Any:
        with _quantized(self._outer, part), self._rounded_memo.running(batch, final, others):
            return self._rounded.run(batch)

    def _round_embeddings(self) -> Matrix | None:
        """Round the matrices outside the blocks, except an untied head, which is returned."""
        network, outer, own_head = self._model.network, self._outer, None
        head = getattr(network.get_output_embeddings(), "weight", None)
        for matrix in outer.matrices:
            if outer.parameters[matrix.name] is not head:
                self._round(outer, [matrix], Layer(Statistics()), expected=layers.UNREACHED)
            elif head is not network.get_input_embeddings().weight:
                own_head = matrix
            else:
                self._round_tied_head(matrix)
        return own_head

    def _round_tied_head(self, matrix: Matrix) -> None:
        """Round a head that is also the embedding.

        The embedding is needed before any block is rounded, so the head's inputs come from the
        original model.
        """
        batches, wanted = [], _TIED_TOKENS
        for position, batch in enumerate(self._original.batches):
            if wanted > 0:
                batches.append(batch)
            if position >= self._held_out:
                wanted -= batch.numel()
        stream, stage = Stream(self._model, batches), DenseStage(matrix, has_residual=False)
        stream.run_to_the_head()
        for i in range(len(batches)):
            stage.observe(self._outer.known, partial(stream.run, i), None, i < self._held_out)
        ((matrices, statistics),) = stage.groups()
        self._round(self._outer, matrices, Layer(statistics, _TIED_DAMPING))

    def _round_block(self, block: int) -> None:
        part = _Part(self._model.load(block), self._finder)
        # The block's own modules, such as its attention, with the matrices that each still has
        # to round. Once it has none, its outputs are final in both streams.
        waiting = {}
        for module in self._model.blocks[block].children():
            inside = set(map(id, module.parameters()))
            if matrices := {x for x in part.matrices if id(part.parameters[x.name]) in inside}:
                waiting[module] = matrices
        stages = stages_of(part.matrices, part.known, partial(self._original.run, 0))
        for stage in stages:
            self._round_stage(stage, part, waiting)
            for matrices in waiting.values():
                matrices.difference_update(stage.matrices)
        self._original.advance(partial(self._run_original, final=list(waiting)))
        self._rounded.advance(partial(self._run_rounded, part=part, final=list(waiting)))
        self._original_memo.clear()
        self._rounded_memo.clear()
        release_freed()

    def _round_stage(
        self, stage: Stage, part: _Part, waiting: Mapping[nn.Module, set[Matrix]]
    ) -> None:
        final = [module for module in waiting if not waiting[module]]
        others = [module for module in waiting if waiting[module]]
        # A module that ends in this stage's product need not run again once that is rounded.
        ending = []
        if stage.has_residual:
            ending = [module for module in others if waiting[module] == set(stage.matrices)]
        batches = range(len(self._original.batches))
        for batch in batches:
            quantized = partial(self._run_rounded, batch, part, final, ending)
            original = partial(self._run_original, batch, final, others)
            product = stage.observe(part.known, quantized, original, batch < self._held_out)
            for module in ending:
                self._rounded_memo.put_off(batch, module, product)
        release_freed()
        for matrices, statistics in stage.groups():
            size = max(x.within(part.original[x.name]).numel() for x in matrices)
            with self._openblas.limit(limits=1 if size <= _SMALL_MATRIX else None):
                self._round(part, matrices, Layer(statistics))
        for module in ending:
            (matrix,) = stage.matrices
            weight = matrix.within(part.rounded[matrix.name])
            for batch in batches:
                self._rounded_memo.complete(batch, module, weight)

    def _round(self, part: _Part, matrices: list[Matrix], layer: Layer, expected: str = "") -> None:
        """Round and store `matrices`. `expected` is a fallback that is not worth reporting."""
        gravity = [NOT_FOUND, "", *layers.FALLBACKS].index
        for matrix in matrices:
            original, rounded = (
                matrix.within(x[matrix.name]) for x in (part.original, part.rounded)
            )
            for link in matrix.links:
                choice = self._rounder.choices[name := link.tensor.name]
                assert choice.layout
                for outcome in layer.round(
                    original, link, choice.layout, self._rounder.constants(choice)
                ):
                    rows, parts, values, fallback = outcome
                    self._rounder.store.put((name, rows), parts)
                    rounded[link.rows[rows.first : rows.last]] = values
                    fallback = "" if fallback == expected else fallback
                    self.fallbacks[name] = max(self.fallbacks[name], fallback, key=gravity)
