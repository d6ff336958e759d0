"""The tuning file. If it is damaged, of another version or unwritable, only time is lost.

    {"version": 1, "devices": {"<device>; <driver>": {"<kernel>/<size class>":
        {"width": 4, "items": 1, "local": 256, "effort": 2}}}}

A later format takes another file name, so that releases can share a cache folder.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from fastops import _storage
from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.geometry import Tuning
from fastops._settings import cache_dir

_VERSION = 1


def path() -> Path:
    return cache_dir() / f"tuning-v{_VERSION}.json"


def _read(file: Path) -> dict[str, dict[str, Any]]:
    try:
        content = json.loads(file.read_bytes())
        if content["version"] == _VERSION:
            return {name: {**entries} for name, entries in content["devices"].items()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    return {}


_known = cache(_read)


def _label(device: Device) -> str:
    return f"{device.name}; {device.driver}"


def look_up(device: Device, key: str) -> tuple[Tuning, int] | None:
    """The stored tuning, and the effort that found it."""
    try:
        entry = _known(path())[_label(device)][key]
        return Tuning(*(int(entry[name]) for name in Tuning._fields)), int(entry["effort"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def store(device: Device, key: str, tuning: Tuning, effort: int) -> None:
    known = _known(path())
    for name, entries in _read(path()).items():  # other processes write here too
        known.setdefault(name, {}).update(entries)
    known.setdefault(_label(device), {})[key] = {**tuning._asdict(), "effort": effort}
    content = json.dumps({"version": _VERSION, "devices": known}, indent=1, sort_keys=True)
    _storage.replace_file(path(), content.encode())
