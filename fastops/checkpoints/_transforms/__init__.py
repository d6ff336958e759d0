"""Views of a source that the target's loaders can take. A view's tensors are read lazily."""

from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._target import Target


def for_target(source: Checkpoint, target: Target) -> Checkpoint:
    """The source, with the names, shapes and metadata that the target's container needs."""
    if source.is_folder != target.is_folder:
        target.check_same_kind()
    return source
