"""Reads a few of a model's parameters at a time, converted as transformers converts them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import conversion_mapping, core_model_loading

import fastops
from fastops._backends.cpu import recycling
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.gguf_file import GGUF, value_of
from fastops.checkpoints._containers.tensor import FLOATS, Tensor
from fastops.checkpoints._steps import spans

# While a model writes, all its weights are read for each token. So they are cast in pieces that
# stay in the cache, into memory that the block before has given back.
_PIECE = 1 << 20
# Each loader is listed under one of the parameters that it gives, and reads them when called.
Loaders = dict[str, Callable[[], Mapping[str, torch.Tensor]]]


def read(tensor: Tensor) -> torch.Tensor:
    """Read a tensor into PyTorch. Floats become float32.

    CPUs multiply float32 fastest, and it is precise enough to show the error of quantization.
    """
    if tensor.type not in FLOATS or tensor.dtype == np.float32:
        return torch.from_numpy(np.require(tensor.read_all(), requirements="W"))
    values = recycling.allocate(np.dtype(np.float32), (tensor.size,), (4,), is_recycled=True)
    for first, last in spans(tensor, _PIECE):
        fastops.cast(tensor.read(first, last), np.float32, out=values[first:last], backend="cpu")
    return torch.from_numpy(values.reshape(tensor.shape))


def _as_it_is(name: str, tensor: Tensor) -> dict[str, torch.Tensor]:
    return {name: read(tensor)}


def _converted(
    model: Any, name: str, converter: Any, sources: list[tuple[str, Tensor]]
) -> dict[str, torch.Tensor]:
    converter = copy.deepcopy(converter)
    for pattern, tensor in sources:
        converter.add_tensor(name, tensor.name, pattern, partial(read, tensor))
    found = converter.convert(name, model=model, config=model.config)
    return {key: value[0] if isinstance(value, list) else value for key, value in found.items()}


def _by_conversions(model: Any, tensors: Mapping[str, Tensor], conversions: list[Any]) -> Loaders:
    renamings = [x for x in conversions if isinstance(x, core_model_loading.WeightRenaming)]
    converters = [x for x in conversions if isinstance(x, core_model_loading.WeightConverter)]
    by_pattern = {pattern: x for x in converters for pattern in x.source_patterns}
    wanted, prefix = model.state_dict(), model.base_model_prefix
    loaders: Loaders = {}
    joined: dict[str, list[tuple[str, Tensor]]] = defaultdict(list)
    for key in sorted(tensors, key=core_model_loading.dot_natural_key):
        rename = partial(core_model_loading.rename_source_key, key)
        name, pattern = rename(renamings, converters, prefix, wanted)
        if name not in wanted:
            name, pattern = rename([], [], prefix, wanted)
        if name not in wanted:
            continue
        if pattern is None:
            loaders[name] = partial(_as_it_is, name, tensors[key])
        else:
            joined[name].append((pattern, tensors[key]))
            loaders[name] = partial(_converted, model, name, by_pattern[pattern], joined[name])
    return loaders


def _from_gguf(model: Any, tensors: Mapping[str, Tensor], architecture: str) -> Loaders:
    """The loaders of a GGUF file's tensors.

    transformers has conversions for its newer GGUF families, and processors for the others.
    """
    from transformers import modeling_gguf_pytorch_utils as processors
    from transformers.integrations.gguf import utils

    if utils.is_gguf_arch_supported(architecture):
        conversions = utils.get_gguf_conversion_mapping(architecture, model.config)
        return _by_conversions(model, tensors, conversions)
    kind: Any = processors.TENSOR_PROCESSORS.get(architecture, processors.TensorProcessor)
    processor = kind(config=model.config.to_dict())
    names = processors.get_gguf_hf_weights_map(model, processor)

    def processed(sources: list[Tensor]) -> dict[str, torch.Tensor]:
        found: dict[str, torch.Tensor] = {}
        for tensor in sources:
            context = {"tensor_key_mapping": names, "parsed_parameters": {"tensors": found}}
            result = processor.process(weights=read(tensor).numpy(), name=tensor.name, **context)
            if result.name in names:
                found[names[result.name]] = torch.from_numpy(np.ascontiguousarray(result.weights))
        return found

    groups = defaultdict(list)
    for key, tensor in tensors.items():
        if name := names.get(key) or names.get(key.rpartition(".")[0]):
            groups[name].append(tensor)
    return {name: partial(processed, sources) for name, sources in groups.items()}


def loaders_of(model: Any, checkpoint: Checkpoint) -> Loaders:
    if checkpoint.container is GGUF:
        architecture = value_of(checkpoint.metadata, "general.architecture", "")
        return _from_gguf(model, checkpoint.tensors, architecture)
    conversions = conversion_mapping.get_model_conversion_mapping(model)
    return _by_conversions(model, checkpoint.tensors, conversions)
