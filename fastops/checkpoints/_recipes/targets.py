"""The names and patterns by which a quantization config picks out layers.

Each loader has its own names for the layers, and most differ only at the start. So a layer is
matched by the shortest suffix of each of its names that no other layer has.
"""

import re
from collections.abc import Iterable

from fastops.checkpoints._architectures.templates import NUMBER, suffixes, template_of
from fastops.checkpoints._recipes.linear_layers import VISION_OR_AUDIO_WORD

_WILDCARDS = {"#": r"\d+", "*": ".+"}
_LEAVES_OF_EXPERTS = ["gate_proj", "up_proj", "down_proj", "gate_up_proj", "w1", "w2", "w3"]
_LEAVES_OF_EXPERTS += ["wi", "wo", "fc1", "fc2"]


def pattern_of(end: str) -> str:
    """A pattern for the names that end in `end`, where `#` is any number and `*` any words."""
    words = (_WILDCARDS.get(word) or re.escape(word) for word in end.split("."))
    return r"re:(.*\.)?" + r"\.".join(words) + "$"


def _whole(name: str) -> str:
    """A target that matches `name` only as a whole name, and not as a suffix."""
    return pattern_of(name).replace(r"(.*\.)?", "", 1) if re.search("[#*]", name) else name


class Patterns:
    """Makes targets that match none of `others`."""

    def __init__(self, others: Iterable[str]) -> None:
        others = set(others)
        for experts in [name for name in others if name.endswith("*")]:
            others |= {experts.replace("*", f"0.{leaf}") for leaf in _LEAVES_OF_EXPERTS}
        self._ends = {"*"} | {end for name in others for end in suffixes(name)}
        self._templates = set(map(template_of, self._ends))
        self._words = {word for name in others for word in name.split(".")}

    def of_name(self, name: str) -> set[str]:
        # vLLM renames the start of a whole name, but not the same words later in a pattern.
        words = name.split(".")
        for count, word in enumerate(words[:-1], 1):
            if word not in self._words and re.fullmatch(VISION_OR_AUDIO_WORD, word):
                return {pattern_of(f"{word}.*"), _whole(".".join([*words[:count], "*"]))}
        end = next((end for end in reversed([*suffixes(name)]) if end not in self._ends), None)
        if end is None:
            return {_whole(name)}
        reaches_start = NUMBER.search(end) and not NUMBER.search(name.removesuffix(end))
        if (reaches_start and not end[0].isdigit()) or name == "lm_head":
            return {pattern_of(end), _whole(name)}
        return {pattern_of(end)}

    def of_names(self, names: Iterable[str]) -> list[str]:
        return sorted({pattern for name in set(names) for pattern in self.of_name(name)})

    def of_template(self, template: str, prefix: str) -> set[str]:
        """The targets for a layer that the file lacks; none if it may be one of `others`."""
        if "#." in template and template[template.index("#.") :] in self._templates:
            return set()
        if template_of(template) in self._templates:
            return {_whole(template), _whole(f"{prefix}.{template}")}
        return {pattern_of(template), template} if template == "lm_head" else {pattern_of(template)}
