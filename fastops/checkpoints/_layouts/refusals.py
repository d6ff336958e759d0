"""The two ways in which a quantized checkpoint cannot be decoded."""

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.checkpoint import Checkpoint


def unknown_layout(checkpoint: Checkpoint, what: str) -> FastopsValueError:
    return FastopsValueError(f"{checkpoint.path} has an unknown layout: {what}")


def missing_part(checkpoint: Checkpoint, what: str) -> FastopsValueError:
    advice = "" if checkpoint.is_folder else "; if it is one shard, name its folder"
    return FastopsValueError(f"{checkpoint.path} lacks {what}{advice}")
