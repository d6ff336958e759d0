"""The files of a model folder."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from typing import Any

from fastops._errors import FastopsOSError, FastopsValueError
from fastops.checkpoints._containers.tensor import HEADER_LIMIT

Json = dict[str, Any]

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
# diffusers and sentence-transformers list in these the subfolders that make up a model.
_LISTS_OF_COMPONENTS = ("model_index.json", "modules.json")
# Some makers describe the quantization in a file of its own.
QUANTIZATION_FILES = (
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
)
_INDEX = "*.safetensors.*index*.json"
_STANDARD_STEM = r"(model|diffusion_pytorch_model|adapter_model|open_clip_model)"
# A variant is another copy of the weights, as in model.fp16.safetensors. The libraries have put
# its word in each of these places.
_SHARD, _WORD = r"(?:-\d{5}-of-\d{5})?", r"\.(?!index\.)([\w-]+?)"
_VARIANTS = (
    re.compile(rf"{_STANDARD_STEM}{_SHARD}{_WORD}{_SHARD}\.safetensors(?:\.index\.json)?"),
    re.compile(rf"{_STANDARD_STEM}\.safetensors(?:\.index)?{_WORD}(?:\.index)?\.json"),
)
# Other copies of the old weights, their checksums, and the state of download tools.
_LEFT_OUT = (
    *("model*.safetensors*", "*pytorch_model*", "tf_model*", "flax_model*", "rust_model*"),
    *("consolidated*", "*.gguf", "*.onnx*", "*.tflite", "onnx", "openvino", "original", "metal"),
    *("*.sha256", "*.md5", "*SUMS", "checklist.chk", "model.sig", ".git", ".cache"),
)
_USUAL = (
    *("*.safetensors", "*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt", "*.md", "*.yaml"),
    *("LICENSE*", ".gitattributes", ".DS_Store"),
)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _named(folder: Path, pattern: str) -> list[Path]:
    """The files that match `pattern`, except hidden ones such as the ._ files that macOS leaves."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def parse_json(data: bytes | str, origin: object) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FastopsValueError(f"{origin} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FastopsValueError(f"{origin} must hold a JSON object, not {type(value).__name__}")
    return value


def read_bytes(path: Path) -> bytes:
    """Read one of a folder's small files. A file past `HEADER_LIMIT` is refused."""
    try:
        if path.stat().st_size > HEADER_LIMIT:
            raise FastopsValueError(f"{path} is past the limit of {HEADER_LIMIT:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise FastopsOSError(f"{path} cannot be read: {error.strerror}") from error


def read_json(path: Path) -> Json:
    return parse_json(read_bytes(path), path)


def numbered_shards(path: Path) -> list[Path]:
    """Every file of the set that a name such as model-00001-of-00003.gguf belongs to."""
    if not (match := re.fullmatch(r"(.*-)\d{5}(-of-(\d{5})\..*)", path.name)):
        return [path]
    return [path.with_name(f"{match[1]}{i + 1:05}{match[2]}") for i in range(int(match[3]))]


def has_standard_name(name: str) -> bool:
    """Whether transformers, diffusers or PEFT looks for a file or index of this name."""
    return bool(re.match(rf"{_STANDARD_STEM}\.(.*\.)?safetensors", name))


def _variant(path: Path) -> str:
    """The word that marks the file as a variant, or "" for a plain file."""
    return next((m[2] for pattern in _VARIANTS if (m := pattern.fullmatch(path.name))), "")


def _weight_files(folder: Path) -> list[Path]:
    """The shards and indexes. Variants count only in a folder that has no plain weights."""
    found = _named(folder, "*.safetensors") + _named(folder, _INDEX)
    if plain := [path for path in found if not _variant(path)]:
        return plain
    if len(variants := sorted({_variant(path) for path in found})) > 1:
        raise FastopsValueError(
            f"{folder} has several variants of its weights ({', '.join(variants)}) and no plain"
            " one; name one of its files"
        )
    return found


def find_index(folder: Path) -> Path | None:
    """The folder's index of shards; None if it has none, or has model.safetensors.

    As in transformers, model.safetensors takes precedence over any index.
    """
    if (folder / WEIGHTS).exists():
        return None
    if (usual := folder / INDEX).exists():
        return usual
    indexes = [path for path in _weight_files(folder) if path.suffix == ".json"]
    if len(indexes) > 1:
        names = ", ".join(path.name for path in indexes)
        raise FastopsValueError(f"{folder} has several indexes ({names}); leave one")
    return indexes[0] if indexes else None


def is_only_components(folder: Path) -> bool:
    """Whether all the weights of the model in `folder` are in subfolders."""
    listed = any((folder / name).is_file() for name in _LISTS_OF_COMPONENTS)
    return listed and not _named(folder, "*.safetensors") and not find_index(folder)


def component_folders(folder: Path, shards: set[Path]) -> list[Path]:
    """The subfolders, at any depth, with .safetensors files that are not among `shards`."""
    files, _ = other_files([folder], shards)
    weights = (file for file in files if file.suffix == ".safetensors" and len(file.parts) > 1)
    visible = (file for file in weights if not any(part.startswith(".") for part in file.parts))
    return sorted({folder / file.parent for file in visible} - {shard.parent for shard in shards})


def shard_paths(index: Json, path: Path) -> dict[str, Path]:
    """The shard of each tensor that the index at `path` names."""
    shards = index.get("weight_map")
    if not isinstance(shards, dict) or {type(name) for name in shards.values()} != {str}:
        raise FastopsValueError(f"{path} has no weight_map from tensor names to file names")
    paths = {name: path.parent / name for name in shards.values()}
    for name in paths:
        # Only the name is judged: the file may be a link to elsewhere, as in a hub's cache.
        # A Windows path knows both separators.
        if (parts := PureWindowsPath(name)).anchor or ".." in parts.parts:
            raise FastopsValueError(f"{path} names {name!r}, which is outside its folder")
    return {tensor: paths[name] for tensor, name in shards.items()}


def unindexed_shards(folder: Path) -> list[Path]:
    if (single := folder / WEIGHTS).exists():
        return [single]
    if not (found := _weight_files(folder)):
        inner = ", ".join(sorted({path.parent.name for path in folder.glob("*/*.safetensors")}))
        advice = f"name one of its folders ({inner})" if inner else "pickles are never read"
        if not inner and (ggufs := _named(folder, "*.gguf")):
            advice = f"name one of its files, such as {ggufs[0].name}"
        raise FastopsValueError(f"{folder} has no .safetensors file; {advice}")
    from_zero = any("-00000-of-" in path.name for path in found)  # then the count is unclear
    return found if from_zero else sorted({s for path in found for s in numbered_shards(path)})


def other_files(folders: Sequence[Path], known: set[Path]) -> tuple[list[Path], list[Path]]:
    """The files to copy beside new shards, and what to leave out.

    `folders` are those whose weights are written anew. The first holds the others, and the results
    are relative to it.
    """
    folder = folders[0]
    copied: list[Path] = []
    left_out: list[Path] = []
    pending = sorted(folder.iterdir(), reverse=True)
    while pending:
        if (path := pending.pop()) in known:
            continue
        if path.parent in folders and (_matches(path.name, _LEFT_OUT) or _variant(path)):
            left_out.append(path.relative_to(folder))
        elif path.is_dir() and not path.is_symlink():
            pending += sorted(path.iterdir(), reverse=True)
        else:
            (copied if path.is_file() else left_out).append(path.relative_to(folder))
    return copied, left_out


def check_replaceable(folder: Path, written: Iterable[Path]) -> None:
    """Refuse a folder that is not a checkpoint, or that holds more than one."""
    names, replaced = sorted(os.listdir(folder)), {path.parts[0] for path in written}
    foreign = [name for name in names if name not in replaced and not _matches(name, _USUAL)]
    described = CONFIG in names or _named(folder, _INDEX) or replaced.issuperset(names)
    has_weights = _named(folder, "*.safetensors") or is_only_components(folder)
    if foreign or not (described and has_weights):
        raise FastopsValueError(
            f"{folder} is not a checkpoint (it holds {(foreign or names)[0]}), so --force does not"
            " remove it; choose another target"
        )
