"""Maps, weather and climate."""

from typing import Any

import numpy as np
from numba import prange

from bench.whole.function import Function, normal, square, uniform


def haversine(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    lat1, lon1, lat2, lon2 = map(np.radians, (lat1, lon1, lat2, lon2))
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(np.sin((lat2 - lat1) / 2) ** 2 + across))


def _haversine_loop(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    out, k = np.empty_like(lat1), np.pi / 180
    for i in prange(out.size):
        a, b = lat1[i] * k, lat2[i] * k
        across = np.cos(a) * np.cos(b) * np.sin((lon2[i] - lon1[i]) * k / 2) ** 2
        out[i] = 12742 * np.arcsin(np.sqrt(np.sin((b - a) / 2) ** 2 + across))
    return out


def _haversine_numexpr(evaluate: Any, a: Any, x: Any, b: Any, y: Any) -> Any:
    inner = "sin((b - a) * k / 2) ** 2 + cos(a * k) * cos(b * k) * sin((y - x) * k / 2) ** 2"
    return evaluate(f"12742 * arcsin(sqrt({inner}))", a=a, x=x, b=b, y=y, k=np.pi / 180)


def hillshade(height: Any) -> Any:
    south, east = np.gradient(height)
    return (0.707 - 0.5 * east + 0.5 * south) / np.sqrt(1 + east**2 + south**2)


def _hillshade_loop(height: Any) -> Any:
    out, (rows, columns) = np.empty_like(height), height.shape
    for i in prange(rows):
        up, down = max(i - 1, 0), min(i + 1, rows - 1)
        row, scale = height[i], 1 / (down - up)
        slopes = np.empty(columns)
        slopes[0], slopes[-1] = row[1] - row[0], row[-1] - row[-2]
        for j in range(columns - 2):
            slopes[j + 1] = (row[j + 2] - row[j]) / 2
        for j in range(columns):
            south, east = (height[down, j] - height[up, j]) * scale, slopes[j]
            out[i, j] = (0.707 - 0.5 * east + 0.5 * south) / np.sqrt(1 + east**2 + south**2)
    return out


def _hillshade_numexpr(evaluate: Any, height: Any) -> Any:
    s, e = np.gradient(height)
    return evaluate("(0.707 - 0.5 * e + 0.5 * s) / sqrt(1 + e ** 2 + s ** 2)", s=s, e=e)


def vegetation_index(red: Any, infrared: Any, cloud: Any) -> Any:
    index = (infrared - red) / (infrared + red + 1e-6)
    index[(cloud > 0.8) | (index < -0.5)] = np.nan
    return index


def _vegetation_functional(red: Any, infrared: Any, cloud: Any) -> Any:
    index = (infrared - red) / (infrared + red + 1e-6)
    return np.where((cloud > 0.8) | (index < -0.5), np.nan, index)


def _vegetation_loop(red: Any, infrared: Any, cloud: Any) -> Any:
    out, f = np.empty_like(red), np.float32
    for i in prange(red.shape[0]):
        for j in range(red.shape[1]):
            index = (infrared[i, j] - red[i, j]) / (infrared[i, j] + red[i, j] + f(1e-6))
            out[i, j] = f(np.nan) if (cloud[i, j] > f(0.8)) | (index < f(-0.5)) else index
    return out


def _vegetation_numexpr(evaluate: Any, r: Any, n: Any, c: Any) -> Any:
    index = "(n - r) / (n + r + 1e-6)"
    text = f"where((c > 0.8) | ({index} < -0.5), nan, {index})"
    return evaluate(text, r=r, n=n, c=c, nan=np.float32(np.nan))


def dew_point(celsius: Any, humidity: Any) -> Any:
    gamma = np.log(humidity / 100) + 17.62 * celsius / (243.12 + celsius)
    return 243.12 * gamma / (17.62 - gamma)


def _dew_point_loop(celsius: Any, humidity: Any) -> Any:
    out = np.empty_like(celsius)
    for i in prange(out.size):
        gamma = np.log(humidity[i] / 100) + 17.62 * celsius[i] / (243.12 + celsius[i])
        out[i] = 243.12 * gamma / (17.62 - gamma)
    return out


def _dew_point_numexpr(evaluate: Any, t: Any, h: Any) -> Any:
    gamma = "(log(h / 100) + 17.62 * t / (243.12 + t))"
    return evaluate(f"243.12 * {gamma} / (17.62 - {gamma})", t=t, h=h)


def anomalies(months: Any) -> Any:
    """Each month's distance from its place's mean, in standard deviations."""
    return (months - months.mean(axis=0)) / months.std(axis=0)


def _anomalies_loop(months: Any) -> Any:
    out, (count, places) = np.empty_like(months), months.shape
    for block in prange((places + 255) // 256):
        start = 256 * block
        width = min(256, places - start)
        mean, spread = np.zeros(width), np.zeros(width)
        for i in range(count):
            for j in range(width):
                mean[j] += months[i, start + j]
        mean /= count
        for i in range(count):
            for j in range(width):
                spread[j] += (months[i, start + j] - mean[j]) ** 2
        spread = np.sqrt(spread / count)
        for i in range(count):
            for j in range(width):
                out[i, start + j] = (months[i, start + j] - mean[j]) / spread[j]
    return out


FUNCTIONS = [
    Function(
        haversine,
        lambda size: tuple(uniform(-60, 60, size, seed=seed) for seed in range(4)),
        _haversine_loop,
        _haversine_numexpr,
    ),
    Function(hillshade, lambda size: (normal(*square(size)),), _hillshade_loop, _hillshade_numexpr),
    Function(
        vegetation_index,
        lambda size: tuple(
            uniform(0, 1, *square(size), seed=i, dtype=np.float32) for i in range(3)
        ),
        _vegetation_loop,
        _vegetation_numexpr,
        _vegetation_functional,
    ),
    Function(
        dew_point,
        lambda size: (uniform(-20, 40, size), uniform(5, 100, size, seed=1)),
        _dew_point_loop,
        _dew_point_numexpr,
    ),
    Function(
        anomalies,
        lambda size: (normal(32, size // 32),),
        _anomalies_loop,
        lambda evaluate, x: evaluate("(x - m) / s", x=x, m=x.mean(0), s=x.std(0)),
    ),
]
