"""Random graphs of views, joins, updates, reductions and arithmetic, with NumPy's values.

All arithmetic is on int64, which wraps alike everywhere. One seed makes the same choices for
arrays of other lengths, as far as they allow, so it also tries the guards of a launch.
"""

import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastops
from fastops._dispatch.dispatcher import Intercept, Intercepted, call
from fastops._graph import indexes
from fastops._graph.graph import Graph
from fastops._graph.nodes import Result
from fastops._ops.operator_table import OPERATORS
from fastops._ops.take import TAKE

_OPTIONS = (None, False, "K")
_LARGEST = 20_000


def request_of(function, *args, **options):
    """The operation and the options behind a public function."""
    try:
        function(*args, **options, backend=Intercept("cpu"))
    except Intercepted as intercepted:
        return intercepted.request
    raise AssertionError


def _broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


class RandomGraph:
    def __init__(self, seed, shape, steps):
        self.random, self.graph, self.values, self.log = random.Random(seed), Graph(), {}, []
        self.data = np.random.default_rng(seed)
        self.inputs = [self.operand(shape) for _ in range(self.random.randint(1, 2))]
        self.recent = list(self.inputs)
        for _ in range(steps):
            name = self.random.choice(self.STEPS)
            x = self.random.choice(self.recent[-3:])
            made = getattr(self, name)(x, self.values[x])
            if made and np.size(made[1]) <= _LARGEST and np.ndim(made[1]) <= 4:
                self.log.append((name, x, self.graph.nodes[made[0]], np.shape(made[1])))
                self.recent.append(self.keep(*made))

    STEPS = (
        *("combine", "combine", "costly", "stencil", "stencil", "index", "transpose", "reshape"),
        *("split", "join", "roll", "update", "update", "reduce", "centre", "windows", "broadcast"),
        *("look_up", "packed", "clipped"),
    )

    def keep(self, node, value):
        self.values[node] = np.array(value)
        assert self.graph.types[node].shape == np.shape(value)
        return node

    def operand(self, shape):
        array = self.data.integers(-99, 99, shape)
        layout = self.random.randrange(4)
        if layout == 0:
            array = np.array(array, order="F")
        elif layout == 1 and shape:
            array = np.repeat(array, 2, 0)[::-2]
        return self.keep(self.graph.operand(array), array)

    def operator(self, name, *inputs):
        return self.graph.apply(OPERATORS[name].operation, inputs, _OPTIONS)

    def key(self, value):
        pick = self.random.choice
        slices = [np.s_[:], np.s_[:], np.s_[1:], np.s_[:-1], np.s_[1:-1], np.s_[::-1], np.s_[::2]]
        slices += [np.s_[-2::-3], np.s_[:1], np.s_[2:5]]
        key = [pick([0, -1]) if n and pick(range(6)) == 0 else pick(slices) for n in value.shape]
        if pick(range(5)) == 0:
            key.insert(self.random.randint(0, len(key)), None)
        return tuple(key)

    def axis(self, value):
        return self.random.randrange(value.ndim)

    def combine(self, x, value):
        others = [y for y in self.recent if _broadcasts(value, self.values[y])]
        y = self.random.choice(others)
        return self.operator("subtract", self.operator("add", x, x), y), 2 * value - self.values[y]

    def costly(self, x, value):
        divisor = self.graph.operand(7) if self.random.randrange(2) else self.graph.literal(7)
        return self.operator(
            "add", self.operator("floor_divide", x, divisor), x
        ), value // 7 + value

    def clipped(self, x, value):
        """Its bounds are numbers that the host works on before each call."""
        low = self.graph.operand(-50) if self.random.randrange(2) else self.graph.literal(-50)
        return self.operator("clip", x, low, self.graph.literal(70)), value.clip(-50, 70)

    def stencil(self, x, value):
        if value.ndim:
            axis = (np.s_[:],) * self.axis(value)
            keys = (*axis, np.s_[1:]), (*axis, np.s_[:-1])
            a, b = (self.graph.index(x, indexes.basic(key)) for key in keys)
            return self.operator("subtract", a, b), value[keys[0]] - value[keys[1]]

    def index(self, x, value):
        key = self.key(value)
        return self.graph.index(x, indexes.basic(key)), value[key]

    def transpose(self, x, value):
        order = self.random.sample(range(value.ndim), value.ndim)
        return self.graph.transpose(x, order), value.transpose(order)

    def reshape(self, x, value):
        if value.size:
            lengths = self.random.choice([(-1,), (*value.shape[:1], -1), value.shape[::-1]])
            return self.graph.reshape(x, lengths), value.reshape(lengths)

    def split(self, x, value):
        inner = self.random.choice([2, 3])
        if value.size and value.size % inner == 0:
            keeps = value.shape[:-1] if value.shape[-1] % inner == 0 else ()
            return self.graph.reshape(x, (*keeps, -1, inner)), value.reshape(*keeps, -1, inner)

    def join(self, x, value):
        if value.ndim:
            axis = self.axis(value)
            rest = np.delete(value.shape, axis).tolist()
            alike = [
                y
                for y in self.recent
                if self.values[y].ndim == value.ndim
                and np.delete(self.values[y].shape, axis).tolist() == rest
            ]
            parts = [x, *self.random.choices(alike, k=self.random.randint(1, 2))]
            joined = np.concatenate([self.values[y] for y in parts], axis)
            return self.graph.join(parts, axis), joined

    def roll(self, x, value):
        if value.ndim:
            shift, axis = self.random.choice([-2, -1, 1, 3]), self.axis(value)
            return self.graph.roll(x, shift, axis), np.roll(value, shift, axis)

    def update(self, x, value):
        key, updated = self.key(value), value.copy()
        old = self.keep(self.graph.index(x, indexes.basic(key)), value[key])
        fitting = [
            y
            for y in self.recent
            if _broadcasts(self.values[y], value[key])
            and np.broadcast_shapes(self.values[y].shape, value[key].shape) == value[key].shape
        ]
        kind = self.random.randrange(4)
        if kind == 0:
            new, updated[key] = self.graph.literal(5), 5
        elif kind == 1 and fitting:
            new = self.random.choice(fitting)
            updated[key] = self.values[new]
        elif kind == 2 and value[key].ndim:
            new, updated[key] = self.graph.index(old, ((None, None, -1),)), value[key][::-1]
        else:
            new, updated[key] = self.operator("add", old, old), 2 * value[key]
        return self.graph.update(x, indexes.basic(key), new), updated

    def reduce(self, x, value, keepdims=None):
        axis = self.axis(value) if value.ndim and self.random.randrange(4) else None
        keepdims = keepdims or self.random.choice([False, True])
        request = request_of(fastops.sum, value, axis, keepdims=keepdims)
        inputs = (x, *[None] * (len(request.args) - 1))
        total = self.graph.apply(request.operation, inputs, request.options)
        return total, value.sum(axis, keepdims=keepdims)

    def centre(self, x, value):
        total, sums = self.reduce(x, value, keepdims=True)
        return self.operator("subtract", x, total), value - sums

    def windows(self, x, value):
        if value.ndim and value.shape[axis := self.axis(value)] >= 3:
            return self.graph.windows(x, axis, 3), sliding_window_view(value, 3, axis)

    def broadcast(self, x, value):
        shape = (2, *(3 if n == 1 else n for n in value.shape))
        return self.graph.broadcast(x, shape), np.broadcast_to(value, shape)

    def look_up(self, x, value):
        rows = [y for y in self.recent if self.values[y].ndim == 1 and self.values[y].size > 3]
        if rows:
            table = self.random.choice(rows)
            low_bits = self.operator("bitwise_and", x, self.graph.literal(3))
            return self.graph.apply(TAKE, (table, low_bits), _OPTIONS), self.values[table][
                value & 3
            ]

    def packed(self, x, value):
        """An operation that is not written as a rule on elements."""
        if value.ndim:
            signs = self.operator("less", x, self.graph.literal(0))
            request = request_of(fastops.pack, value < 0)
            packed = self.graph.apply(request.operation, (signs,), request.options)
            if type(self.graph.types[packed]) is tuple:
                (packed,) = self.graph.items(packed)
            bits = np.packbits(value < 0, bitorder="little")
            return self.graph.convert(packed, np.int64), bits.astype(np.int64)

    def check(self, backend, move=lambda x: x, back=lambda x: x):
        """Run the graph. `move` puts an operand on a device, and `back` fetches an array."""
        nodes = [self.recent[-1], *self.random.choices(self.recent, k=self.random.randrange(3))]
        results, written = [Result(node) for node in nodes], {}
        for x in self.inputs:
            alike = [y for y in self.recent if self.values[y].shape == self.values[x].shape]
            if self.random.randrange(2):
                written[x] = self.random.choice(alike[-2:])
                results.append(Result(written[x], into=self.graph.nodes[x].options))
        operands = [move(x) if isinstance(x, np.ndarray) else x for x in self.graph.operands]
        found = call(self.graph.operation("random", results), tuple(operands), (), None, backend)
        note = "\n".join(map(str, [*self.log, results]))
        for got, node in zip(found if len(nodes) > 1 else [found], nodes, strict=True):
            np.testing.assert_array_equal(back(got), self.values[node], note, strict=True)
        for x in self.inputs:
            got = back(operands[self.graph.nodes[x].options])
            np.testing.assert_array_equal(got, self.values[written.get(x, x)], note, strict=True)

    def check_in_place(self, backend):
        """Compute a node that has the first operand's shape, with that operand as `out`."""
        out = self.graph.operands[0]
        node = [x for x in self.recent if self.values[x].shape == out.shape][-1]
        operation = self.graph.operation("random", [Result(node)])
        assert call(operation, tuple(self.graph.operands), (), out, backend) is out
        np.testing.assert_array_equal(out, self.values[node], "\n".join(map(str, self.log)))
