"""Audio and other sampled signals."""

from typing import Any

import numpy as np
from numba import prange

from bench.whole.function import Function, rows_of, uniform


def _audio(size: int) -> tuple[Any, ...]:
    return (uniform(-1, 1, size, dtype=np.float32),)


def soft_clip(x: Any) -> Any:
    emphasized = x[1:] - 0.97 * x[:-1]
    return np.tanh(3 * emphasized) * 0.8


def _soft_clip_loop(x: Any) -> Any:
    out, f = np.empty(x.size - 1, x.dtype), np.float32
    for i in prange(out.size):
        out[i] = np.tanh(f(3) * (x[i + 1] - f(0.97) * x[i])) * f(0.8)
    return out


def smooth(x: Any) -> Any:
    """Savitzky and Golay's filter of five points."""
    return (-3 * x[:-4] + 12 * x[1:-3] + 17 * x[2:-2] + 12 * x[3:-1] - 3 * x[4:]) / 35


def _smooth_loop(x: Any) -> Any:
    out, f = np.empty(x.size - 4, x.dtype), np.float32
    for i in prange(out.size):
        outer, inner = x[i] + x[i + 4], x[i + 1] + x[i + 3]
        out[i] = (f(12) * inner + f(17) * x[i + 2] - f(3) * outer) / f(35)
    return out


def _smooth_numexpr(evaluate: Any, x: Any) -> Any:
    shifted = {name: x[i : x.size - 4 + i] for i, name in enumerate("abcde")}
    return evaluate("(-3 * a + 12 * b + 17 * c + 12 * d - 3 * e) / 35.0", **shifted)


def power_to_decibels(spectrum: Any) -> Any:
    power = spectrum * spectrum
    decibels = 10 * np.log10(np.maximum(power, 1e-10) / power.max())
    return np.maximum(decibels, -80)


def _decibels_loop(x: Any) -> Any:
    out, f = np.empty_like(x), np.float32
    top = f(0)
    for i in prange(x.size):
        top = max(top, x[i] * x[i])
    for i in prange(x.size):
        out[i] = max(f(10) * np.log10(max(x[i] * x[i], f(1e-10)) / top), f(-80))
    return out


def _decibels_numexpr(evaluate: Any, x: Any) -> Any:
    top = max(x.max(), -x.min()) ** 2
    return evaluate("10 * log10(where(x * x > 1e-8 * top, x * x / top, 1e-8))", x=x, top=top)


def frame_features(frames: Any) -> Any:
    """The loudness of each frame, weighted by its rate of zero crossings."""
    loudness = np.sqrt((frames * frames).mean(axis=1))
    crossings = (frames[:, 1:] * frames[:, :-1] < 0).astype(np.float32).mean(axis=1)
    return loudness * crossings


def _features_loop(frames: Any) -> Any:
    out, length = np.empty(len(frames), frames.dtype), frames.shape[1]
    for i in prange(len(frames)):
        row, energy, crossings = frames[i], frames[i, -1] * frames[i, -1], np.int32(0)
        for j in range(length - 1):
            energy += row[j] * row[j]
            crossings += np.int32(row[j + 1] * row[j] < 0)
        out[i] = np.sqrt(energy / length) * crossings / (length - 1)
    return out


def mu_law(x: Any) -> Any:
    companded = np.sign(x) * np.log1p(255 * np.abs(x)) / 5.545177444479562
    return ((companded + 1) / 2 * 255 + 0.5).astype(np.uint8)


def _mu_law_loop(x: Any) -> Any:
    out, f = np.empty(x.size, np.uint8), np.float32
    for i in prange(x.size):
        companded = np.sign(x[i]) * np.log1p(f(255) * abs(x[i])) / f(5.545177444479562)
        out[i] = (companded + f(1)) / f(2) * f(255) + f(0.5)
    return out


def _mu_law_numexpr(evaluate: Any, x: Any) -> Any:
    companded = "where(x < 0, -1.0, 1.0) * log1p(255 * abs(x)) / 5.545177444479562"
    return evaluate(f"({companded} + 1) / 2.0 * 255 + 0.5", x=x).astype(np.uint8)


FUNCTIONS = [
    Function(
        soft_clip,
        _audio,
        _soft_clip_loop,
        lambda evaluate, x: evaluate("tanh(3 * (b - 0.97 * a)) * 0.8", a=x[:-1], b=x[1:]),
    ),
    Function(smooth, _audio, _smooth_loop, _smooth_numexpr),
    Function(power_to_decibels, _audio, _decibels_loop, _decibels_numexpr),
    Function(
        frame_features,
        lambda size: (uniform(-1, 1, *rows_of(512, size), dtype=np.float32),),
        _features_loop,
    ),
    Function(mu_law, _audio, _mu_law_loop, _mu_law_numexpr),
]
