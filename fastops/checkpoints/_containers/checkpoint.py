"""A checkpoint's files, with the place of every tensor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fastops._errors import (
    FastopsError,
    FastopsOSError,
    FastopsTypeError,
    FastopsValueError,
    MissingFileError,
)
from fastops.checkpoints._containers import folder, hub
from fastops.checkpoints._containers.folder import CONFIG, Json
from fastops.checkpoints._containers.gguf_file import GGUF, value_of
from fastops.checkpoints._containers.npy_file import NPY
from fastops.checkpoints._containers.safetensors_file import SAFETENSORS
from fastops.checkpoints._containers.tensor import Container, Metadata, Tensor, stamp_of

PathLike = str | os.PathLike[str]
QUANTIZATION = "quantization_config"  # the key in config.json, or in a lone file's metadata
CONTAINERS = {container.suffix: container for container in (SAFETENSORS, GGUF, NPY)}


def container_of(path: Path) -> Container:
    if container := CONTAINERS.get(path.suffix.lower()):
        return container
    raise FastopsValueError(f"{path} must end in .safetensors, .gguf or .npy")


def check_type(container: Container, name: str) -> None:
    if name not in container.types():
        floats = ", ".join(known for known in container.types() if "float" in known)
        other = container is NPY and name in SAFETENSORS.types()
        message = f"a {container.suffix} file cannot name the type {name}"
        advice = ". Write a .safetensors file instead" if other else ""
        raise FastopsTypeError(f"{message}; its float types are {floats}{advice}")


@dataclass(eq=False)
class Checkpoint:
    path: Path
    container: Container
    is_folder: bool
    index: tuple[str, Json] | None = None  # its file's name, and its contents
    shards: dict[Path, Metadata] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    # When a GGUF file is presented as a model folder, this holds the text of each tokenizer file
    # that was made from its metadata, by file name. Those files are not on disk.
    generated: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # about what was not read or carried over

    @property
    def files(self) -> list[Path]:
        """The shards, and a folder's index and config. The config need not exist."""
        names = [self.index[0]] if self.index else []
        if self.is_folder:
            names.append(CONFIG)
        return [*self.shards, *(self.path / name for name in names)]

    @property
    def metadata(self) -> Metadata:
        """The first shard's metadata."""
        return next(iter(self.shards.values()), None)

    def _described_by(self, name: str) -> Json | None:
        path = (self.path if self.is_folder else self.path.parent) / name
        if self.container is not SAFETENSORS or not path.is_file():
            return None
        try:
            return folder.read_json(path)
        except FastopsError:
            if self.is_folder:
                raise
            return None  # what lies beside a lone file may have nothing to do with it

    @cached_property
    def config(self) -> Json | None:
        """The config.json of a folder, or the one beside a lone file."""
        return self._described_by(CONFIG)

    def quantization_settings(self) -> Iterator[Json]:
        """Each description of the quantization that the files hold, the authoritative one first."""
        if self.container is SAFETENSORS and (text := (self.metadata or {}).get(QUANTIZATION)):
            yield folder.parse_json(text, f"the {QUANTIZATION} of {self.path}")
            return  # such a file describes itself, whatever lies beside it
        for config in configs_in(self.config or {}):
            for key in (QUANTIZATION, "compression_config"):
                if isinstance(found := config.get(key), dict):
                    yield found
        yield from filter(None, map(self._described_by, folder.QUANTIZATION_FILES))

    @cached_property
    def quantization(self) -> Json:
        """The quantizer's authoritative settings, or an empty dict if the files hold none."""
        return next(self.quantization_settings(), {})

    def add_shard(self, path: Path) -> None:
        if not path.is_file():
            raise MissingFileError(f"{self.path} lacks the shard {path.name}")
        # The stamp is taken first, so a change while the header is read is noticed too.
        with path.open("rb") as file:
            stamp = stamp_of(file)
        tensors, self.shards[path] = self.container.read(path)
        for tensor in (tensor._replace(stamp=stamp) for tensor in tensors):
            if (first := self.tensors.setdefault(tensor.name, tensor)) is not tensor:
                raise FastopsValueError(f"{tensor.name} is in both {first.path} and {path}")


def configs_in(config: Json) -> list[Json]:
    """A model's config, and those of its parts, such as a vision model's `text_config`."""
    inner = (value for key, value in config.items() if key.endswith("_config"))
    return [config, *(value for value in inner if isinstance(value, dict))]


def _read_folder(path: Path) -> Checkpoint:
    checkpoint = Checkpoint(path, SAFETENSORS, is_folder=True)
    if (index_path := folder.find_index(path)) is None:
        for shard in folder.unindexed_shards(path):
            checkpoint.add_shard(shard)
        return checkpoint
    checkpoint.index = index_path.name, (index := folder.read_json(index_path))
    shards = folder.shard_paths(index, index_path)
    for shard in sorted(set(shards.values())):
        checkpoint.add_shard(shard)
    for name, shard in shards.items():
        if name not in checkpoint.tensors:
            raise FastopsValueError(f"{shard} lacks {name}, which {index_path.name} puts there")
    return checkpoint


def _read_file(path: Path, container: Container) -> Checkpoint:
    checkpoint = Checkpoint(path, container, is_folder=False)
    checkpoint.add_shard(path)
    if container is GGUF and (count := value_of(checkpoint.metadata, "split.count", 1)) > 1:
        if len(shards := folder.numbered_shards(path)) != count:
            raise FastopsValueError(
                f"{path} is one of {count} files, so its name must end as -00001-of-{count:05}.gguf"
            )
        checkpoint = Checkpoint(path, container, is_folder=False)
        for shard in shards:
            checkpoint.add_shard(shard)
    return checkpoint


def _located(source: PathLike) -> Path:
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        return hub.download(source)
    if not os.path.exists(path := Path(source)):
        raise MissingFileError(f"{path} does not exist")
    return path


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FastopsError:
        raise
    except OSError as error:
        raise FastopsOSError(f"{path} cannot be read: {error}") from error


def read_checkpoint(source: PathLike, container: Container | None = None) -> Checkpoint:
    """Read the headers. A file's kind is `container`, or else is told by its suffix."""
    with _reading(path := _located(source)):
        if path.is_dir():
            return _read_folder(path)
        return _read_file(path, container or container_of(path))


def read_with_components(source: PathLike) -> list[Checkpoint]:
    """The checkpoint, and then those in its subfolders. The first may have no tensors."""
    with _reading(path := _located(source)):
        if not path.is_dir():
            return [read_checkpoint(path)]
        root = Checkpoint(path, SAFETENSORS, is_folder=True)
        inner = folder.component_folders(path, set())
        if not (inner and folder.is_only_components(path)):
            root = _read_folder(path)
            inner = folder.component_folders(path, set(root.shards))
        found = [root]
        for subfolder in inner:
            try:
                found.append(_read_folder(subfolder))
            except FastopsValueError as error:  # it may hold unrelated files, such as adapters
                if not root.shards:
                    raise
                root.warnings.append(f"the weights in {subfolder} were not read: {error}")
        return found


def prefix_of(component: Checkpoint, root: Checkpoint) -> str:
    """What reports put before the names of a component's tensors, such as "unet/"."""
    if component.path == root.path:
        return ""
    return f"{component.path.relative_to(root.path).as_posix()}/"
