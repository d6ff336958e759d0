"""Random graphs that broadcast, reshape and transpose, with NumPy's results for them."""

import math

import numpy as np

from tests.tosa.builder import Builder


def _random_shape(rng, size):
    lengths = [1] * rng.integers(size > 1, 5)
    for prime in (2, 3):
        while size % prime == 0:
            lengths[rng.integers(len(lengths))] *= prime
            size //= prime
    return tuple(lengths)


def moving(seed, operators=10):
    """The graph, and its outputs by name."""
    rng, g, values = np.random.default_rng(seed), Builder(), {}

    def leaf(shape):
        array = rng.integers(-1000, 1000, shape, np.int32)
        tensor = g.input(array) if rng.random() < 0.6 or not g.feeds else g.const(array)
        values[tensor] = array
        return tensor

    def recent(among):
        return among[-min(rng.geometric(0.6), len(among))]

    leaf(_random_shape(rng, int(rng.choice([1, 6, 24, 72, 72]))))
    made = []
    for _ in range(operators):
        x, kind = recent(list(values)), rng.integers(5)
        if kind == 0:
            shape = _random_shape(rng, math.prod(x.shape))
            result, array = g.reshape(x, shape), values[x].reshape(shape)
        elif kind == 1 and x.shape:
            perms = rng.permutation(len(x.shape)).tolist()
            result, array = g.transpose(x, perms), values[x].transpose(perms)
        else:
            if kind == 2:
                y = recent([y for y in values if y.shape == x.shape])
            elif kind == 3:
                y = recent(list(values))
                y = y if math.prod(y.shape) == math.prod(x.shape) else x
                values[reshaped := g.reshape(y, x.shape)] = values[y].reshape(x.shape)
                y = reshaped
            else:  # either side may broadcast
                grow = 2 if math.prod(x.shape) < 200 else 1
                y = leaf(tuple(int(rng.choice([1, n if n > 1 else grow])) for n in x.shape))
            if rng.random() < 0.5:
                result, array = g.op("ADD", x, y), values[x] + values[y]
            else:
                result, array = g.op("SUB", y, x), values[y] - values[x]
        values[result] = np.asarray(array)
        made.append(result)
    g.output(*(x for x in made[:-1] if rng.random() < 0.15), made[-1])
    return g, {x.name: values[x] for x in g.outputs}
