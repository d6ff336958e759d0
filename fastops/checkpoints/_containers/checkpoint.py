"""A checkpoint's files, with the place of every tensor."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fastops._errors import FastopsOSError, FastopsTypeError, FastopsValueError, MissingFileError
from fastops.checkpoints._containers import folder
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
        raise FastopsTypeError(
            f"a {container.suffix} file cannot name the type {name}; its float types are {floats}"
            + ". Write a .safetensors file instead" * other
        )


@dataclass
class Checkpoint:
    path: Path
    container: Container
    is_folder: bool
    index: tuple[str, Json] | None = None  # its file's name, and its contents
    shards: dict[Path, Metadata] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @property
    def metadata(self) -> Metadata:
        """That of the first shard."""
        return next(iter(self.shards.values()))

    def _described_by(self, name: str) -> Json | None:
        path = (self.path if self.is_folder else self.path.parent) / name
        if self.container is not SAFETENSORS or not path.is_file():
            return None
        try:
            return folder.read_json(path)
        except FastopsValueError:
            if self.is_folder:
                raise
            return None  # what lies beside a lone file may have nothing to do with it

    @cached_property
    def config(self) -> Json | None:
        """The config.json of a folder, or the one beside a lone file."""
        return self._described_by(CONFIG)

    @cached_property
    def quantization(self) -> Json:
        """What the maker says of its quantization. It is empty if nothing is said."""
        if self.container is SAFETENSORS and (text := (self.metadata or {}).get(QUANTIZATION)):
            return folder.parse_json(text, f"the {QUANTIZATION} of {self.path}")
        for config in configs_in(self.config or {}):
            for key in (QUANTIZATION, "compression_config"):
                if isinstance(found := config.get(key), dict):
                    return found
        return next(filter(None, map(self._described_by, folder.QUANTIZATION_FILES)), {})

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
    """A model's config, and those of its parts, such as the text model of one that also sees."""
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


def read_checkpoint(source: PathLike, container: Container | None = None) -> Checkpoint:
    """Read the headers. A file's kind is `container`, or else is told by its suffix."""
    path = Path(source)
    if not os.path.exists(path):
        raise MissingFileError(f"{path} does not exist")
    try:
        return (
            _read_folder(path)
            if path.is_dir()
            else _read_file(path, container or container_of(path))
        )
    except MissingFileError:
        raise
    except OSError as error:
        raise FastopsOSError(f"{path} cannot be read: {error}") from error
