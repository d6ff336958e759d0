"""Views of a source that the target's loaders can take. A view's tensors are read lazily."""

from dataclasses import replace

from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._gguf_models.to_folder import as_folder
from fastops.checkpoints._gguf_models.to_gguf import as_gguf
from fastops.checkpoints._target import Target
from fastops.checkpoints._transforms import experts


def for_target(source: Checkpoint, target: Target) -> Checkpoint:
    """The source, with the names, shapes and metadata that the target's container needs."""
    if source.is_folder == target.is_folder:
        return source
    return as_gguf(source) if source.is_folder else as_folder(source)


def _stacked_like(checkpoint: Checkpoint, other: Checkpoint) -> Checkpoint:
    def wanted(parent: str) -> bool:
        return f"{parent}.gate_up_proj" in other.tensors

    return replace(checkpoint, tensors=experts.stacked(checkpoint.tensors, wanted, False))


def _prefixed_like(checkpoint: Checkpoint, other: Checkpoint) -> Checkpoint:
    """Add the prefix that `other` has, such as the "model." of a model that has a head."""
    names = checkpoint.tensors.keys()
    if names.isdisjoint(other.tensors):
        for prefix, dot, rest in (name.partition(".") for name in other.tensors):
            if "." in rest and rest in names:
                tensors = {prefix + dot + name: t for name, t in checkpoint.tensors.items()}
                return replace(checkpoint, tensors=tensors)
    return checkpoint


def in_common_terms(a: Checkpoint, b: Checkpoint) -> tuple[Checkpoint, Checkpoint]:
    """Two checkpoints of one float model, with equal weights under equal names."""
    if a.is_folder and b.container is GGUF:
        return as_gguf(a), b
    if b.is_folder and a.container is GGUF:
        return a, as_gguf(b)
    a, b = _prefixed_like(a, b), _prefixed_like(b, a)
    return _stacked_like(a, b), _stacked_like(b, a)
