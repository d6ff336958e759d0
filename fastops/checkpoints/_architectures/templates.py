"""A template is a layer's name with `#` for its numbers, such as `layers.#.mlp.up_proj`.

A set of templates is stored as one text, with the shell's braces: `layers.#.mlp.{up,down}`.
"""

import re
from collections.abc import Iterator

NUMBER = re.compile(r"(?<![^.])\d{1,9}(?![^.])")
_BRACES = re.compile(r"([^{},]*)\{([^{}]*)\}")


def template_of(name: str, count: int | None = None) -> str:
    """The name with `#` for its first `count` numbers, or for all of them."""
    return name if count == 0 else NUMBER.sub("#", name, count=count or 0)


def filled(template: str, numbers: list[str]) -> str:
    for number in numbers:
        template = template.replace("#", number, 1)
    return template


def expanded(text: str) -> list[str]:
    """The list of templates that a text with braces stands for."""
    while "{" in text:
        text = _BRACES.sub(lambda m: ",".join(m[1] + end for end in m[2].split(",")), text)
    return text.split(",") if text else []


def suffixes(name: str) -> Iterator[str]:
    """The suffixes of a dotted name that consist of whole parts, the longest first."""
    words = name.split(".")
    return (".".join(words[start:]) for start in range(len(words)))
