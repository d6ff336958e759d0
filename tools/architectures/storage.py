"""Writes facts.json, with one line for each model type."""

import json
from collections import defaultdict
from pathlib import Path

from fastops.checkpoints._architectures import facts

PATH = Path(facts.__file__).with_name("facts.json")


def braced(names):
    """The inverse of `templates.expanded`."""
    rests = defaultdict(set)
    for name in sorted(names):
        word, dot, rest = name.partition(".")
        rests[word + dot].add(rest)
    parts = []
    for start, ends in rests.items():
        inner = braced(ends) if start.endswith(".") else ""
        several = len({end.partition(".")[:2] for end in ends}) > 1
        parts.append(f"{start}{{{inner}}}" if several else start + inner)
    return ",".join(parts)


def _encoded(value):
    if isinstance(value, set | frozenset):
        return braced(value)
    if isinstance(value, dict):
        return {key: _encoded(value[key]) for key in sorted(value)}
    return value


def _tidied(fields):
    return {key: fields[key] for key in facts.Facts._fields if fields.get(key)}


def update(model_type, **fields):
    """Change the facts in this process. An empty field is left out."""
    merged = facts.stored().get(model_type, {}) | _encoded(fields)
    facts.stored()[model_type] = _tidied(merged)
    facts.facts_of.cache_clear()


def save():
    lines = (
        f"{json.dumps(name)}:{json.dumps(fields, separators=(',', ':'))}"
        for name, fields in sorted(facts.stored().items())
    )
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
