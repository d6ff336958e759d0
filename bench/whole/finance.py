"""Prices, returns and options."""

import math
from typing import Any

import numpy as np
from numba import prange

from bench.whole.function import Function, normal, rows_of, uniform


def black_scholes(spot: Any, strike: Any, years: Any) -> Any:
    def normal_cdf(d: Any) -> Any:  # Abramowitz and Stegun's 26.2.16
        k = 1 / (1 + 0.33267 * np.abs(d))
        series = k * (0.4361836 + k * (-0.1201676 + k * 0.937298))
        tail = 0.3989422804 * np.exp(-0.5 * d * d) * series
        return np.where(d > 0, 1 - tail, tail)

    spread = 0.3 * np.sqrt(years)
    d = (np.log(spot / strike) + 0.065 * years) / spread
    return spot * normal_cdf(d) - strike * np.exp(-0.02 * years) * normal_cdf(d - spread)


def _black_scholes_loop(spot: Any, strike: Any, years: Any) -> Any:
    def normal_cdf(d: Any) -> Any:
        k = 1 / (1 + 0.33267 * abs(d))
        series = k * (0.4361836 + k * (-0.1201676 + k * 0.937298))
        tail = 0.3989422804 * math.exp(-0.5 * d * d) * series
        return 1 - tail if d > 0 else tail

    out = np.empty_like(spot)
    for i in prange(out.size):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
        discounted = strike[i] * math.exp(-0.02 * years[i])
        out[i] = spot[i] * normal_cdf(d) - discounted * normal_cdf(d - spread)
    return out


def _black_scholes_numexpr(evaluate: Any, s: Any, x: Any, t: Any) -> Any:
    def normal_cdf(d: str) -> str:
        k = f"(1 / (1 + 0.33267 * abs({d})))"
        series = f"{k} * (0.4361836 + {k} * (-0.1201676 + {k} * 0.937298))"
        tail = f"(0.3989422804 * exp(-0.5 * {d} * {d}) * {series})"
        return f"where({d} > 0, 1 - {tail}, {tail})"

    d = evaluate("(log(s / x) + 0.065 * t) / (0.3 * sqrt(t))", s=s, x=x, t=t)
    text = f"s * {normal_cdf('d')} - x * exp(-0.02 * t) * {normal_cdf('(d - 0.3 * sqrt(t))')}"
    return evaluate(text, s=s, x=x, t=t, d=d)


def volatility(prices: Any) -> Any:
    returns = np.log(prices[:, 1:] / prices[:, :-1])
    return returns.std(axis=1) * 252**0.5


def _volatility_loop(prices: Any) -> Any:
    out, count = np.empty(len(prices)), prices.shape[1] - 1
    for i in prange(len(prices)):
        total = squares = 0.0
        for j in range(count):
            change = math.log(prices[i, j + 1] / prices[i, j])
            total, squares = total + change, squares + change * change
        out[i] = math.sqrt((squares / count - (total / count) ** 2) * 252)
    return out


def _volatility_numexpr(evaluate: Any, prices: Any) -> Any:
    return evaluate("log(b / a)", a=prices[:, :-1], b=prices[:, 1:]).std(axis=1) * 252**0.5


def monte_carlo_call(shocks: Any) -> Any:
    final = 100 * np.exp(0.03 + 0.2 * shocks)
    return np.maximum(final - 105, 0).mean() * 0.951


def _monte_carlo_loop(shocks: Any) -> Any:
    total = 0.0
    for i in prange(shocks.size):
        total += max(100 * math.exp(0.03 + 0.2 * shocks[i]) - 105, 0.0)
    return total / shocks.size * 0.951


def _monte_carlo_numexpr(evaluate: Any, z: Any) -> Any:
    gain = "(100 * exp(0.03 + 0.2 * z) - 105)"
    return evaluate(f"where({gain} > 0, {gain}, 0)", z=z).mean() * 0.951


def true_range(high: Any, low: Any, close: Any) -> Any:
    gap = np.maximum(np.abs(high[1:] - close[:-1]), np.abs(low[1:] - close[:-1]))
    return np.maximum(high[1:] - low[1:], gap) / close[1:]


def _true_range_loop(high: Any, low: Any, close: Any) -> Any:
    out = np.empty(close.size - 1)
    for i in prange(out.size):
        gap = max(abs(high[i + 1] - close[i]), abs(low[i + 1] - close[i]))
        out[i] = max(high[i + 1] - low[i + 1], gap) / close[i + 1]
    return out


def _true_range_numexpr(evaluate: Any, high: Any, low: Any, close: Any) -> Any:
    gap = "where(abs(h - p) > abs(l - p), abs(h - p), abs(l - p))"
    text = f"where(h - l > {gap}, h - l, {gap}) / c"
    return evaluate(text, h=high[1:], l=low[1:], p=close[:-1], c=close[1:])


def portfolio_weights(signals: Any) -> Any:
    """Each day's scores, winsorized and scaled to a gross exposure of 1."""
    centred = signals - signals.mean(axis=1, keepdims=True)
    scores = np.clip(centred / signals.std(axis=1, keepdims=True), -2, 2)
    return scores / np.abs(scores).sum(axis=1, keepdims=True)


def _weights_loop(signals: Any) -> Any:
    out, count = np.empty_like(signals), signals.shape[1]
    for i in prange(len(signals)):
        row, total, squares, gross = signals[i], 0.0, 0.0, 0.0
        for j in range(count):
            total += row[j]
        mean = total / count
        for j in range(count):
            squares += (row[j] - mean) ** 2
        spread = math.sqrt(squares / count)
        for j in range(count):
            out[i, j] = min(max((row[j] - mean) / spread, -2.0), 2.0)
            gross += abs(out[i, j])
        for j in range(count):
            out[i, j] /= gross
    return out


def _options(size: int) -> tuple[Any, ...]:
    return uniform(5, 30, size), uniform(1, 100, size, seed=1), uniform(0.25, 10, size, seed=2)


def _bars(size: int) -> tuple[Any, ...]:
    return uniform(101, 104, size), uniform(96, 99, size, seed=1), uniform(95, 105, size, seed=2)


FUNCTIONS = [
    Function(black_scholes, _options, _black_scholes_loop, _black_scholes_numexpr),
    Function(
        volatility,
        lambda size: (uniform(90, 110, *rows_of(253, size)),),
        _volatility_loop,
        _volatility_numexpr,
    ),
    Function(
        monte_carlo_call, lambda size: (normal(size),), _monte_carlo_loop, _monte_carlo_numexpr
    ),
    Function(true_range, _bars, _true_range_loop, _true_range_numexpr),
    Function(portfolio_weights, lambda size: (normal(*rows_of(500, size)),), _weights_loop),
]
