"""What a command did to each tensor."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from tqdm import tqdm

from fastops._text import printable
from fastops.checkpoints._architectures.templates import NUMBER, template_of
from fastops.checkpoints._calibration.results import Calibration

QUANTIZED = "part of a quantized layer"  # a reason to leave a tensor
BY_SIZE = "--size"  # the reason for a format that was chosen to fit a size
_LISTED = 5  # tensors in the table of errors


def some(names: Sequence[str]) -> str:
    """A list short enough for one line."""
    listed = ", ".join(names[:3])
    return f"{listed} and {len(names) - 3:,} more" if len(names) > 3 else listed


def _ranges(numbers: Iterable[int]) -> str:
    """The numbers as a text of ranges, such as "0-3,7"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(map(str, run)) for run in runs)


LOADERS = {"transformers": "transformers", "vllm": "vLLM", "llama.cpp": "llama.cpp"}
Status = Literal["opens", "unverified", "unsupported", "raises", "misreads"]
_PREDICATES = {
    "opens": "opens the result",
    "unverified": "may open the result, but that is unverified",
    "unsupported": "does not run this model",
    "raises": "will raise an error on the result",
    "misreads": "would load the result and compute something else",
}


@dataclass(frozen=True)
class Verdict:
    """What one loader does with the result."""

    status: Status
    reason: str = ""  # includes a workaround, where there is one

    def sentence(self, loader: str) -> str:
        start = f"{loader} {_PREDICATES[self.status]}"
        return f"{start}: {self.reason}" if self.reason else start


@dataclass
class TensorReport:
    """One weight. A quantized layer's codes and scales count as one."""

    name: str
    shape: tuple[int, ...]
    before: str  # its type or scheme in the source
    after: str
    bytes: int = 0  # in the target
    error: float | None = None  # RMS error over RMS value; None where nothing was measured
    clamped: int = 0
    overflowed: int = 0  # to inf or NaN
    zeroed: int = 0
    reason: str = ""  # why it was not treated as asked


@dataclass
class Report:
    """What `quantize`, `dequantize` or `convert` did. `print` shows a table; see also `to_json`."""

    action: str  # such as "cast to float16"
    source: str
    target: str
    source_bytes: int = 0
    target_bytes: int = 0
    saturate: bool | None = None  # of a cast
    tensors: list[TensorReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    loaders: dict[str, Verdict] = field(default_factory=dict)  # by the keys of `LOADERS`
    dry_run: bool = False  # nothing was written
    calibration: Calibration | None = None

    @property
    def bits_per_weight(self) -> float | None:
        """Over every tensor of the target, with scales and what was left as it is.

        None if quantized layers were copied unread, so that their weights were not counted.
        """
        if any(tensor.reason == QUANTIZED for tensor in self.tensors):
            return None
        weights = sum(math.prod(tensor.shape) for tensor in self.tensors)
        return 8 * sum(tensor.bytes for tensor in self.tensors) / max(weights, 1)

    def to_json(self) -> str:
        """Every field, and `bits_per_weight`."""
        return json.dumps({"bits_per_weight": self.bits_per_weight} | asdict(self), indent=1)

    def _counts(self) -> list[str]:
        clamped = sum(tensor.clamped for tensor in self.tensors)
        overflowed = sum(tensor.overflowed for tensor in self.tensors)
        zeroed = sum(tensor.zeroed for tensor in self.tensors)
        counts = (
            ("clamped", clamped, self.saturate is True),
            ("turned into inf or NaN", overflowed, self.saturate is False),
            ("turned into zero", zeroed, False),
        )
        return [f"Values {fate}: {count:,}" for fate, count, always in counts if count or always]

    def _reasons(self) -> list[str]:
        groups = defaultdict(list)
        for tensor in self.tensors:
            if tensor.reason and tensor.reason != BY_SIZE:
                verb = "Left as" if tensor.after == tensor.before else "Stored as"
                groups[f"{verb} {tensor.after} ({tensor.reason})"].append(tensor.name)
        return [f"{label}: {some(names)}" for label, names in groups.items()]

    def _choices(self) -> list[str]:
        """A line for each kind of layer, with the numbers of the layers that have each format."""
        kinds: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for tensor in self.tensors:
            if tensor.reason == BY_SIZE:
                numbers = NUMBER.findall(tensor.name)[:1]
                kinds[template_of(tensor.name)][tensor.after] += map(int, numbers)
        lines = [
            f"  {kind}: " + "; ".join(f"{f} {_ranges(n)}".strip() for f, n in formats.items())
            for kind, formats in kinds.items()
        ]
        return ["Formats, by layer:", *lines] if lines else []

    def _errors(self) -> list[str]:
        rows = sorted(((t.error, t.after, t.name) for t in self.tensors if t.error), reverse=True)
        lines = [f"{error:10.2%}  {type:<14} {name}" for error, type, name in rows[:_LISTED]]
        return ["Largest errors (RMS, relative):", *lines] if lines else []

    def _calibration(self) -> list[str]:
        if not self.calibration:
            return []
        groups = defaultdict(list)
        for name, fallback in self.calibration.fallbacks.items():
            groups[fallback].append(name)
        fallbacks = (f"Fell back ({fallback}): {some(names)}" for fallback, names in groups.items())
        return [*str(self.calibration).split("\n"), *fallbacks]

    def __str__(self) -> str:
        old, new = (tqdm.format_sizeof(n, "B") for n in (self.source_bytes, self.target_bytes))
        # A GGUF file holds its norms as float32, whatever was asked.
        copied = sum(
            t.after == t.before or bool(t.reason and t.after == "float32") for t in self.tensors
        )
        lines = [
            f"{self.source} ({old}) -> {self.target} ({new})",
            f"Tensors: {len(self.tensors) - copied} {self.action}, {copied} copied",
            *self._counts(),
            *([f"Bits a weight: {self.bits_per_weight:.2f}"] if self.bits_per_weight else []),
            *self._reasons(),
            *self._choices(),
            *self._errors(),
            *self._calibration(),
            *(verdict.sentence(LOADERS[name]) for name, verdict in self.loaders.items()),
            *(["Nothing was written (--dry-run)"] if self.dry_run else []),
        ]
        return "\n".join(map(printable, lines))
