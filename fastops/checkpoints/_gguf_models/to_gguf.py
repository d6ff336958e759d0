"""A transformers folder as a GGUF file."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fastops
from fastops._errors import FastopsValueError
from fastops.checkpoints._containers import views
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.folder import Json, other_files
from fastops.checkpoints._containers.gguf_file import GGUF, Field
from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Array, Tensor
from fastops.checkpoints._gguf_models import hyperparameters, vocabulary
from fastops.checkpoints._gguf_models.families import Family, family_of_config
from fastops.checkpoints._gguf_models.model import HEAD, Model, Weight
from fastops.checkpoints._layouts.companions import quantized_names
from fastops.checkpoints._report import some
from fastops.checkpoints._steps import spans

# Older releases of transformers saved these buffers, which follow from the config.
_BUFFERS = re.compile(r"\.(rotary_emb\.inv_freq|attn\.bias|attn\.masked_bias)$")
_VISION = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")
_STACK = re.compile(r"(.*\.experts)\.(gate_up|down)_proj")
_MIXTRAL = {".mlp.": ".block_sparse_moe.", "gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
# llama.cpp takes vectors only as float32. Its converter stores these small tables so too.
_IN_FLOAT32 = ("position_embd.weight", "ffn_gate_inp.weight", "ffn_gate_inp_shexp.weight")


class Origin(NamedTuple):
    """Where a GGUF tensor comes from. Its columns are in the order of the layer's inputs."""

    names: tuple[str, ...]  # in the folder, with one for each expert of a stack
    transposed: bool  # whether the folder holds it as inputs by outputs
    rows: Array | None  # row `i` is the folder's row `rows[i]`; None if the order is the same


@dataclass(eq=False, kw_only=True)
class GgufView(Checkpoint):
    folder: Checkpoint
    origins: dict[str, Origin] = field(default_factory=dict)


def _text_config(folder: Checkpoint) -> Json:
    if (config := folder.config) is None:
        raise FastopsValueError("it has no config.json")
    if config.get("model_type") == "gemma3" and isinstance(config.get("text_config"), dict):
        outer = {key: value for key, value in config.items() if key.endswith("_token_id")}
        return outer | config["text_config"] | {"model_type": "gemma3_text"}  # type: ignore[no-any-return]
    return config


def _by_usual_names(folder: Checkpoint, family: Family, warnings: list[str]) -> dict[str, Tensor]:
    """The tensors under the family's names, with one matrix for each expert.

    Only the keys are renamed: a tensor's own `name` stays as it is in the folder. A matrix that is
    cut from a stack of experts is named by its key.
    """
    root, found = family.layers.partition(".")[0], {}
    for name, tensor in folder.tensors.items():
        if _BUFFERS.search(name) or _VISION.match(name):
            continue
        name = re.sub(r"^(model\.)?language_model\.", "", name)
        if name != HEAD and not name.startswith(f"{root}."):  # a bare model has no such prefix
            name = f"{root}.{name}"
        if (stack := _STACK.fullmatch(name)) and len(tensor.shape) == 3:
            leaves = stack[2].split("_")
            shape = (tensor.shape[1] // len(leaves), tensor.shape[2])
            for index in range(tensor.shape[0] * len(leaves) if tensor.size else 0):
                expert, leaf = divmod(index, len(leaves))
                name = f"{stack[1]}.{expert}.{leaves[leaf]}_proj.weight"
                matrix = views.section(tensor, index * shape[0] * shape[1], shape)
                found[name] = matrix._replace(name=name)
        elif found.setdefault(name, tensor) is not tensor:
            raise FastopsValueError(f"it has both {found[name].name} and {tensor.name}")
    if any(map(_VISION.match, folder.tensors)):
        warnings.append(
            "the vision part was left out; llama.cpp's converter writes it with --mmproj"
        )
    if family.model_type == "mixtral":  # transformers 5 may save its in-memory tensor names
        pattern = re.compile(r"\.mlp\.|(?<=\d\.)(gate|up|down)_proj")
        return {pattern.sub(lambda match: _MIXTRAL[match[0]], n): t for n, t in found.items()}
    return found


def _equal(a: Tensor, b: Tensor) -> bool:
    alike = (a.shape, a.dtype) == (b.shape, b.dtype)
    return alike and all(a.read(*span).tobytes() == b.read(*span).tobytes() for span in spans(a))


def _settle_head(model: Model, found: dict[str, Tensor], embedding: Tensor) -> None:
    """Leave an output head in `found` only if the GGUF file needs one."""
    tied = model.config.get("tie_word_embeddings")
    if HEAD not in found and not tied:
        raise FastopsValueError(f"it lacks {HEAD}, and does not tie it to the embedding")
    if HEAD in found and (tied or model.family.head == "tied") and _equal(found[HEAD], embedding):
        del found[HEAD]
    if HEAD in found and model.family.head == "tied":
        raise FastopsValueError(f"llama.cpp would take the embedding in place of its {HEAD}")
    if model.family.head == "own":
        found.setdefault(HEAD, embedding)


def _taken(found: dict[str, Tensor], name: str, weight: Weight) -> Tensor:
    if name not in found:
        raise FastopsValueError(f"it lacks {name}")
    tensor, shape = found.pop(name), weight.shape[::-1] if weight.transposed else weight.shape
    if tensor.shape != shape or tensor.type not in WIDE_FLOATS:
        raise FastopsValueError(
            f"{tensor.name} is {tensor.type} {tensor.shape}, but its config calls for floats of"
            f" 16 bits or more, of shape {shape}"
        )
    return tensor


def _converted(weight: Weight, parts: list[Tensor]) -> Tensor:
    tensor, types = parts[0], {part.type for part in parts}
    if weight.stacked:
        type = "float32" if len(types) > 1 else tensor.type
        shape = (len(parts), *weight.shape)
        tensor = views.joined([views.as_type(part, type) for part in parts], shape)
    if weight.transposed:
        tensor = views.transposed(tensor)
    if weight.head_rows is not None:
        tensor = views.reordered(tensor, weight.head_rows)
    if len(tensor.shape) == 1 or weight.gguf_name.endswith(_IN_FLOAT32) or "float64" in types:
        tensor = views.as_type(tensor, "float32")
    if weight.offset:
        tensor = views.mapped(tensor, "float32", partial(fastops.add, np.float32(weight.offset)))
    return tensor._replace(name=weight.gguf_name)


def _origin(weight: Weight, parts: list[Tensor]) -> Origin:
    rows = None
    if weight.head_rows is not None:
        heads = np.arange(weight.shape[0]).reshape(-1, len(weight.head_rows))
        rows = heads[:, weight.head_rows].reshape(-1)
    return Origin(tuple(part.name for part in parts), weight.transposed, rows)


def _model_name(path: Path) -> str:
    path = path.absolute()
    if path.parent.name == "snapshots":  # in a hub's cache, as models--OWNER--NAME/snapshots/HASH
        return path.parent.parent.name.rpartition("--")[2]
    return path.name.encode(errors="replace").decode()


def _view(folder: Checkpoint) -> GgufView:
    config = _text_config(folder)
    family = family_of_config(config)
    view = GgufView(folder.path, GGUF, is_folder=False, folder=folder)
    found = _by_usual_names(folder, family, view.warnings)
    name = next(iter(family.outer))
    if name not in found or len(found[name].shape) != 2:
        raise FastopsValueError(f"it lacks {name}")
    embedding = found[name]
    model = Model(family, config | {"vocab_size": embedding.shape[0]})
    _settle_head(model, found, embedding)
    for weight in model.weights():
        if weight.names != (HEAD,) or HEAD in found:
            parts = [_taken(found, name, weight) for name in weight.names]
            view.tensors[weight.gguf_name] = _converted(weight, parts)
            view.origins[weight.gguf_name] = _origin(weight, parts)
    for tensor in found.values():
        raise FastopsValueError(f"llama.cpp's {family.architecture} has no place for {tensor.name}")

    others, _ = other_files([folder.path], set(folder.shards))
    if unread := [path.as_posix() for path in others if path.suffix == ".safetensors"]:
        view.warnings.append(f"the GGUF file has none of the weights in {some(unread)}")
    keys, constants = hyperparameters.to_gguf(model, view.warnings)
    for name, values in constants.items():
        view.tensors[name] = views.constant(Tensor(name, (), values.dtype), values)
    metadata = {"general.architecture": family.architecture, "general.type": "model"}
    metadata |= {f"{family.architecture}.{key}": value for key, value in keys.items()}
    metadata |= vocabulary.to_gguf(
        folder.path, model.config, _model_name(folder.path), view.warnings
    )
    view.shards[folder.path] = {key: Field.of(value) for key, value in metadata.items()}
    return view


def as_gguf(folder: Checkpoint) -> GgufView:
    """The folder's model, with GGUF's names, order of rows and metadata."""
    if names := quantized_names(folder):
        raise FastopsValueError(
            f"{folder.path} is quantized ({names[0]}); dequantize it, to a folder or a .gguf file"
        )
    try:
        return _view(folder)
    except (FastopsValueError, UnicodeError) as error:
        raise FastopsValueError(
            f"{folder.path} cannot become a GGUF file: {error}. llama.cpp's convert_hf_to_gguf.py"
            " knows more models"
        ) from error
