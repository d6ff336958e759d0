"""What rewritten code does in place of reading or setting an attribute.

`for_call(tape, function)` gives what to call in place of a property's function.
"""

import enum
import sys
from collections.abc import Callable
from functools import cached_property
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from fastops._fusion import libraries
from fastops._fusion.breaks import run_plain
from fastops._fusion.containers import ATOMS, is_atom
from fastops._fusion.operations import is_container, note_change, stored
from fastops._fusion.overloads import attribute_of
from fastops._fusion.recorded import Lazy
from fastops._fusion.steps import attribute, step
from fastops._fusion.tape import Tape

_ForCall = Callable[[Tape, Any], Any]

_MISSING: Any = object()
_LAYOUT = ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "__class__")
# Descriptors from these modules run no Python code when an attribute is read.
_PLAIN_DESCRIPTORS = (
    "builtins",
    "collections",
    "_collections",
    "functools",
    "fastops._fusion.fused",
)


def of_class(kind: type[Any], name: str) -> Any:
    """What a class has under this name, without running a descriptor."""
    for base in kind.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return _MISSING


def _of_array(tape: Tape, array: Any, name: str) -> Any:
    if name in _LAYOUT or callable(getattr(np.ndarray, name, None)):
        return getattr(array, name)
    if name not in ("T", "mT", "real", "imag"):
        tape.has_effect()
    return run_plain(attribute(name), (array,), {})


def get(tape: Tape, for_call: _ForCall, owner: Any, name: str) -> Any:
    if type(owner) is libraries.Extremes and name not in owner._fields:
        owner = owner.values
    kind = type(owner)
    if kind is not ModuleType and not isinstance(owner, type):
        if is_atom(kind) or (is_container(kind) and not hasattr(owner, "__dict__")):
            if kind is float and tape.reads:
                tape.reads.pin(owner)
            if not isinstance(of_class(kind, name), property) or is_atom(kind):
                value = getattr(owner, name)
                if tape.reads and isinstance(owner, enum.Enum):
                    tape.reads.note(f"{tape.reads.constant(owner)}.{name}", value)
                elif tape.reads and name not in getattr(kind, "_fields", [name]):
                    tape.reads.note_of_class(kind, name)
                return value
        owner = tape.use(owner)
        if isinstance(owner, Lazy):
            return attribute_of(owner, name)
        if type(owner) is np.ndarray:
            return _of_array(tape, owner, name)
        member = of_class(type(owner), name)
        if type(member) is property and member.fget and not libraries.is_array_type(kind):
            if tape.reads:
                tape.reads.note_of_class(kind, name)
                tape.reads.note_attribute(member, "fget", member.fget)
            return for_call(tape, member.fget)(owner)
        if _runs_code(owner, member, name):
            tape.has_effect()
            if tape.written and not tape.is_valueless:
                tape.flush(f"reading {name!r} runs code that may read an array it has written to")
    try:
        value = getattr(owner, name)
    except AttributeError:
        if tape.reads and (variable := tape.reads.names.get(id(owner))):
            tape.reads.require(f"not hasattr({variable}, {name!r})")
        else:
            tape.has_effect()
        raise
    if tape.reads:
        tape.reads.note_attribute(owner, name, value)
    return value


def _runs_code(owner: Any, member: Any, name: str) -> bool:
    """Whether getting this attribute runs Python code that is not rewritten."""
    kind = type(owner)
    if type(of_class(kind, "__getattribute__")).__name__ == "function":
        return True
    if name in getattr(owner, "__dict__", ()):
        return False
    if member is _MISSING:
        # The `__getattr__` of PyTorch's modules is harmless, since it only looks a parameter up.
        module = getattr(sys.modules.get("torch.nn"), "Module", None)
        return of_class(kind, "__getattr__") not in (_MISSING, getattr(module, "__getattr__", None))
    is_plain = type(member).__module__ in _PLAIN_DESCRIPTORS
    if isinstance(member, property | cached_property) or not is_plain:
        return hasattr(type(member), "__get__")
    return False


def get_or_default(tape: Tape, for_call: _ForCall, owner: Any, name: Any, *default: Any) -> Any:
    if type(name) is not str or not name.isidentifier():
        tape.has_effect()
        return getattr(owner, name, *default)
    try:
        return get(tape, for_call, owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def has(tape: Tape, for_call: _ForCall, owner: Any, name: Any) -> bool:
    if isinstance(lazy := tape.use(owner), Lazy):
        return hasattr(lazy.plain_type(), name) or (
            lazy.like is not None and hasattr(lazy.like, name)
        )
    return get_or_default(tape, for_call, owner, name, _MISSING) is not _MISSING


def store_directly(tape: Tape, owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__`, as a frozen dataclass calls it."""
    note_change(tape, owner)
    if type(value) not in ATOMS:
        tape.escapes.note(owner, "attribute", name)
    object.__setattr__(owner, name, stored(value))


def store(tape: Tape, for_call: _ForCall, value: Any, owner: Any, name: str) -> None:
    owner, kind = tape.use(owner), type(owner)
    member, setter = of_class(kind, name), of_class(kind, "__setattr__")
    if type(member) is property and member.fset and not libraries.is_array_type(kind):
        tape.has_effect()
        for_call(tape, member.fset)(owner, value)
        return
    is_plain = type(member) is MemberDescriptorType or not hasattr(type(member), "__set__")
    is_array = isinstance(owner, Lazy) or libraries.is_array_type(kind)
    if is_plain and not is_array and type(setter).__name__ == "wrapper_descriptor":
        note_change(tape, owner)
        if type(value) not in ATOMS:
            tape.escapes.note(owner, "attribute", name)
        setattr(owner, name, stored(value))
        return
    if isinstance(owner, Lazy) and name == "shape":
        step(setattr, (owner, name, value), {})
        return
    tape.has_effect()
    if type(owner) is np.ndarray and not tape.is_valueless:  # the graph must not see a new shape
        tape.flush(f"it sets the {name} of an array")
    run_plain(setattr, (owner, name, tape.use(value)), {}, f"setting {name!r} cannot be fused")
