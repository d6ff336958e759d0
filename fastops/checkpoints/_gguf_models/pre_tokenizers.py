"""The ways to split text before BPE that llama.cpp has, as tokenizer.json spells them.

llama.cpp's converter knows a pre-tokenizer by a hash of the tokens of a sample. Here it is known
by its steps, so a model with a vocabulary of its own is known too.
"""

from typing import Any, NamedTuple

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.folder import Json


class PreTokenizer(NamedTuple):
    names: tuple[str, ...]  # llama.cpp's; the first is the one that is written
    pattern: str | None = None  # None for GPT-2's, which the byte-level step has built in
    single_digits: bool = False
    ignore_merges: bool = False  # a word that is in the vocabulary is taken whole


_SUFFIXES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEADER, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_ONE_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _by_words(digits: str) -> str:
    return "|".join([_SUFFIXES, _LEADER + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", _SPACES])


def _by_case(digits: str, suffix: str = "") -> str:
    words = [f"{_LEADER}{_UPPER}*{_LOWER}+{suffix}", f"{_LEADER}{_UPPER}+{_LOWER}*{suffix}"]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES])


_PRE_TOKENIZERS = (
    PreTokenizer(("gpt-2",)),
    PreTokenizer(("smollm", "starcoder", "refact"), single_digits=True),
    PreTokenizer(("qwen2", "deepseek-r1-qwen"), _by_words(_ONE_DIGIT)),
    PreTokenizer(("llama-bpe", "llama3", "llama-v3"), _by_words(_THREE_DIGITS), ignore_merges=True),
    PreTokenizer(("dbrx", "smaug-bpe"), _by_words(_THREE_DIGITS)),
    PreTokenizer(("tekken",), _by_case(_ONE_DIGIT), ignore_merges=True),
    PreTokenizer(("gpt-4o",), _by_case(_THREE_DIGITS, f"{_SUFFIXES}?")),
)


def flattened(stage: Any) -> list[Json]:
    """The steps of one of a tokenizer's stages, which may be a sequence of them."""
    if not stage:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    (inner,) = (value for value in stage.values() if isinstance(value, list))
    return [step for item in inner for step in flattened(item)]


def steps_of(row: PreTokenizer) -> list[Json]:
    steps: list[Json] = []
    if row.single_digits:
        steps.append({"type": "Digits", "individual_digits": True})
    if row.pattern:
        pattern = {"Regex": row.pattern}
        steps.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    last = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return [*steps, last | {"use_regex": not row.pattern}]


def _canonical(step: Json) -> Json:
    if step["type"] == "ByteLevel":  # offsets are no part of the tokens
        return {"use_regex": True} | step | {"trim_offsets": True}
    if (step.get("behavior"), step.get("invert")) == ("Removed", True):
        # This keeps only the matches. Each pattern here matches every character, so none is lost.
        return step | {"behavior": "Isolated", "invert": False}
    return step


def name_of(tokenizer: Json) -> str:
    """llama.cpp's name for the pre-tokenizer of a byte-level BPE."""
    steps = list(map(_canonical, flattened(tokenizer.get("pre_tokenizer"))))
    ignore_merges = bool(tokenizer["model"].get("ignore_merges"))
    for row in _PRE_TOKENIZERS:
        if steps == steps_of(row) and ignore_merges == row.ignore_merges:
            return row.names[0]
    known = ", ".join(row.names[0] for row in _PRE_TOKENIZERS)
    raise FastopsValueError(f"its pre-tokenizer is none of those that fastops knows ({known})")


def named(name: object) -> PreTokenizer:
    for row in _PRE_TOKENIZERS:
        if name in row.names:
            return row
    raise FastopsValueError(f"fastops does not know its pre-tokenizer, {name!r:.60}")
