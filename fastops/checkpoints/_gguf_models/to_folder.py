"""A GGUF file as a transformers folder."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

import fastops
from fastops._errors import FastopsValueError
from fastops.checkpoints._containers import views
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.folder import WEIGHTS, Json
from fastops.checkpoints._containers.safetensors_file import SAFETENSORS
from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Tensor
from fastops.checkpoints._gguf_models import hyperparameters, rope, tokenizer_files
from fastops.checkpoints._gguf_models.families import Family, family_of_gguf
from fastops.checkpoints._gguf_models.model import HEAD, Weight

_EMBEDDING, _OUTPUT = "token_embd.weight", "output.weight"
# A tensor of the first layer that is there only if the config has this key set.
_BIASES = {"attention_bias": "attn_q", "qkv_bias": "attn_q", "mlp_bias": "ffn_up"}
# Older files do not state these sizes. Each is the height of a matrix of the first layer.
_HEIGHTS = {
    "moe_intermediate_size": "ffn_up_exps",
    "shared_expert_intermediate_size": "ffn_up_shexp",
}


def _facts(family: Family, tensors: dict[str, Tensor]) -> Json:
    """The keys of the config that can be inferred from the tensors' names and shapes."""
    if _EMBEDDING not in tensors or len(tensors[_EMBEDDING].shape) != 2:
        raise FastopsValueError(f"it lacks {_EMBEDDING}")
    facts: Json = {"vocab_size": tensors[_EMBEDDING].shape[0]}
    facts["tie_word_embeddings"] = _OUTPUT not in tensors
    facts |= {key: f"blk.0.{_BIASES[key]}.bias" in tensors for key in family.biases}
    for key, name in _HEIGHTS.items():
        tensor = tensors.get(f"blk.0.{name}.weight")
        if key in family.keys and tensor and len(tensor.shape) >= 2:
            facts[key] = tensor.shape[-2]
    return facts


def _restored(weight: Weight, tensor: Tensor) -> Iterator[Tensor]:
    if tensor.type not in WIDE_FLOATS:
        raise FastopsValueError(f"{tensor.name} is {tensor.type}, which only dequantize takes")
    shape = (len(weight.names), *weight.shape) if weight.stacked else weight.shape
    # ggml drops axes of length 1 at the front.
    if tensor.shape not in (shape, shape[1:] if shape[0] == 1 else shape):
        raise FastopsValueError(f"{tensor.name} has shape {tensor.shape}, not {shape}")
    if weight.offset:
        tensor = views.as_type(tensor, "float32")
        tensor = views.mapped(tensor, "float32", partial(fastops.add, np.float32(-weight.offset)))
    for index, name in enumerate(weight.names):
        part = views.section(tensor, index * math.prod(weight.shape), weight.shape)
        if weight.head_rows is not None:
            part = views.reordered(part, np.argsort(weight.head_rows))
        yield (views.transposed(part) if weight.transposed else part)._replace(name=name)


def _view(file: Checkpoint) -> Checkpoint:
    metadata = {key: field.value() for key, field in (file.metadata or {}).items()}
    architecture, found = str(metadata.get("general.architecture")), dict(file.tensors)
    prefix = f"{architecture}."
    keys = {key.removeprefix(prefix): x for key, x in metadata.items() if key.startswith(prefix)}
    family = family_of_gguf(architecture, bool(keys.get("expert_count")))
    constants = {name: found.pop(name).read_all() for name in rope.TENSORS if name in found}
    model = hyperparameters.to_model(family, keys, _facts(family, found), constants)

    view, shard = Checkpoint(file.path, SAFETENSORS, is_folder=True), file.path / WEIGHTS
    view.shards[shard] = {"format": "pt"}
    for weight in model.weights():
        if weight.gguf_name in found:
            parts = _restored(weight, found.pop(weight.gguf_name))
            view.tensors |= {part.name: part._replace(path=shard) for part in parts}
        elif weight.names != (HEAD,):
            raise FastopsValueError(f"it lacks {weight.gguf_name}")
    for name in found:
        raise FastopsValueError(f"transformers' {family.model_type} has no place for {name}")
    view.generated, special_tokens = tokenizer_files.from_gguf(metadata)
    types = dict.fromkeys(("dtype", "torch_dtype"), file.tensors[_EMBEDDING].type)
    view.config = hyperparameters.config_of(model) | special_tokens | types
    return view


def as_folder(file: Checkpoint) -> Checkpoint:
    """The file's model, with transformers' names, order of rows, config and tokenizer."""
    try:
        return _view(file)
    except (FastopsValueError, UnicodeError) as error:
        raise FastopsValueError(
            f"{file.path} cannot become a folder: {error}. For a GGUF file, the target must end in"
            " .gguf"
        ) from error
