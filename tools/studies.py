"""What the tools that measure quality share: texts that every Python has, and files made once."""

import importlib
import inspect
from pydoc_data.topics import topics

_MODULES = ("heapq", "shutil", "textwrap", "calendar", "statistics", "ftplib", "tempfile", "pickle")
# Docstrings are short, so the chats need more modules than the code does to reach 16,000 tokens.
_MORE_FOR_CHATS = ("difflib", "functools", "logging", "random", "subprocess", "threading")


def made(path, make):
    """Call `make` unless `path` exists. An interrupted call leaves nothing under that name."""
    if not path.exists():
        make(partial := path.with_stem(f"partial-{path.stem}"))
        partial.rename(path)
    return path


def default_text(kind, tokenizer=None):
    """Python's manual, its library's source, and questions that its docstrings answer."""
    modules = list(map(importlib.import_module, _MODULES))
    if kind == "prose":
        return " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    if kind == "code":
        return "\n".join(map(inspect.getsource, modules))
    turns = []
    for module in [*modules, *map(importlib.import_module, _MORE_FOR_CHATS)]:
        for name in module.__all__:
            if callable(x := getattr(module, name)) and len(answer := inspect.getdoc(x) or "") > 80:
                question = f"What does `{module.__name__}.{name}` do in Python?"
                turns.append({"role": "user", "content": question})
                turns.append({"role": "assistant", "content": answer})
    if not tokenizer.chat_template:
        return "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)
    chats = (turns[i : i + 4] for i in range(0, len(turns), 4))
    return "".join(tokenizer.apply_chat_template(chat, tokenize=False) for chat in chats)
