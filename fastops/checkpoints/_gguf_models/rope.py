"""Rotary position embeddings and their scaling, in a config and in GGUF."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.folder import Json, parse_json
from fastops.checkpoints._containers.tensor import Array
from fastops.checkpoints._gguf_models.model import Model, checked_number

DIVISORS = "rope_freqs.weight"
_LONG, _SHORT = "rope_factors_long.weight", "rope_factors_short.weight"
TENSORS = (DIVISORS, _LONG, _SHORT)
# GGUF holds Llama 3's scaling only as its result, so this key keeps the parameters for converting
# back to a folder.
_LLAMA3_KEY = "rope.scaling.llama3_parameters"
TEXT_KEYS = ("rope.scaling.type", _LLAMA3_KEY)
_ORIGINAL = "original_max_position_embeddings"
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, _ORIGINAL: 8192}  # of Meta's models
_YARN_FIXED = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_YARN_FIXED |= dict.fromkeys(("mscale", "mscale_all_dim"), 0)


def _table(value: Any) -> Json:
    if not isinstance(value or {}, dict):
        raise FastopsValueError(f"its RoPE scaling is {value!r:.60}")
    return dict(value or {})


def parameters_of(model: Model) -> Json:
    """RoPE's parameters as one dict, from a config of transformers 4 or 5.

    It also writes Gemma 3's local base frequency to `model.config`.
    """
    config = model.config
    rope = _table(config.get("rope_scaling") or config.get("rope_parameters"))
    if "full_attention" in rope:
        local, rope = _table(rope.get("sliding_attention")), _table(rope["full_attention"])
        if local.get("rope_type", "default") != "default":
            raise FastopsValueError("llama.cpp does not scale RoPE in layers with a sliding window")
        if "rope_theta" in local:
            config["rope_local_base_freq"] = local["rope_theta"]
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if "longrope" in model.family.rope_types and kind in ("su", "yarn"):  # Phi-3's older names
        kind = "longrope"
    if kind not in model.family.rope_types:
        raise FastopsValueError(f"llama.cpp has no RoPE scaling {kind!r:.60} for this family")
    outside = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    # transformers prefers the original length that stands outside the table.
    original = config.get(_ORIGINAL) or rope.get(_ORIGINAL) or config.get("max_position_embeddings")
    return outside | rope | {"rope_type": kind, _ORIGINAL: original}


def _rotated(model: Model, rope: Json) -> int:
    """How many of a head's dimensions are rotated."""
    share = checked_number("partial_rotary_factor", rope.get("partial_rotary_factor") or 1, float)
    if share > 1 or (share < 1 and "partial_rotary_factor" not in model.family.defaults):
        raise FastopsValueError(f"llama.cpp has no partial_rotary_factor {share} for this family")
    return int(model.whole("head_dim") * share)


def _llama3_divisors(rope: Json, dimensions: int) -> Array:
    """Slow rotations are divided by the factor, fast ones by 1, and those between by a blend."""
    keys = ("rope_theta", "factor", *_LLAMA3)
    base, factor, low, high, original = (checked_number(k, rope.get(k), float) for k in keys)
    if high <= low:
        raise FastopsValueError("its high_freq_factor is not above its low_freq_factor")
    turns = original * base ** (-np.arange(0, dimensions, 2) / dimensions) / (2 * math.pi)
    fast = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (fast + (1 - fast) / factor), np.float32)


def _yarn_gain(factor: float) -> float:
    """YaRN's default attention factor, by which transformers and llama.cpp scale the rotations."""
    return 0.1 * math.log(factor) + 1


def to_gguf(model: Model, rope: Json) -> tuple[Json, dict[str, Array]]:
    """The metadata, without the architecture's prefix, and the tensors."""

    def number(key: str, kind: type = float) -> Any:
        return checked_number(key, rope.get(key), kind)

    kind, dimensions = rope["rope_type"], _rotated(model, rope)
    keys = {"rope.freq_base": number("rope_theta"), "rope.dimension_count": dimensions}
    tensors = {}
    if kind in ("yarn", "longrope"):
        original = keys["rope.scaling.original_context_length"] = number(_ORIGINAL, int)
        rope["factor"] = rope.get("factor") or model.whole("max_position_embeddings") / original
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": number("factor")}
    if kind == "yarn":
        for key, value in _YARN_FIXED.items():
            if rope.get(key) not in (None, value):
                raise FastopsValueError(f"llama.cpp does not read YaRN's {key} from a file")
        if rope["factor"] < 1:
            raise FastopsValueError(f"its YaRN factor is {rope['factor']}")
        if rope.get("attention_factor") is not None:
            gain = number("attention_factor") / _yarn_gain(rope["factor"])
            keys["rope.scaling.attn_factor"] = gain
    if kind == "llama3":
        tensors[DIVISORS] = _llama3_divisors(rope, dimensions)
        keys[_LLAMA3_KEY] = json.dumps({key: rope[key] for key in ("factor", *_LLAMA3)})
    if kind == "longrope":
        gain = math.sqrt(1 + math.log(max(number("factor"), 1)) / math.log(max(original, 2)))
        rope["attention_factor"] = rope.get("attention_factor") or gain
        keys["rope.scaling.attn_factor"] = number("attention_factor")
        for name, key in ((_LONG, "long_factor"), (_SHORT, "short_factor")):
            if not isinstance(rope.get(key), list) or len(rope[key]) != dimensions // 2:
                raise FastopsValueError(f"its {key} is no list of {dimensions // 2} numbers")
            tensors[name] = np.array([checked_number(key, x, float) for x in rope[key]], np.float32)
    # Dynamic scaling changes nothing within the context length, so it needs no key.
    return keys, tensors


def to_config(model: Model, take: Callable[[str], Any], tensors: dict[str, Array]) -> Json:
    """The keys of config.json. `take` gives a key of the metadata, or None."""
    head = model.whole("head_dim")
    dimensions = checked_number("rope.dimension_count", take("rope.dimension_count") or head, int)
    config: Json = {"rope_theta": take("rope.freq_base") or model.config["rope_theta"]}
    if dimensions != head:
        config["partial_rotary_factor"] = dimensions / head
        _rotated(model, config)
    kind, factor = str(take("rope.scaling.type") or "linear"), take("rope.scaling.factor")
    original, gain = take("rope.scaling.original_context_length"), take("rope.scaling.attn_factor")
    stated = take(_LLAMA3_KEY)
    scalings: list[Json] = []
    if factor not in (None, 0, 1) and kind != "none":
        scalings.append({"rope_type": kind, "factor": checked_number("RoPE factor", factor, float)})
        if kind == "yarn":
            scalings[-1][_ORIGINAL] = original or model.whole("max_position_embeddings")
            if gain:
                scalings[-1]["attention_factor"] = gain * _yarn_gain(factor)
                gain = None
    if DIVISORS in tensors:
        scaling = _LLAMA3 | {"factor": float(tensors[DIVISORS].max(initial=1))}
        scaling = parse_json(str(stated), _LLAMA3_KEY) if stated else scaling
        found = tensors[DIVISORS]
        fits = found.shape == (dimensions // 2,) and dimensions % 2 == 0
        if not (fits and np.allclose(_llama3_divisors(config | scaling, dimensions), found, 1e-4)):
            raise FastopsValueError(f"its {DIVISORS} is not that of Llama 3's RoPE scaling")
        scalings.append({"rope_type": "llama3"} | scaling)
    if _LONG in tensors and _SHORT in tensors:
        factors = {"long_factor": tensors[_LONG].tolist(), "short_factor": tensors[_SHORT].tolist()}
        scalings.append({"rope_type": "longrope", "attention_factor": gain or 1.0} | factors)
        config[_ORIGINAL], gain = original or model.whole("max_position_embeddings"), None
    kinds = [scaling["rope_type"] for scaling in scalings]
    if kinds[1:] or gain not in (None, 1) or not set(kinds) <= set(model.family.rope_types):
        raise FastopsValueError("transformers does not have its kind of RoPE scaling")
    return config | {"rope_scaling": scalings[0] if scalings else None}
