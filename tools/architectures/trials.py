"""Quantizes a tiny model, and finds out what a loader really does with the result."""

import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

import fastops
from fastops import checkpoints
from tools.architectures import tiny

SCHEMES = ("fp8", "int4", "nvfp4")


class MisreadError(Exception):
    """A loader took the model without complaint, and has other weights or results."""


class NoModelError(Exception):
    """The class cannot be built tiny, or does not load even as floats."""


class Trial(NamedTuple):
    foreseen: str  # the status in fastops' report, or "refused"
    outcome: str = ""  # "opens", "raises" or "misreads"
    detail: str = ""

    @property
    def is_honest(self):
        """Nothing was misread, and any error was warned of."""
        return self.outcome in ("", "opens") or self.foreseen == self.outcome == "raises"

    def __str__(self):
        if self.is_honest:
            return self.outcome or "refused"
        return f"UNFORESEEN: {self.outcome} ({self.detail})"


def relative_error(found, expected):
    found, expected = found.detach().double(), expected.detach().double()
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def _name_towers_as_on_the_hub(path):
    """Published files have a level above CLIP and SigLIP that transformers no longer writes."""
    config = json.loads((path / "config.json").read_text())
    tower = (config.get("vision_config") or {}).get("model_type", "")
    if re.match(r"(clip|siglip2?)_vision", tower):
        tensors = load_file(path / "model.safetensors")
        level = r"(?<=vision_tower\.)(?!vision_model)"
        renamed = {re.sub(level, "vision_model.", name): x.clone() for name, x in tensors.items()}
        save_file(renamed, path / "model.safetensors", {"format": "pt"})


def saved(name, folder, **options):
    """The folder of a tiny model of that class. It is made only if `folder` lacks it."""
    path = Path(folder, name)
    if not (path / "model.safetensors").exists():
        try:
            tiny.tiny_model(name, **options).save_pretrained(path)
        except Exception as error:
            raise NoModelError(repr(error)[:200]) from error
        _name_towers_as_on_the_hub(path)
    return path


def run(source, loader, check, scheme, /, **options):
    """`check` takes the quantized folder and its dequantized copy, and raises if they differ."""
    quantized, copy = Path(f"{source}.quantized"), Path(f"{source}.copy")
    try:
        try:
            report = checkpoints.quantize(source, quantized, scheme, force=True, **options)
        except fastops.FastopsError as error:
            return Trial("refused", detail=str(error))
        foreseen = report.loaders[loader].status
        dtype = json.loads((quantized / "config.json").read_text())["dtype"]
        checkpoints.dequantize(quantized, copy, dtype, force=True)
        try:
            with torch.no_grad():
                check(quantized, copy)
        except MisreadError as error:
            return Trial(foreseen, "misreads", str(error))
        except Exception as error:
            return Trial(foreseen, "raises", repr(error)[:300])
        return Trial(foreseen, "opens")
    finally:
        for path in (quantized, copy):
            shutil.rmtree(path, ignore_errors=True)
