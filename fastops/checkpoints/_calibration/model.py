"""A model that transformers runs, whose blocks are in memory only while they are needed."""

import json
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import transformers
from torch import nn
from tqdm import tqdm

from fastops._errors import FastopsError, FastopsMemoryError, FastopsValueError
from fastops.checkpoints._calibration import weights
from fastops.checkpoints._calibration.matmul import FastLinear
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.folder import CONFIG
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._gguf_models.to_folder import as_folder
from fastops.checkpoints._transforms.floats import as_floats

OUTER = -1  # stands for the parts of a model that are in no block, such as its embedding
# No code in a model's folder is run, and nothing is downloaded.
_LOCAL: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


def _first_line(error: BaseException) -> str:
    return next(filter(None, map(str.strip, str(error).splitlines())), type(error).__name__)


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(
        error
    )


@contextmanager
def running() -> Iterator[None]:
    """Run models with no gradients, no logging or warnings, and a clear out-of-memory error."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with torch.no_grad(), FastLinear(), warnings.catch_warnings(action="ignore"):
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, FastopsError) or not _is_out_of_memory(error):
            raise
        raise FastopsMemoryError(
            f"memory ran out ({_first_line(error)}); use fewer --tokens"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


@contextmanager
def replacing_forward(modules: Iterable[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """Have each module call `forward(its position, its own forward, *args, **kwargs)` instead."""
    before = [(module, vars(module).get("forward")) for module in modules]
    for position, (module, _) in enumerate(before):
        vars(module)["forward"] = partial(forward, position, module.forward)
    try:
        yield
    finally:
        for module, own in before:
            del vars(module)["forward"]
            if own:
                vars(module)["forward"] = own


def _without_values(module: nn.Module, name: str, parameter: Any) -> Any:
    if parameter is None or parameter.is_meta:
        return None
    return nn.Parameter(parameter.to("meta"), requires_grad=False)


def _skeleton(config: Any) -> Any:
    """The model with real buffers, such as RoPE's frequencies, but with empty parameters."""
    kind: Any = transformers.AutoModelForCausalLM
    if type(config) not in kind._model_mapping:
        kind = transformers.AutoModelForImageTextToText
    if config.is_encoder_decoder or type(config) not in kind._model_mapping:
        raise ValueError(f"{config.model_type} is not a decoder-only language model")
    # Eager experts are plain matrix products. Attention is named too, since a config may ask for
    # a kernel from the hub.
    options = {"dtype": torch.float32, "experts_implementation": "eager"}
    build = partial(kind.from_config, config, trust_remote_code=False, **options)
    with nn.modules.module.register_module_parameter_registration_hook(_without_values):
        try:
            return build(attn_implementation="sdpa").eval()
        except ValueError:
            return build(attn_implementation="eager").eval()


def size_of(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _towers(network: Any) -> set[nn.Module]:
    """The modules of the inner models that do not read tokens, such as an encoder of images."""
    embedding, found = network.get_input_embeddings(), set[nn.Module]()
    for module in network.modules():
        if isinstance(module, transformers.PreTrainedModel) and embedding not in module.modules():
            found.update(module.modules())
    return found


def _blocks(network: Any) -> nn.ModuleList:
    """The largest list of layers in the part of the model that reads text."""
    towers = _towers(network)
    for part in (network.get_decoder(), network):
        if lists := [x for x in part.modules() if isinstance(x, nn.ModuleList) and x not in towers]:
            return max(lists, key=size_of)
    raise ValueError("it has no list of blocks")


def _runnable(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with float tensors. A GGUF file becomes a folder if fastops knows its family.

    transformers reads more families from GGUF, but drops some of their settings, such as the
    scaling of RoPE.
    """
    if checkpoint.container is not GGUF and (not checkpoint.is_folder or checkpoint.config is None):
        raise FastopsValueError(
            f"{checkpoint.path} cannot be run: that takes a .gguf file, or a model's folder with"
            " its config.json and tokenizer"
        )
    checkpoint = as_floats(checkpoint, np.dtype(np.float32))
    if checkpoint.container is GGUF:
        with suppress(FastopsValueError):
            return as_folder(checkpoint)
    return checkpoint


@contextmanager
def _files_of(checkpoint: Checkpoint) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The folder and the options with which transformers finds the config and the tokenizer."""
    if checkpoint.container is GGUF:
        first = next(iter(checkpoint.shards))
        yield first.parent, _LOCAL | {"gguf_file": first.name}
    elif checkpoint.generated:
        with tempfile.TemporaryDirectory(prefix="fastops-") as folder:
            for name, text in {
                CONFIG: json.dumps(checkpoint.config),
                **checkpoint.generated,
            }.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            yield Path(folder), _LOCAL
    else:
        yield checkpoint.path, _LOCAL


class Model:
    """A checkpoint's model. Quantized layers are decoded as they are read."""

    def __init__(self, checkpoint: Checkpoint, reads_text: bool = True) -> None:
        """Only a model that `reads_text` needs a tokenizer."""
        self.path = checkpoint.path
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        checkpoint = _runnable(checkpoint)
        with _files_of(checkpoint) as (folder, options):
            with self.explaining("build"):
                config = transformers.AutoConfig.from_pretrained(folder, **options)
                vars(config).pop("quantization_config", None)
                self.network = _skeleton(config)
                self.blocks = _blocks(self.network)
                self._loaders = weights.loaders_of(self.network, checkpoint)
            if reads_text:
                with self.explaining("load the tokenizer of"):
                    self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
                    if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder) + 1:
                        raise ValueError("its files are missing")
        self.config = self.network.config.get_text_config()
        self._prefix = next(f"{n}." for n, x in self.network.named_modules() if x is self.blocks)
        # Every name of each parameter or stored buffer. Tied parameters have several.
        aliases = defaultdict(list)
        self._empty = self.network.state_dict(keep_vars=True)
        for name, value in self._empty.items():
            aliases[id(value)].append(name)
        self._aliases = {name: names for names in aliases.values() for name in names}
        self._names: dict[int, list[str]] = defaultdict(list)  # by block
        for name in self._empty:
            self._names[self._block_of(name)].append(name)
        self._loaded: dict[int, dict[str, torch.Tensor]] = {}
        for module in self.network.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(self.device))

    @contextmanager
    def explaining(self, verb: str) -> Iterator[None]:
        """Report errors as "transformers cannot `verb`" the model. It raises all types of them."""
        try:
            yield
        except Exception as error:
            is_of_the_system = isinstance(error, OSError) and error.errno  # such as a full disk
            if isinstance(error, FastopsError) or is_of_the_system or _is_out_of_memory(error):
                raise
            cause = _first_line(error)
            if "trust_remote_code" in str(error):
                cause = "it needs code of its own, which fastops never runs"
            raise FastopsValueError(f"transformers cannot {verb} {self.path}: {cause}") from error

    @property
    def vocabulary(self) -> int:
        return int(self.network.get_input_embeddings().weight.shape[0])

    @property
    def width(self) -> int:
        return int(self.network.get_input_embeddings().weight.shape[1])

    def _block_of(self, name: str) -> int:
        if not name.startswith(self._prefix):
            return OUTER
        return int(name.removeprefix(self._prefix).partition(".")[0])

    def _set(self, name: str, value: torch.Tensor) -> None:
        path, _, attribute = name.rpartition(".")
        setattr(self.network.get_submodule(path), attribute, value)

    def load(self, block: int) -> dict[str, torch.Tensor]:
        """Put a block's values in place. The result has each parameter under one of its names."""
        if block in self._loaded:
            return self._loaded[block]
        names, loaded = self._names[block], {}
        found: dict[str, torch.Tensor] = {}
        for name in names:
            # A tied parameter may be stored under any of its names, or under several.
            stored = next((n for n in (name, *self._aliases[name]) if n in self._loaders), None)
            if stored and stored not in found:
                found.update(self._loaders[stored]())
        for name in names:
            stored = next((n for n in (name, *self._aliases[name]) if n in found), None)
            first = self._aliases[name][0]
            if stored and first in loaded and torch.equal(found[first], found[stored]):
                stored = first  # as in transformers, stored copies stay tied if they are equal
            if stored and stored not in loaded:
                loaded[stored] = self._checked(name, found[stored])
            if stored:
                self._set(name, loaded[stored])
            elif self._empty[name].is_meta:
                raise FastopsValueError(f"{self.path} cannot be run: it has no tensor for {name}")
        self._loaded[block] = loaded
        return loaded

    def _checked(self, name: str, value: torch.Tensor) -> torch.Tensor:
        empty = self._empty[name]
        if value.shape != empty.shape:
            raise FastopsValueError(
                f"{self.path} cannot be run: {name} has shape {tuple(value.shape)}, but its config"
                f" asks for {tuple(empty.shape)}"
            )
        value = value.to(self.device, empty.dtype).contiguous()
        return nn.Parameter(value, False) if isinstance(empty, nn.Parameter) else value

    def unload(self, block: int) -> None:
        self._loaded.pop(block, None)
        for name in self._names[block]:
            if self._empty[name].is_meta:
                self._set(name, self._empty[name])

    def has_room(self) -> bool:
        """Whether to keep data that could be read again: only on a GPU that is under half full."""
        if self.device.type != "cuda":
            return False
        return 2 * torch.cuda.memory_allocated() < torch.cuda.memory_reserved() + self._free()

    def _free(self) -> int:
        if self.device.type == "cuda":
            return int(torch.cuda.mem_get_info()[0])
        return int(psutil.virtual_memory().available)

    def check_memory(self, floats: int) -> None:
        if (needed := 4 * floats) > (free := self._free()):
            sizes = [tqdm.format_sizeof(size, "B") for size in (needed, free)]
            remedy = "use fewer --tokens"
            if self.device.type == "cuda":
                remedy += ", or run on the CPU with CUDA_VISIBLE_DEVICES set to nothing"
            raise FastopsMemoryError(
                f"running {self.path} takes about {sizes[0]} of memory on the {self.device.type}"
                f" device, but {sizes[1]} is free; {remedy}"
            )

    @contextmanager
    def whole(self) -> Iterator[Any]:
        """The network, ready to be called. Each block is loaded when its turn comes."""

        def run(block: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            self.load(block)
            result = forward(*args, **kwargs)
            if not self.has_room():
                self.unload(block)
            return result

        self.load(OUTER)
        try:
            with replacing_forward(self.blocks, run):
                yield self.network
        finally:
            for block in range(len(self.blocks)):
                self.unload(block)
