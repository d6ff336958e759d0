"""How far the predictions of two models are apart."""

from collections.abc import Iterable

import torch

from fastops._errors import FastopsValueError
from fastops.checkpoints._calibration.model import Model, size_of
from fastops.checkpoints._calibration.options import SampleOptions
from fastops.checkpoints._calibration.products import as_rows
from fastops.checkpoints._calibration.results import Divergence
from fastops.checkpoints._calibration.sample import progress_bar, sample_of
from fastops.checkpoints._calibration.streams import Stream, check_runs

_ROWS = 32  # rows of logits handled at a time, so that the temporaries stay in the cache


def divergence(logits: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> Divergence:
    """Measure the divergence from pairs that hold both models' logits for the same tokens."""
    tokens, total, agreed = 0, 0.0, 0
    for pair in logits:
        for a, b in zip(*(torch.split(as_rows(x), _ROWS) for x in pair), strict=True):
            p, q = a.log_softmax(-1), b.log_softmax(-1)
            # A token that the first model rules out adds nothing, though its logarithm is -inf.
            total += float(torch.where(p.isneginf(), 0, p.exp() * (p - q)).sum())
            agreed += int((a.argmax(-1) == b.argmax(-1)).sum())
            tokens += len(a)
    return Divergence(tokens, max(total / tokens, 0.0), agreed / tokens)


def between(a: Model, b: Model, options: SampleOptions, progress: bool) -> Divergence:
    """The divergence of `b` from `a`, on the options' text or else on text that `a` generates."""
    if a.vocabulary != b.vocabulary:
        raise FastopsValueError(
            f"{a.path} has {a.vocabulary:,} tokens in its vocabulary and {b.path} has"
            f" {b.vocabulary:,}, so their predictions cannot be compared"
        )
    block = max(size_of(block) for model in (a, b) for block in model.blocks)
    outer = sum(size_of(model.network) - size_of(model.blocks) for model in (a, b))
    a.check_memory(outer + 2 * block + 2 * options.tokens * a.width)
    check_runs(b)
    sequences = torch.split(sample_of(a, options, None, progress), 1)
    streams = Stream(a, sequences), Stream(b, sequences)
    with progress_bar("Running both", len(a.blocks) + len(b.blocks), progress) as bar:
        for stream in streams:
            stream.run_to_the_head(bar.update)
    return divergence((streams[0].run(i), streams[1].run(i)) for i in range(len(sequences)))
