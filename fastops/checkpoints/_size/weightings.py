"""How much each tensor's errors count: as measured by calibration, or else by the tensor's role."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fastops.checkpoints._architectures.templates import NUMBER
from fastops.checkpoints._calibration.results import Sensitivity
from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._importance import read_vector
from fastops.checkpoints._size.costs import Weighting

_HEAD = r"(^|\.)(output|lm_head)\.weight$"
_EMBEDDING = r"token_embd|embed_tokens"
# The KL divergence for each unit of squared relative error, when all tensors of a role have that
# error. `python -m tools.role_costs` measures these. A name has the first role that it matches.
_COSTS = {
    _HEAD: 10.0,
    _EMBEDDING: 1.0,
    r"attn_qkv|qkv_proj|query_key_value": 9.0,
    r"attn_v|v_proj|value|kv_[ab]": 6.0,
    r"attn_[kq]|[kq]_proj|q_[ab]|key|query": 2.0,
    r"attn_output|o_proj|out_proj": 2.0,
    r"gate_up|ffn_down|down_proj|\.w2|fc2": 8.0,
    r"gate|\.w1": 2.5,
    r"": 6.0,
}
_AT_THE_ENDS = 2.5  # times as much for the first and the last layer


def _role(tensor: Tensor) -> str:
    return next(pattern for pattern in _COSTS if re.search(pattern, tensor.name))


def _layer(tensor: Tensor) -> int | None:
    return int(number[0]) if (number := NUMBER.search(tensor.name)) else None


def _inputs(tensor: Tensor, vectors: Tensor | None) -> Array | None:
    if vectors is None:
        return None
    found = (read_vector(vectors, matrix) for matrix in range(vectors.shape[0]))
    return np.stack([np.ones(tensor.shape[-1]) if v is None else v for v in found])


def by_role(
    tensors: Sequence[Tensor], has_head: bool, importance: Mapping[str, Tensor]
) -> dict[str, Weighting]:
    """Without `has_head`, the embedding serves as the output head too."""
    layers = {layer for tensor in tensors if (layer := _layer(tensor)) is not None} or {0}
    # The experts of a layer share the cost of one dense matrix, by their sizes.
    sizes: Counter[tuple[str, int | None]] = Counter()
    for tensor in tensors:
        sizes[re.sub(r"\d+", "", tensor.name), _layer(tensor)] += tensor.size
    weightings = {}
    for tensor in tensors:
        role, layer = _role(tensor), _layer(tensor)
        share = _COSTS[role] * tensor.size / sizes[re.sub(r"\d+", "", tensor.name), layer]
        if role == _EMBEDDING and not has_head:
            share += _COSTS[_HEAD]
        elif role not in (_HEAD, _EMBEDDING):
            share *= (_AT_THE_ENDS if layer in (min(layers), max(layers)) else 1) / len(layers)
        weightings[tensor.name] = Weighting(
            _inputs(tensor, importance.get(tensor.name)), None, share
        )
    return weightings


def by_sensitivity(
    tensors: Sequence[Tensor], has_head: bool, measured: Mapping[str, Sensitivity]
) -> dict[str, Weighting]:
    """A tensor that the sample never reached goes by its role."""
    weightings = by_role(tensors, has_head, {})
    for name, (inputs, outputs) in measured.items():
        if math.isfinite(float(outputs.sum())):
            weightings[name] = Weighting(inputs, outputs / 2)
    return weightings
