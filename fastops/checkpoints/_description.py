"""What a new checkpoint says of itself: its metadata, config and index."""

import copy
import json
import re
from pathlib import Path

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers import folder
from fastops.checkpoints._containers.checkpoint import QUANTIZATION, Checkpoint, configs_in
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._containers.gguf_file import GGUF, Field

# Metadata about a file's own tensors, such as modelspec.hash_sha256 and sshs_model_hash.
_OF_TENSORS = re.compile(r"(?i)(hash|sha\d+|md5|crc32|blake\d|checksum|digest|dtype|precision)$")
# Keys about the training or about other files stay true when the tensors change. Training scripts
# use the prefix ss_.
_OF_OTHERS = re.compile(r"(?i)^ss_|^tokenizer|base|source|origin|parent|dataset|train|commit|git")
_OF_QUANTIZATION = re.compile(
    rf"{QUANTIZATION}|_quantization_metadata|quantize\..*|general\.quantization_version"
)


class Description:
    """The metadata, config and index of a new checkpoint. They start as those of the source."""

    def __init__(self, source: Checkpoint) -> None:
        self.source = source
        self.metadata = copy.deepcopy(source.shards)
        self.config = copy.deepcopy(source.config) if source.is_folder else None
        self.index = copy.deepcopy(source.index)
        self.dropped: list[str] = []
        self.renamed: dict[Path, str] = {}  # the new names of some of the source's shards
        self._tables = [table for table in self.metadata.values() if table is not None]
        if self.index:
            if not isinstance(self.index[1].get("metadata"), dict):
                self.index[1]["metadata"] = {}
            self._tables.append(self.index[1]["metadata"])
        if source.container is GGUF:  # the parts of a split file become one
            self._drop(re.compile(r"split\..*"))

    def _drop(self, pattern: re.Pattern[str]) -> None:
        for table in self._tables:
            for key in list(filter(pattern.fullmatch, table)):
                del table[key]

    def tensors_changed(self) -> None:
        """Drop the metadata that describes the old tensors, such as their hashes."""
        keys = {key for table in self._tables for key in table}
        self.dropped = sorted(k for k in keys if _OF_TENSORS.search(k) and not _OF_OTHERS.search(k))
        for table in self._tables:
            for key in self.dropped:
                table.pop(key, None)

    def drop_quantization(self) -> None:
        self._drop(_OF_QUANTIZATION)
        for config in configs_in(self.config or {}):
            config.pop(QUANTIZATION, None)
            config.pop("compression_config", None)
            config.pop("expert_dtype", None)  # DeepSeek-V4 states it outside the others

    def use_standard_file_names(self) -> None:
        """Give the files transformers' usual names.

        GPTQ's loaders find a file of any name, but the loaders of a float model do not.
        """
        if self.config is None or "model_type" not in self.config:
            return
        if self.index:
            if not folder.has_standard_name(self.index[0]):
                self.index = folder.INDEX, self.index[1]
        elif len(self.metadata) > 1:
            self.index = folder.INDEX, {}
        elif not folder.has_standard_name((shard := next(iter(self.metadata))).name):
            self.renamed[shard] = folder.WEIGHTS

    def set_quantization(self, config: Json) -> None:
        if self.config is not None:
            self.config[QUANTIZATION] = config
        else:  # a lone file carries its own
            ((path, table),) = self.metadata.items()
            self.metadata[path] = (table or {}) | {QUANTIZATION: json.dumps(config)}

    def set_float_type(self, name: str) -> None:
        """Say which type the matrices have."""
        if self.source.container is GGUF:
            file_types = {"float32": "ALL_F32", "float16": "MOSTLY_F16", "bfloat16": "MOSTLY_BF16"}
            if name not in file_types:
                raise FastopsValueError(f"llama.cpp runs {', '.join(file_types)}, but not {name}")
            self.set_file_type(file_types[name])
        for config in configs_in(self.config or {}):
            config.update({key: name for key in ("dtype", "torch_dtype") if key in config})

    def set_importance(self, name: str, entries: int) -> None:
        """In a GGUF file, name the importance that was used, under llama-quantize's keys."""
        if self.source.container is GGUF:
            self._tables[0]["quantize.imatrix.file"] = Field.string(name)
            self._tables[0]["quantize.imatrix.entries_count"] = Field.uint32(entries)

    def set_file_type(self, name: str) -> None:
        """Set a GGUF file's `general.file_type`. `name` is llama.cpp's name for the type."""
        from gguf import GGML_QUANT_VERSION, LlamaFileType

        self._tables[0]["general.file_type"] = Field.uint32(LlamaFileType[name])
        if not name.endswith(("F32", "F16")):
            self._tables[0]["general.quantization_version"] = Field.uint32(GGML_QUANT_VERSION)
