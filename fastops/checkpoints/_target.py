"""Where a new checkpoint may go, and which of the source's files go with it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fastops._errors import FastopsOSError, FastopsValueError
from fastops.checkpoints._containers import folder
from fastops.checkpoints._containers.checkpoint import (
    CONTAINERS,
    Checkpoint,
    PathLike,
    container_of,
)
from fastops.checkpoints._containers.folder import QUANTIZATION_FILES
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._containers.safetensors_file import SAFETENSORS


class Target:
    """A path at which a checkpoint made from `source` may be written."""

    def __init__(
        self,
        source: Checkpoint,
        path: PathLike,
        force: bool,
        inputs: Iterable[Path] = (),
        components: Sequence[Checkpoint] = (),
    ) -> None:
        """Refuse a path at which something would be lost.

        inputs: other files that are read, and so must not be replaced.
        components: checkpoints in the source's subfolders that are written anew, and not copied.
        """
        self.source, self.path, self.overwrite = source, Path(path), force
        self.sources = [source, *components]
        self.copied: list[Path] = []  # these paths and `left_out` are relative to the source
        self.left_out: list[Path] = []
        try:
            self._choose_container()
            self._check(list(inputs))
        except (OSError, RuntimeError, ValueError) as error:  # as for a loop of links, or a NUL
            if isinstance(error, FastopsValueError):
                raise
            raise FastopsOSError(f"{self.path} was not written: {error}") from error

    def _choose_container(self) -> None:
        source, path = self.source, self.path
        names_a_file = not path.is_dir() and (path.exists() or path.suffix.lower() in CONTAINERS)
        if source.is_folder and names_a_file and path.suffix.lower() != GGUF.suffix:
            raise FastopsValueError(
                f"{path} names a file, but the source is a folder; name a folder or a .gguf file"
            )
        self.is_folder = not names_a_file and (source.is_folder or source.container is GGUF)
        if not self.is_folder and path.is_dir():
            raise FastopsValueError(f"{path} is a folder, but the source is a file")
        self.container = SAFETENSORS if self.is_folder else container_of(path)
        if not (source.is_folder or self.is_folder) and GGUF in (self.container, source.container):
            self.check_same_kind()

    def _check(self, inputs: list[Path]) -> None:
        root, written = self.source.path, []
        if not self.is_folder:
            del self.sources[1:]  # a GGUF file takes the outermost model alone
        known = {file for checkpoint in self.sources for file in checkpoint.files}
        if self.source.is_folder and self.is_folder:
            folders = [checkpoint.path for checkpoint in self.sources]
            self.copied, self.left_out = folder.other_files(folders, known)
            written = [*self.copied, *(file.relative_to(root) for file in known)]
        self._check_apart([*known, *(root / file for file in self.copied), *inputs])
        if self.path.is_dir():
            self._check_existing_folder(written)

    def _check_apart(self, files: Iterable[Path]) -> None:
        place = self.path.resolve()
        for file in (self.source.path, *files):
            if not (file.exists() and place.exists()):
                continue
            if place.samefile(file):
                raise FastopsValueError(
                    f"{file} and {self.path} are the same file; choose another target"
                )
            if any(map(place.samefile, file.resolve().parents)):
                raise FastopsValueError(f"{self.path} holds {file}; choose another target")
        # A GGUF file may lie in the folder that it was made from, where llama.cpp's converter puts
        # it.
        if not self.is_folder and self.container is GGUF:
            return
        if any(parent.exists() and parent.samefile(self.source.path) for parent in place.parents):
            raise FastopsValueError(f"{self.path} is inside the source; choose another target")

    def _check_existing_folder(self, written: list[Path]) -> None:
        if os.path.ismount(self.path):
            raise FastopsValueError(f"{self.path} is a mount point; name a new folder inside it")
        if not any(self.path.iterdir()):
            self.overwrite = True  # nothing is lost
        elif self.overwrite:
            folder.check_replaceable(self.path, written)

    def check_same_kind(self) -> None:
        if self.container is not self.source.container:
            suffix = self.source.container.suffix
            raise FastopsValueError(f"{self.path} must end in {suffix}, as the source does")

    def leave_quantization_files(self) -> None:
        """Do not copy the files in which a maker described the source's quantization."""
        names = (*QUANTIZATION_FILES, "recipe.yaml")
        stale = {checkpoint.path / name for checkpoint in self.sources for name in names}
        self.copied = [file for file in self.copied if self.source.path / file not in stale]
