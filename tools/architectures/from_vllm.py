"""The layer of vLLM's model that each tensor of a folder is loaded into."""

import re
from collections import defaultdict

import torch
from safetensors.torch import load_file

from fastops.checkpoints._architectures import vllm_names
from fastops.checkpoints._architectures.templates import NUMBER, template_of
from fastops.checkpoints._recipes.linear_layers import VISION_OR_AUDIO_WORD
from tools.architectures import vllm_on_cpu

# It quantizes nothing, but every layer that could be quantized asks it for a scheme.
_NOTHING = {"quant_method": "compressed-tensors", "format": "dense", "ignore": ["re:.*"]}


def _destinations(path):
    """Each matrix is filled with a number of its own, which shows where vLLM has put it."""
    tensors = load_file(path / "model.safetensors")
    names = [name for name, x in tensors.items() if x.ndim >= 2 and x.is_floating_point()]
    numbers = {1000.0 + index: name for index, name in enumerate(names)}
    tensors |= {name: torch.full(tensors[name].shape, number) for number, name in numbers.items()}
    model = vllm_on_cpu.load(path, tensors, "float32", quantization_config=_NOTHING)
    for module in model.modules():
        for key, parameter in module.named_parameters(recurse=False):
            if parameter.ndim >= 2 and "bias" not in key:
                found = parameter.detach().nan_to_num().unique().tolist()
                parts = [numbers[number] for number in found if number in numbers]
                yield from ((module, name, tensors[name].ndim, len(parts)) for name in parts)


def facts_of(path, facts):
    """`facts` are those from transformers."""
    from vllm.model_executor.layers.linear import LinearBase
    from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

    names, floats, merged = defaultdict(set), set(), set()
    linear = facts.linear.union(facts.renamed, facts.experts)
    for module, key, ndim, parts in _destinations(path):
        name = key.removesuffix(".weight")
        template = template_of(name.removeprefix(f"{facts.prefix}."))
        if not hasattr(module, "name_in_config"):
            if template in linear:
                floats.add(template)
            continue
        if isinstance(module, VocabParallelEmbedding):
            continue
        theirs = module.name_in_config + ("" if isinstance(module, LinearBase) else ".*")
        if parts == 1 and len(getattr(module, "output_partition_sizes", ())) > 1:
            merged.add(template)
        usual = vllm_names.usual_name(name, is_stack=ndim == 3)
        if not _has_same_end(usual, theirs, facts.prefix):
            names[template].add(template_of(theirs, _shared_numbers(name, theirs)))
    return {"vllm_tried": True, "vllm_names": names, "vllm_floats": floats, "vllm_merged": merged}


def _shared_numbers(name, other):
    ours, theirs = NUMBER.findall(name), NUMBER.findall(other)
    return max(count for count in range(len(theirs) + 1) if ours[:count] == theirs[:count])


def _has_same_end(usual, theirs, prefix):
    """Patterns match by the words from a layer's number on, and vLLM renames the start itself."""
    if (part := re.search(VISION_OR_AUDIO_WORD, usual)) and part[0] not in theirs.split("."):
        return False  # such a part is matched by this word alone
    if not (number := NUMBER.search(usual)):
        return f".{theirs}".endswith(f".{usual.removeprefix(f'{prefix}.')}")
    return theirs.endswith(f".{usual[number.start() :]}")
