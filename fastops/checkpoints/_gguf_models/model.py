"""A model of a known family: its sizes, and the tensors that it must have."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._containers.tensor import Array, Shape
from fastops.checkpoints._gguf_models.families import Family

HEAD = "lm_head.weight"
_EXPERT_LEAVES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
# The first two are llama.cpp's limits.
_MOST_LAYERS = 512
_MOST_EXPERTS = 1024
_LARGEST_HEAD = 1 << 16


def checked_number(key: str, value: Any, kind: type) -> Any:
    """A positive `int` or `float` that GGUF can hold in 32 bits."""
    if value is None:
        raise FastopsValueError(f"it does not state its {key}")
    if type(value) not in (int, kind) or not 0 < value < (2**32 if kind is int else 1e38):
        raise FastopsValueError(f"its {key} is {value!r:.60}")
    return kind(value)


class Weight(NamedTuple):
    """One tensor of the GGUF file."""

    gguf_name: str
    names: tuple[str, ...]  # in transformers; several for a stack of experts
    shape: Shape  # of each, as outputs by inputs
    stacked: bool
    transposed: bool  # whether the folder holds it as inputs by outputs
    head_rows: Array | None  # row `i` of each head in GGUF is row `head_rows[i]` in the folder
    offset: int  # what GGUF adds to the folder's values


class Model:
    """A model's family and config.

    `config` has the keys of a Llama's config.json, with the family's defaults filled in.
    """

    def __init__(self, family: Family, config: Json) -> None:
        self.family, self.config = family, dict(family.defaults) | config
        for key, alias in {"num_experts": "num_local_experts", **family.aliases}.items():
            if alias in config:
                self.config[key] = config[alias]
        hidden, heads = self.whole("hidden_size"), self.whole("num_attention_heads")
        implied = {"num_key_value_heads": heads, "head_dim": hidden // heads}
        if family.conv1d:
            implied["intermediate_size"] = 4 * hidden
        for key, value in implied.items():
            if self.config.get(key) is None:
                self.config[key] = value
        for key, limit in (("num_hidden_layers", _MOST_LAYERS), ("num_experts", _MOST_EXPERTS)):
            if (key != "num_experts" or family.has_experts) and self.whole(key) > limit:
                raise FastopsValueError(f"its {key} is past llama.cpp's limit of {limit}")

    def whole(self, key: str) -> int:
        """The config's value for `key`, which must be a positive whole number."""
        return int(checked_number(key, self.config.get(key), int))

    def _length(self, axis: str) -> int:
        """The length of an axis, by its name in the family's tables."""
        head, shared_heads = self.whole("head_dim"), self.whole("num_key_value_heads")
        queries, keys = head * self.whole("num_attention_heads"), head * shared_heads
        lengths = {"one": 1, "head": head, "queries": queries, "keys": keys}
        lengths |= {"qkv": queries + 2 * keys, "gate_up": 2 * self.whole("intermediate_size")}
        stated = {
            "hidden": "hidden_size",
            "inner": "intermediate_size",
            "vocabulary": "vocab_size",
            "context": "max_position_embeddings",
            "experts": "num_experts",
            "expert": "moe_intermediate_size",
            "shared": "shared_expert_intermediate_size",
        }
        return lengths[axis] if axis in lengths else self.whole(stated[axis])

    def _templates(self) -> Iterator[tuple[str, str]]:
        family, layer = self.family, dict(self.family.layer)
        for key, biases in family.biases.items():
            if self.config.get(key):
                layer |= biases
        for name, axes in family.outer.items():
            if name != HEAD or family.head != "tied":
                yield name, axes
        for index in range(self.whole("num_hidden_layers")):
            yield from ((f"{family.layers}.{index}.{name}", axes) for name, axes in layer.items())

    def weights(self) -> Iterator[Weight]:
        """Every tensor, with the output head wherever llama.cpp could take one."""
        import gguf

        family, head = self.family, self.whole("head_dim")
        (architecture,) = (a for a, n in gguf.MODEL_ARCH_NAMES.items() if n == family.architecture)
        table = gguf.get_tensor_name_map(architecture, self.whole("num_hidden_layers"))
        for template, axes in self._templates():
            shape = tuple(map(self._length, axes.split()))
            names, key, stacked = [template], template, "{expert}" in template
            if stacked:
                names = [template.format(expert=i) for i in range(self.whole("num_experts"))]
                # The gguf package knows a stack of experts by Qwen's name for it.
                _, _, index, *_, leaf, _ = template.split(".")
                key = f"model.layers.{index}.mlp.experts.{_EXPERT_LEAVES.get(leaf, leaf)}.weight"
            gguf_name = table.get_name(key, try_suffixes=(".weight", ".bias"))
            assert gguf_name, key
            rows = None
            if family.interleaved and (".q_proj." in key or ".k_proj." in key):
                if head % 2 or head > _LARGEST_HEAD:
                    raise FastopsValueError(f"its head_dim is {head}")
                rows = np.arange(head).reshape(2, -1).T.reshape(-1)
            transposed = family.conv1d and len(shape) == 2 and key.startswith(family.layers)
            offset = int(family.norms_less_one and key.endswith("norm.weight"))
            yield Weight(gguf_name, tuple(names), shape, stacked, transposed, rows, offset)
