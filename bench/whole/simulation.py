"""Steps of simulations on grids and of particles."""

from typing import Any

import numpy as np
from numba import prange

from bench.data import sample
from bench.whole.function import Function, normal, square, uniform


def heat_step(u: Any) -> Any:
    new = u.copy()
    new[1:-1, 1:-1] += 0.2 * (
        u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    )
    return new


def _heat_functional(u: Any) -> Any:
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return u + np.pad(0.2 * (around - 4 * u[1:-1, 1:-1]), 1)


def _heat_loop(u: Any) -> Any:
    new = np.empty_like(u)
    new[0], new[-1] = u[0], u[-1]
    for i in prange(1, u.shape[0] - 1):
        p, q, r = u[i - 1], u[i], u[i + 1]
        new[i, 0], new[i, -1] = q[0], q[-1]
        for j in range(u.shape[1] - 2):
            new[i, j + 1] = q[j + 1] + 0.2 * (p[j + 1] + r[j + 1] + q[j] + q[j + 2] - 4 * q[j + 1])
    return new


def _heat_numexpr(evaluate: Any, u: Any) -> Any:
    new = np.empty_like(u)
    new[0], new[-1], new[:, 0], new[:, -1] = u[0], u[-1], u[:, 0], u[:, -1]
    views = {"n": u[:-2, 1:-1], "s": u[2:, 1:-1], "w": u[1:-1, :-2], "e": u[1:-1, 2:]}
    evaluate("c + 0.2 * (n + s + w + e - 4 * c)", new[1:-1, 1:-1], c=u[1:-1, 1:-1], **views)
    return new


def game_of_life(board: Any) -> Any:
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    count = sum(np.roll(np.roll(board, i, 0), j, 1) for i, j in shifts)
    return (count == 3) | ((board == 1) & (count == 2))


def _life_loop(board: Any) -> Any:
    out, (rows, columns) = np.empty(board.shape, np.bool_), board.shape
    for i in prange(rows):
        p, q, r = board[(i + rows - 1) % rows], board[i], board[(i + 1) % rows]
        sums = np.empty(columns + 2, np.uint8)
        for j in range(columns):
            sums[j + 1] = p[j] + q[j] + r[j]
        sums[0], sums[-1] = sums[-2], sums[1]
        for j in range(columns):
            count = np.uint8(sums[j] + sums[j + 1] + sums[j + 2] - q[j])
            out[i, j] = (count == 3) | ((q[j] == 1) & (count == 2))
    return out


def burgers_step(u: Any) -> Any:
    left, right = np.roll(u, 1), np.roll(u, -1)
    return u - 0.1 * u * (u - left) + 0.05 * (right - 2 * u + left)


def _burgers_loop(u: Any) -> Any:
    def step(left: Any, here: Any, right: Any) -> Any:
        return here - 0.1 * here * (here - left) + 0.05 * (right - 2 * here + left)

    new = np.empty_like(u)
    new[0], new[-1] = step(u[-1], u[0], u[1]), step(u[-2], u[-1], u[0])
    for i in prange(u.size - 2):
        new[i + 1] = step(u[i], u[i + 1], u[i + 2])
    return new


def _burgers_numexpr(evaluate: Any, u: Any) -> Any:
    text = "u - 0.1 * u * (u - a) + 0.05 * (b - 2 * u + a)"
    return evaluate(text, u=u, a=np.roll(u, 1), b=np.roll(u, -1))


def lennard_jones(offsets: Any) -> Any:
    squared = (offsets**2).sum(axis=1)
    inverse = 1 / (squared * squared * squared)
    return np.where(squared < 6.25, 4 * inverse * (inverse - 1), 0)


def _lennard_jones_loop(offsets: Any) -> Any:
    out = np.empty(len(offsets))
    for i in prange(out.size):
        squared = offsets[i, 0] ** 2 + offsets[i, 1] ** 2 + offsets[i, 2] ** 2
        inverse = 1 / (squared * squared * squared)
        out[i] = 4 * inverse * (inverse - 1) if squared < 6.25 else 0.0
    return out


def _lennard_jones_numexpr(evaluate: Any, offsets: Any) -> Any:
    r = "(x * x + y * y + z * z)"
    text = f"where({r} < 6.25, 4 / {r} ** 3 * (1 / {r} ** 3 - 1), 0)"
    return evaluate(text, **dict(zip("xyz", offsets.T, strict=True)))


def predators_and_prey(prey: Any, predators: Any) -> Any:
    """Ten Euler steps of Lotka and Volterra's equations, for many starts."""
    for _ in range(10):
        met = prey * predators
        prey, predators = (
            prey + 0.01 * (1.1 * prey - 0.4 * met),
            predators + 0.01 * (0.1 * met - 0.4 * predators),
        )
    return prey, predators


def _predators_loop(prey: Any, predators: Any) -> Any:
    new_prey, new_predators = np.empty_like(prey), np.empty_like(prey)
    for i in prange(prey.size):
        x, y = prey[i], predators[i]
        for _ in range(10):
            x, y = x + 0.01 * (1.1 * x - 0.4 * (x * y)), y + 0.01 * (0.1 * (x * y) - 0.4 * y)
        new_prey[i], new_predators[i] = x, y
    return new_prey, new_predators


def _predators_numexpr(evaluate: Any, x: Any, y: Any) -> Any:
    texts = "x + 0.01 * (1.1 * x - 0.4 * x * y)", "y + 0.01 * (0.1 * x * y - 0.4 * y)"
    for _ in range(10):
        x, y = [evaluate(text, x=x, y=y) for text in texts]
    return x, y


FUNCTIONS = [
    Function(
        heat_step,
        lambda size: (normal(*square(size)),),
        _heat_loop,
        _heat_numexpr,
        _heat_functional,
    ),
    Function(game_of_life, lambda size: (sample("uint8", *square(size)) & 1,), _life_loop),
    Function(burgers_step, lambda size: (normal(size),), _burgers_loop, _burgers_numexpr),
    Function(
        lennard_jones,
        lambda size: (uniform(0.6, 2, size // 3, 3),),
        _lennard_jones_loop,
        _lennard_jones_numexpr,
    ),
    Function(
        predators_and_prey,
        lambda size: (uniform(1, 10, size), uniform(1, 10, size, seed=1)),
        _predators_loop,
        _predators_numexpr,
    ),
]
