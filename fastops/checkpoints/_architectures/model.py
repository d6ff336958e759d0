"""A folder's tensors, looked up in the facts of its model type and of the types of its parts."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from fastops.checkpoints._architectures import vllm_names
from fastops.checkpoints._architectures.facts import Facts, facts_of
from fastops.checkpoints._architectures.templates import NUMBER, filled, suffixes, template_of
from fastops.checkpoints._containers import views
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Tensor

Kind = Literal["linear", "expert", "conv1d", "other", "unknown"]


class Layer(NamedTuple):
    """What the loaders make of one tensor. The flags are those of `Facts`."""

    kind: Kind  # an "expert" is stacked by transformers; other experts are "linear"
    names: frozenset[str]  # on disk and in transformers' memory, with and without the prefix
    vllm_name: str
    tied: bool = False
    read: bool = False
    split: bool = False
    converted: bool = False
    vllm_float: bool = False
    vllm_merged: bool = False

    @property
    def is_expert(self) -> bool:
        return self.kind == "expert" or self.vllm_name.endswith("*")

    @property
    def is_stacked(self) -> bool:
        """Whether transformers stacks this expert. Nearly all models do, so unknown ones count."""
        return self.kind == "expert" or (self.kind == "unknown" and self.is_expert)


class _Match(NamedTuple):
    """A layer's name, split into a leading `head` and a `template` that `facts` lists."""

    facts: Facts
    head: str
    template: str
    kind: Kind


def layer_name(tensor: Tensor) -> str:
    return tensor.name.removesuffix(".weight")


def is_matrix(tensor: Tensor) -> bool:
    return tensor.type in WIDE_FLOATS and len(tensor.shape) >= 2 and tensor.size > 0


def _typed_configs(config: Json, depth: int = 3) -> Iterator[Json]:
    """Yield the config and the configs nested in it, such as `text_config`."""
    yield config
    for key, value in config.items() if depth else ():
        if isinstance(value, dict) and (key.endswith("_config") or "model_type" in value):
            yield from _typed_configs(value, depth - 1)


@cache
def _kinds(model_type: str) -> dict[str, Kind]:
    facts = facts_of(model_type) or Facts()
    kinds: dict[str, Kind] = dict.fromkeys(facts.other, "other")
    kinds |= dict.fromkeys(facts.conv1d, "conv1d")
    kinds |= dict.fromkeys(facts.linear.union(facts.renamed, *facts.renamed.values()), "linear")
    return kinds | dict.fromkeys(facts.experts, "expert")


def _each_expert(stack: Tensor, leaves: tuple[str, ...]) -> Iterator[Tensor]:
    """Yield one matrix for each expert and each layer name in `leaves`.

    `stack` is experts by outputs by inputs. Its outputs are divided equally among `leaves`.
    """
    experts, height, width = stack.shape
    parent, shape = stack.name.rpartition(".")[0], (height // len(leaves), width)
    for index in range(experts * len(leaves)):
        expert, leaf = divmod(index, len(leaves))
        matrix = views.section(stack, index * shape[0] * width, shape)
        yield matrix._replace(name=f"{parent}.{expert}.{leaves[leaf]}.weight")


class Model:
    """A checkpoint, with the facts of its model type.

    A lone file has no loader, so no facts apply to it.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config or {}
        self.configs = list(_typed_configs(self.config))
        self.type = str(self.config.get("model_type"))
        self.dtype = self.config.get("dtype") or self.config.get("torch_dtype")
        known = facts_of(self.type) if checkpoint.is_folder else None
        self.is_known, self.facts = known is not None, known or Facts()
        types = dict.fromkeys(str(config.get("model_type")) for config in self.configs)
        self._types = {name: facts for name in types if known and (facts := facts_of(name))}
        self._layers: dict[str, Layer] = {}
        self._matched: set[str] = set()
        ties = [c["tie_word_embeddings"] for c in self.configs if "tie_word_embeddings" in c]
        self._ties = any(ties) if ties else self.facts.ties

    @property
    def renames(self) -> bool:
        """Whether a layer that the facts lack may have another name in memory."""
        return any(facts.renamed.keys() - facts.unstacked for facts in self._types.values())

    def _match(self, name: str) -> _Match | None:
        """Find the longest suffix of `name` that the facts list and that holds all its numbers."""
        for suffix in suffixes(name):
            head = name.removesuffix(suffix)
            if NUMBER.search(head):
                break
            for count in reversed(range(len(NUMBER.findall(suffix)) + 1)):
                template = template_of(suffix, count)
                for model_type, facts in self._types.items():
                    if kind := _kinds(model_type).get(template):
                        return _Match(facts, head, template, kind)
        return None

    def _with_and_without_prefix(self, name: str) -> set[str]:
        """A file may be loaded with a head or without one, whichever it was saved with."""
        if not self.facts.prefix:
            return {name}
        bare = name.removeprefix(f"{self.facts.prefix}.")
        return {bare, f"{self.facts.prefix}.{bare}"}

    def _vllm_name(self, name: str, is_stack: bool) -> str:
        bare = name.removeprefix(f"{self.facts.prefix}.")
        if templates := self.facts.vllm_names.get(template_of(bare)):
            return filled(min(templates), NUMBER.findall(bare))
        return vllm_names.usual_name(name, is_stack)

    def _look_up(self, tensor: Tensor) -> Layer:
        name = layer_name(tensor)
        bare = template_of(name.removeprefix(f"{self.facts.prefix}."))
        layer = Layer(
            "unknown",
            frozenset(self._with_and_without_prefix(name)),
            self._vllm_name(name, len(tensor.shape) == 3),
            converted=any(
                end in facts.converted for facts in self._types.values() for end in suffixes(bare)
            ),
            vllm_float=bare in self.facts.vllm_floats or bool(vllm_names.FLOATS.search(name)),
            vllm_merged=bare in self.facts.vllm_merged,
        )
        if not (match := self._match(name)):
            return layer
        facts, head, template, kind = match
        in_memory, names = facts.renamed.get(template, frozenset([template])), set(layer.names)
        self._matched |= in_memory
        for other in in_memory:
            names |= self._with_and_without_prefix(head + filled(other, NUMBER.findall(name)))
        tied = not facts.tied.isdisjoint(map(template_of, in_memory))
        return layer._replace(
            kind=kind,
            names=frozenset(names),
            tied=tied and (self._ties or "#" in template),
            read=template in facts.read,
            split=template in facts.split,
        )

    def layer(self, tensor: Tensor) -> Layer:
        if tensor.name not in self._layers:
            self._layers[tensor.name] = self._look_up(tensor)
        return self._layers[tensor.name]

    def absent_layers(self, tensors: list[Tensor]) -> set[str]:
        """Templates of the `Linear` modules that transformers may make although no tensor has
        their name: tied ones, the heads of other tasks, and what an unknown tensor may become."""
        kinds = {self.layer(tensor).kind for tensor in tensors if len(tensor.shape) == 2}
        doubtful = self.renames and "unknown" in kinds
        return {
            template
            for facts in self._types.values()
            for template in facts.linear.union(*facts.renamed.values()) - self._matched
            if doubtful or template in facts.tied or not re.search(r"#|\.\d", template)
        }

    def _stack_of_linears(self, tensor: Tensor, kept: set[str]) -> Tensor | None:
        """Stacked experts as outputs by inputs, if transformers takes them one by one."""
        parent = tensor.name.rpartition(".")[0]
        pair = [f"{parent}.gate_up_proj", f"{parent}.down_proj"]
        up, down = map(self.checkpoint.tensors.get, pair)
        if not (tensor.name in pair and up and down and is_matrix(up) and len(down.shape) == 3):
            return None
        if not (match := self._match(f"{parent}.0.gate_proj")):
            return None
        experts, height, width = down.shape
        if match.template in match.facts.unstacked and up.shape == (experts, width, 2 * height):
            return views.transposed(tensor)
        if match.kind == "expert" and up.shape == (experts, 2 * width, height):
            return tensor if kept.isdisjoint(pair) else None
        return None

    def tensors(self, kept: set[str]) -> Iterator[tuple[str, Tensor]]:
        """Yield each tensor after its name in the source, with stacked experts taken apart."""
        for name, tensor in self.checkpoint.tensors.items():
            if stack := self._stack_of_linears(tensor, kept):
                leaves = ("down_proj",) if name.endswith("down_proj") else ("gate_proj", "up_proj")
                yield from ((name, expert) for expert in _each_expert(stack, leaves))
            else:
                yield name, tensor
