"""Filters and colour arithmetic on images."""

from typing import Any

import numpy as np
from numba import prange

from bench.data import sample
from bench.whole.function import Function, square, uniform


def _grey(size: int) -> tuple[Any, ...]:
    return (uniform(0, 1, *square(size), dtype=np.float32),)


def sobel(a: Any) -> Any:
    right = a[:-2, 2:] + 2 * a[1:-1, 2:] + a[2:, 2:]
    left = a[:-2, :-2] + 2 * a[1:-1, :-2] + a[2:, :-2]
    below = a[2:, :-2] + 2 * a[2:, 1:-1] + a[2:, 2:]
    above = a[:-2, :-2] + 2 * a[:-2, 1:-1] + a[:-2, 2:]
    return np.sqrt((right - left) ** 2 + (below - above) ** 2)


def _sobel_loop(a: Any) -> Any:
    out, two = np.empty((a.shape[0] - 2, a.shape[1] - 2), a.dtype), np.float32(2)
    for i in prange(out.shape[0]):
        p, q, r = a[i], a[i + 1], a[i + 2]
        for j in range(out.shape[1]):
            x = (p[j + 2] + two * q[j + 2] + r[j + 2]) - (p[j] + two * q[j] + r[j])
            y = (r[j] + two * r[j + 1] + r[j + 2]) - (p[j] + two * p[j + 1] + p[j + 2])
            out[i, j] = np.sqrt(x * x + y * y)
    return out


def _neighbours(a: Any) -> dict[str, Any]:
    """The nine shifted views of an image, named a to i by rows."""
    rows, columns = a.shape
    views = (a[i : rows - 2 + i, j : columns - 2 + j] for i in range(3) for j in range(3))
    return dict(zip("abcdefghi", views, strict=True))


def unsharp_mask(image: Any) -> Any:
    rows, columns = image.shape
    padded = np.pad(image, 1, mode="edge")
    blurred = sum(padded[i : rows + i, j : columns + j] for i in range(3) for j in range(3)) / 9
    return np.clip(image + 1.5 * (image - blurred), 0, 1)


def _unsharp_loop(image: Any) -> Any:
    out, (rows, columns), f = np.empty_like(image), image.shape, np.float32
    for i in prange(rows):
        p, q, r = image[max(i - 1, 0)], image[i], image[min(i + 1, rows - 1)]
        sums = np.empty(columns + 2, image.dtype)
        for j in range(columns):
            sums[j + 1] = p[j] + q[j] + r[j]
        sums[0], sums[-1] = sums[1], sums[-2]
        for j in range(columns):
            blurred = (sums[j] + sums[j + 1] + sums[j + 2]) / f(9)
            out[i, j] = min(max(q[j] + f(1.5) * (q[j] - blurred), f(0)), f(1))
    return out


def _unsharp_numexpr(evaluate: Any, image: Any) -> Any:
    text = "e + 1.5 * (e - (a + b + c + d + e + f + g + h + i) / 9.0)"
    sharp = evaluate(text, **_neighbours(np.pad(image, 1, mode="edge")))
    return np.clip(sharp, 0, 1, out=sharp)


def stretch_contrast(image: Any) -> Any:
    low, high = image.min(), image.max()
    return (((image - low) / (high - low)) ** 0.8 * 255).astype(np.uint8)


def _stretch_loop(image: Any) -> Any:
    out, low, high = np.empty(image.shape, np.uint8), image[0, 0], image[0, 0]
    flat = image.ravel()
    for k in prange(flat.size):
        low, high = min(low, flat[k]), max(high, flat[k])
    for i in prange(image.shape[0]):
        for j in range(image.shape[1]):
            out[i, j] = ((image[i, j] - low) / (high - low)) ** np.float32(0.8) * np.float32(255)
    return out


def _stretch_numexpr(evaluate: Any, x: Any) -> Any:
    text = "((x - low) / (high - low)) ** 0.8 * 255.0"
    return evaluate(text, x=x, low=x.min(), high=x.max()).astype(np.uint8)


def composite(front: Any, back: Any) -> Any:
    alpha = front[..., 3:].astype(np.float32) / 255
    return (front[..., :3] * alpha + back * (1 - alpha) + 0.5).astype(np.uint8)


def _composite_loop(front: Any, back: Any) -> Any:
    out, f = np.empty_like(back), np.float32
    for i in prange(back.shape[0]):
        for j in range(back.shape[1]):
            alpha = f(front[i, j, 3]) / f(255)
            for c in range(3):
                out[i, j, c] = (
                    f(front[i, j, c]) * alpha + f(back[i, j, c]) * (f(1) - alpha) + f(0.5)
                )
    return out


def _two_images(size: int) -> tuple[Any, ...]:
    shape = square(size // 4)
    return sample("uint8", *shape, 4), sample("uint8", *shape, 3, seed=1)


def mean_pooling(image: Any) -> Any:
    rows, columns = image.shape
    return image.reshape(rows // 2, 2, columns // 2, 2).mean(axis=(1, 3))


def _pooling_loop(image: Any) -> Any:
    out = np.empty((image.shape[0] // 2, image.shape[1] // 2), image.dtype)
    for i in prange(out.shape[0]):
        p, q = image[2 * i], image[2 * i + 1]
        for j in range(out.shape[1]):
            out[i, j] = ((p[2 * j] + p[2 * j + 1]) + (q[2 * j] + q[2 * j + 1])) * np.float32(0.25)
    return out


def _pooling_numexpr(evaluate: Any, x: Any) -> Any:
    corners = {"a": x[::2, ::2], "b": x[::2, 1::2], "c": x[1::2, ::2], "d": x[1::2, 1::2]}
    return evaluate("(a + b + c + d) * 0.25", **corners)


_SOBEL = "sqrt((c + 2 * f + i - (a + 2 * d + g)) ** 2 + (g + 2 * h + i - (a + 2 * b + c)) ** 2)"
FUNCTIONS = [
    Function(sobel, _grey, _sobel_loop, lambda evaluate, a: evaluate(_SOBEL, **_neighbours(a))),
    Function(unsharp_mask, _grey, _unsharp_loop, _unsharp_numexpr),
    Function(stretch_contrast, _grey, _stretch_loop, _stretch_numexpr),
    Function(composite, _two_images, _composite_loop),
    Function(mean_pooling, _grey, _pooling_loop, _pooling_numexpr),
]
