"""What a user asks of a run, checked before PyTorch is imported."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

from fastops._errors import FastopsImportError, FastopsValueError, MissingFileError
from fastops._settings import whole_number
from fastops.checkpoints._containers.checkpoint import PathLike

DEFAULT_TOKENS, LEAST_TOKENS = 16384, 1024
_COMPARED_TOKENS = 8192
_COMPARED_SEED = (1 << 63) - 1  # a model is not judged on the sample that it was calibrated on
_EXTRA = ("torch", "transformers", "psutil", "threadpoolctl")


class SampleOptions(NamedTuple):
    text: Path | None  # None has the model write its own sample
    tokens: int
    seed: int

    def read_text(self) -> str:
        assert self.text
        try:
            text = self.text.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise FastopsValueError(f"{self.text} is not text in UTF-8; convert it") from None
        if not text.strip():
            raise FastopsValueError(f"{self.text} is empty; it needs {LEAST_TOKENS:,} tokens")
        return text


def _checked(text: PathLike | None, tokens: int, seed: int) -> SampleOptions:
    """Validate the sample's options, and check that the packages to run a model are installed."""
    path = None if text is None else Path(text)
    if path and (path.is_dir() or not path.exists()):
        raise MissingFileError(f"the text {path} is not a file")
    tokens = whole_number("the number of tokens", tokens, LEAST_TOKENS)
    options = SampleOptions(path, tokens, whole_number("the seed", seed, 0))
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        raise FastopsImportError(
            f"running a model needs {' and '.join(missing)}; install fastops[calibrate]"
        )
    return options


def calibration_options(
    calibrate: bool, text: PathLike | None, tokens: int | None, seed: int | None
) -> SampleOptions | None:
    if calibrate:
        tokens = DEFAULT_TOKENS if tokens is None else tokens
        return _checked(text, tokens, 0 if seed is None else seed)
    for name, value in (("text", text), ("tokens", tokens), ("seed", seed)):
        if value is not None:
            raise FastopsValueError(f"--{name} is for the sample of --calibrate; add that")
    return None


def comparison_options(run: bool, text: PathLike | None) -> SampleOptions | None:
    if text is not None and not run:
        raise FastopsValueError("--text is what --run gives the models to read; add that")
    return _checked(text, _COMPARED_TOKENS, _COMPARED_SEED) if run else None
