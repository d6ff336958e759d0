"""Layers of neural networks, and an optimizer's step."""

from typing import Any

import numpy as np
from numba import prange

from bench.whole.function import Function, normal, rows_of, uniform


def _tokens(size: int, seed: int = 0) -> Any:
    return normal(*rows_of(1024, size), seed=seed, dtype=np.float32)


def _with_two_rows(size: int) -> tuple[Any, ...]:
    x = _tokens(size)
    return x, *(normal(x.shape[1], seed=seed, dtype=np.float32) for seed in (1, 2))


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


def _layer_norm_loop(x: Any, gain: Any, bias: Any) -> Any:
    out, count, f = np.empty_like(x), x.shape[1], np.float32
    for i in prange(len(x)):
        row, total, squares = x[i], f(0), f(0)
        for j in range(count):
            total += row[j]
        mean = total / f(count)
        for j in range(count):
            squares += (row[j] - mean) * (row[j] - mean)
        scale = f(1) / np.sqrt(squares / f(count) + f(1e-5))
        for j in range(count):
            out[i, j] = (row[j] - mean) * scale * gain[j] + bias[j]
    return out


def _layer_norm_numexpr(evaluate: Any, x: Any, g: Any, b: Any) -> Any:
    mean, spread = x.mean(-1, keepdims=True), np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return evaluate("(x - m) / s * g + b", x=x, m=mean, s=spread, g=g, b=b)


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _softmax_loop(x: Any) -> Any:
    out = np.empty_like(x)
    for i in prange(len(x)):
        row, top, total = x[i], x[i].max(), np.float32(0)
        for j in range(row.size):
            out[i, j] = np.exp(row[j] - top)
            total += out[i, j]
        for j in range(row.size):
            out[i, j] /= total
    return out


def _softmax_numexpr(evaluate: Any, x: Any) -> Any:
    e = evaluate("exp(x - top)", x=x, top=x.max(-1, keepdims=True))
    return evaluate("e / total", e, e=e, total=e.sum(-1, keepdims=True))


def swiglu(gate: Any, up: Any) -> Any:
    return gate / (1 + np.exp(-gate)) * up


def _swiglu_loop(gate: Any, up: Any) -> Any:
    out = np.empty_like(gate)
    for i in prange(len(gate)):
        for j in range(gate.shape[1]):
            out[i, j] = gate[i, j] / (np.float32(1) + np.exp(-gate[i, j])) * up[i, j]
    return out


def rotary_embedding(x: Any, cos: Any, sin: Any) -> Any:
    half = x.shape[-1] // 2
    rotated = np.concatenate([-x[..., half:], x[..., :half]], axis=-1)
    return x * cos + rotated * sin


def _rotary_loop(x: Any, cos: Any, sin: Any) -> Any:
    out, half = np.empty_like(x), x.shape[2] // 2
    for head in prange(x.shape[0]):
        for i in range(x.shape[1]):
            row, c, s, target = x[head, i], cos[i], sin[i], out[head, i]
            for j in range(half):
                target[j] = row[j] * c[j] - row[half + j] * s[j]
            for j in range(half):
                target[half + j] = row[half + j] * c[half + j] + row[j] * s[half + j]
    return out


def _heads(size: int) -> tuple[Any, ...]:
    heads = 4 if size < 1 << 14 else 32
    angles = uniform(0, 6, size // (heads * 128), 128, dtype=np.float32)
    return normal(heads, *angles.shape, dtype=np.float32), np.cos(angles), np.sin(angles)


def adam_step(weights: Any, gradient: Any, mean: Any, square: Any) -> Any:
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return weights - 1e-3 * mean / (np.sqrt(square) + 1e-8), mean, square


def _adam_loop(weights: Any, gradient: Any, mean: Any, square: Any) -> Any:
    new, m, v, f = np.empty_like(mean), np.empty_like(mean), np.empty_like(mean), np.float32
    for i in prange(mean.size):
        g = gradient[i]
        first, second = f(0.9) * mean[i] + f(0.1) * g, f(0.999) * square[i] + f(0.001) * g * g
        new[i] = weights[i] - f(1e-3) * first / (np.sqrt(second) + f(1e-8))
        m[i], v[i] = first, second
    return new, m, v


def _adam_numexpr(evaluate: Any, w: Any, g: Any, m: Any, v: Any) -> Any:
    m, v = evaluate("0.9 * m + 0.1 * g", m=m, g=g), evaluate("0.999 * v + 0.001 * g * g", v=v, g=g)
    return evaluate("w - 1e-3 * m / (sqrt(v) + 1e-8)", w=w, m=m, v=v), m, v


FUNCTIONS = [
    Function(layer_norm, _with_two_rows, _layer_norm_loop, _layer_norm_numexpr),
    Function(softmax, lambda size: (_tokens(size),), _softmax_loop, _softmax_numexpr),
    Function(
        swiglu,
        lambda size: (_tokens(size), _tokens(size, seed=1)),
        _swiglu_loop,
        lambda evaluate, g, u: evaluate("g / (1 + exp(-g)) * u", g=g, u=u),
    ),
    Function(rotary_embedding, _heads, _rotary_loop),
    Function(
        adam_step,
        lambda size: tuple(uniform(0, 1, size, seed=seed, dtype=np.float32) for seed in range(4)),
        _adam_loop,
        _adam_numexpr,
    ),
]
