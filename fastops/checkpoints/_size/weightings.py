"""How much each tensor's errors count: as measured by calibration, or else by the tensor's role."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fastops.checkpoints._architectures.templates import NUMBER
from fastops.checkpoints._calibration.results import Sensitivity
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._importance import read_vector
from fastops.checkpoints._size.costs import Weighting, mean_square

_HEAD = r"(^|\.)(output|lm_head)\.weight$"
_EMBEDDING = r"token_embd"
_LAST_NORMS = ("output_norm.weight", "model.norm.weight")
# The KL divergence for each unit of squared relative error, when all tensors of a role have that
# error: between what `tools.role_costs` measures on SmolLM2-135M and on GPT-2. A name has the first
# role that it matches.
_COSTS = {
    _HEAD: 10.0,  # at least; see `_cost_of_head`
    _EMBEDDING: 1.0,
    r"attn_qkv|qkv_proj|query_key_value": 6.0,
    r"attn_v|v_proj|value|kv_[ab]": 4.0,
    r"attn_[kq]|[kq]_proj|q_[ab]|key|query|attn_output|o_proj|out_proj": 1.3,
    r"gate_up|ffn_down|down_proj|\.w2|fc2": 4.5,
    r"gate|\.w1": 1.8,
    r"": 4.0,
}
_AT_THE_ENDS = 1.5  # times as much for the first and the last layer


def _cost_of_head(checkpoint: Checkpoint, head: Tensor) -> float:
    """Estimate the cost of the output head's errors, which grows with the size of its inputs.

    That cost is 30 times as large in GPT-2 as in SmolLM2.

    The last norm sets the size of the head's inputs. The norm's own inputs tend to be large where
    its gains are large, so each squared gain is weighted by itself in the mean.
    """
    norm = next(filter(None, map(checkpoint.tensors.get, _LAST_NORMS)), None)
    if norm is None or not (squares := np.square(norm.read_all(), dtype=np.float64)).any():
        return _COSTS[_HEAD]
    energy = squares.size * (squares * squares).sum() / squares.sum()
    # The divergence is half the variance of the logits' errors. `energy * mean_square(head)` is
    # about twice that variance, so it is divided by 4.
    cost = float(energy * mean_square(head) / 4)
    return max(cost, _COSTS[_HEAD]) if math.isfinite(cost) else _COSTS[_HEAD]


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
    checkpoint: Checkpoint, tensors: Sequence[Tensor], importance: Mapping[str, Tensor]
) -> dict[str, Weighting]:
    layers = {layer for tensor in tensors if (layer := _layer(tensor)) is not None} or {0}
    # The experts of a layer share the cost of one dense matrix, by their sizes.
    sizes: Counter[tuple[str, int | None]] = Counter()
    for tensor in tensors:
        sizes[re.sub(r"\d+", "", tensor.name), _layer(tensor)] += tensor.size
    weightings = {}
    for tensor in tensors:
        role, layer = _role(tensor), _layer(tensor)
        share = _COSTS[role] * tensor.size / sizes[re.sub(r"\d+", "", tensor.name), layer]
        if role == _HEAD or (role == _EMBEDDING and "output.weight" not in checkpoint.tensors):
            share = _cost_of_head(checkpoint, tensor)
        elif role != _EMBEDDING:
            share *= (_AT_THE_ENDS if layer in (min(layers), max(layers)) else 1) / len(layers)
        weightings[tensor.name] = Weighting(
            _inputs(tensor, importance.get(tensor.name)), None, share
        )
    return weightings


def by_sensitivity(
    checkpoint: Checkpoint, tensors: Sequence[Tensor], measured: Mapping[str, Sensitivity]
) -> dict[str, Weighting]:
    """Weight each tensor by its measured sensitivity, or by its role if it has none."""
    weightings = by_role(checkpoint, tensors, {})
    for name, (inputs, outputs) in measured.items():
        if math.isfinite(float(outputs.sum())):
            weightings[name] = Weighting(inputs, outputs / 2)
    return weightings
