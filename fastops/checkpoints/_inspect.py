"""`inspect`, which lists a checkpoint's weights with their types and sizes."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from fastops._errors import FastopsValueError
from fastops._text import printable
from fastops.checkpoints._containers.checkpoint import (
    Checkpoint,
    PathLike,
    prefix_of,
    read_with_components,
)
from fastops.checkpoints._containers.gguf_file import GGUF, value_of
from fastops.checkpoints._layouts.recognition import find_layers
from fastops.checkpoints._table import shape_as_text, size_in_bytes, table


@dataclass
class TensorSummary:
    """One weight. A quantized layer's codes and scales count as one."""

    name: str
    shape: tuple[int, ...]
    type: str  # a dtype, or the layout of a quantized layer
    bytes: int
    bits_per_weight: float | None  # None if it is empty
    parts: dict[str, str]  # the tensors of the file that store it, each with its type


def _weights(tensors: Sequence[TensorSummary]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)


def _bits(size: int, weights: int) -> float | None:
    return 8 * size / weights if weights else None


def _bits_as_text(bits: float | None) -> str:
    return "" if bits is None else f"{bits:.2f}"


@dataclass
class Summary:
    """What `inspect` found. `print` shows it as tables; see also `to_json`."""

    source: str
    container: str  # "folder", "safetensors", "gguf" or "npy"
    architecture: str | None  # as the config or the metadata names it
    files: int  # the number of files that hold tensors
    bytes: int  # the total size of those files
    weights: int | None = None  # None if a layout is unknown, so that they cannot be counted
    bits_per_weight: float | None = None
    tensors: list[TensorSummary] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        """Every field."""
        return json.dumps(asdict(self), indent=1)

    def _by_type(self) -> Iterator[list[str]]:
        groups = defaultdict(list)
        for tensor in self.tensors:
            groups[tensor.type].append(tensor)
        sizes = {type: sum(tensor.bytes for tensor in group) for type, group in groups.items()}
        for type in sorted(groups, key=sizes.__getitem__, reverse=True):
            count, weights, size = len(groups[type]), _weights(groups[type]), sizes[type]
            bits = _bits_as_text(_bits(size, weights))
            yield [type, f"{count:,}", f"{weights:,}", size_in_bytes(size), bits]

    def __str__(self) -> str:
        rows = (
            [
                t.name,
                shape_as_text(t.shape),
                t.type,
                size_in_bytes(t.bytes),
                _bits_as_text(t.bits_per_weight),
            ]
            for t in self.tensors
        )
        facts = [self.architecture, self.container, size_in_bytes(self.bytes)]
        if self.bits_per_weight:
            facts += [f"{self.weights:,} weights", f"{self.bits_per_weight:.2f} bits a weight"]
        lines = [
            *table("<<<>>", ["tensor", "shape", "type", "size", "bits"], *rows),
            "",
            *table("<>>>>", ["type", "tensors", "weights", "size", "bits"], *self._by_type()),
            "",
            printable(f"{self.source}: {', '.join(filter(None, facts))}"),
        ]
        return "\n".join(lines)


def _architecture(checkpoint: Checkpoint) -> str | None:
    if checkpoint.container is GGUF:
        return value_of(checkpoint.metadata, "general.architecture", "") or None
    config = (checkpoint.config if checkpoint.is_folder else None) or {}
    name = config.get("model_type") or config.get("_class_name")
    return name if isinstance(name, str) else None


def _tensors(checkpoint: Checkpoint, prefix: str, warnings: list[str]) -> Iterator[TensorSummary]:
    try:
        layers, replaced = find_layers(checkpoint)
    except FastopsValueError as error:
        layers, replaced = [], set()
        warnings.append(f"{error}; its tensors are listed as they are stored")
    by_codes = {layer.tensors["codes"].name: layer for layer in layers}
    for name, tensor in checkpoint.tensors.items():
        shape, type, parts = tensor.unpacked_shape, tensor.type, [tensor]
        if layer := by_codes.get(name):
            name, shape, type = layer.name, layer.shape, layer.layout.name
            parts = [checkpoint.tensors[part.name] for part in layer.tensors.values()]
        elif name in replaced:
            continue
        size = sum(part.nbytes for part in parts)
        types = {part.name: part.type for part in parts}
        yield TensorSummary(prefix + name, shape, type, size, _bits(size, math.prod(shape)), types)


def inspect(source: PathLike) -> Summary:
    """List a checkpoint's weights, with their shapes, types or layouts, sizes and bits a weight.

    source: a model folder, with those in its subfolders, a .safetensors, .gguf or .npy file, or
        "hf://OWNER/NAME". The weights themselves are not read.

    A quantized layer is listed once, with the shape of its float weight. Where fastops does not
    know the layout, a warning says why, and the tensors are listed as they are stored.
    """
    checkpoints = read_with_components(source)
    root, shards = checkpoints[0], [shard for c in checkpoints for shard in c.shards]
    container = "folder" if root.is_folder else root.container.suffix[1:]
    size = sum(shard.stat().st_size for shard in shards)
    summary = Summary(os.fspath(source), container, _architecture(root), len(shards), size)
    for checkpoint in checkpoints:
        summary.tensors += _tensors(checkpoint, prefix_of(checkpoint, root), summary.warnings)
    if not summary.warnings:
        summary.weights = _weights(summary.tensors)
        summary.bits_per_weight = _bits(sum(t.bytes for t in summary.tensors), summary.weights)
    summary.warnings += root.warnings
    return summary
