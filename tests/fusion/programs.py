"""Writes random NumPy programs, their inputs, and the changes that are made between their calls.

The programs keep to what has one right answer, so that results can be compared exactly: floats are
rounded before they are summed or become integers, and there are no transcendental functions.
"""

import copy
import random
import re
import warnings

import numpy as np

DTYPES = ["float32", "float32", "float64", "float64", "int32", "int64", "int16", "uint8", "float16"]
SHAPES = [(4, 3), (3, 3), (5, 2), (6,), (3,), (2, 4, 3), (1, 3), (4, 1), (0, 3), (), (70, 3)]
LAYOUTS = ["C", "C", "C", "C", "F", "strided", "reversed", "swapped", "read-only", "broadcast"]
RELATIONS = ["apart"] * 6 + ["same", "mirrored", "row"]

# What lies outside the function. It is run once for the plain function, and once for the fused one.
OUTSIDE = """
import dataclasses, math, types
import numpy as np

gain, row, table, log, cache = 2, np.float32([1, -2, 0.5]), np.arange(8.0) * 3, [], {}
terms, options = [1, 2.5], {"bias": 1, "flip": False}
state = types.SimpleNamespace(offset=0.5, weights=np.int16([3, 0, -1]), kept=None, alias=None)

class Layer:
    slope = 3

    def __init__(self):
        self.shift = 1

    @property
    def twice(self):
        return self.shift * 2

    def __call__(self, x):
        return x * self.slope + self.twice

@dataclasses.dataclass
class Box:
    first: object
    second: object = None

layer = Layer()

def helper(x, by=1):
    return x * gain + by

def bump(x):
    x += 1

def tame(x):
    if np.asarray(x).dtype.kind != "f":
        return x
    return np.clip(np.floor(np.nan_to_num(x)), 0, 8)

def fit(value, target):
    return value if target.dtype.kind == "f" else tame(value)

def enclose():
    factor = 3

    def set_factor(value):
        nonlocal factor
        factor = value

    return (lambda x: x * factor), set_factor

scaled, set_factor = enclose()
"""

CHANGES = [
    "gain = gain + 1",
    "gain = float(gain)",
    "row = row + 1",
    "row[0] += 1",
    "row = row.astype('f8')",
    "table[2] += 1",
    "table = table[:5]",
    "terms[0] += 1",
    "terms.append(2)",
    "options['bias'] += 1",
    "options['flip'] = not options['flip']",
    "state.offset += 1",
    "state.weights[1] += 1",
    "state.weights = state.weights[::-1]",
    "layer.shift += 1",
    "layer.slope = 5",
    "Layer.slope += 1",
    "Layer.twice = property(lambda self: 7)",
    "Layer.__call__ = lambda self, x: x - 1",
    "layer = Layer()",
    "set_factor(scaled(1) + 1)",
    "helper = lambda x, by=1: x - by",
    "helper.__defaults__ = (4,)",
    "helper.__code__ = (lambda x, by=1: x + 2 * by).__code__",
    "abs = lambda x: x * x",
]

# `<name>` is one of that name's forms, and `<name1>` is the same one each time that it appears.
_GRAMMAR = {
    "number": "2; 3; -1; 0.5; 1.5; n; n; gain; state.offset; options['bias']; terms[0];"
    " (n + gain); np.float32(2); len(terms); row[0]; True; layer.twice; math.sqrt(4 * n * n); 300",
    "outer": "np.float32(state.offset); np.full(3, state.offset); np.arange(3) * gain;"
    " row; state.weights; (row * 2); table[:3]; [1, 2, 3]; more['c']; more['pair'][0]",
    "operand": "<x>; <x>; <x>; <x>; <number>; <number>; <outer>; <view>",
    "axis": "0; -1; -1; None; 1",
    "index": "0; -1; 1:; :-1; ::2; ::-1; ..., 0; ..., 1:; :, ::-1; None; ..., None; ...; ();"
    " 1:-1, 1:; 1, 1; ..., ::2; 1::2, 0; np.int64(1); 7",
    "dtype": "np.float32; 'f8'; float; np.result_type(<x>, 1.0); '>f4'",
    "order": "'C'; 'F'; 'K'; 'A'",
    "op": "+; -; *; +; -; *",
    "compare": "<; >; ==; >=; !=",
    "mask": "(<x> <compare> <number>); (<x> <compare> <x>); ~(<x> > 1); np.isin(<x>, [1, 3, 4])",
    "view": "<x>[<index>]; <x>[<index>]; <x>.T; <x>.ravel(); <x>.reshape(-1, 1);"
    " <x>.reshape(3, -1); <x>.reshape(-1, order=<order>); np.moveaxis(<x>, 0, -1); <x>.squeeze();"
    " np.flip(<x>); np.expand_dims(<x>, 0); np.broadcast_to(<x1>, (2, *<x1>.shape));"
    " np.asarray(<x>); <x>.real; np.atleast_2d(<x>); np.ascontiguousarray(<x>);"
    " np.asfortranarray(<x>); <x>.view(); np.asarray(<x>, <dtype>);"
    " <x>.astype(<dtype>, copy=False); <x>.swapaxes(0, -1);"
    " np.lib.stride_tricks.sliding_window_view(<x>, 2, axis=0); <x>.ravel(<order>);"
    " tame(<x>).astype('i4').view('u4'); <x>[tame(<x>).sum(-1).argmax()]; <x>.diagonal()",
    "pointwise": "<x> <op> <operand>; <x> <op> <operand>; <operand> <op> <x>; -<x>; abs(<x>);"
    " <x> ** 2; <x> / (abs(tame(<x>)) + 1); <x> // 2; <x> % 3; np.maximum(<x>, <operand>); <mask>;"
    " np.where(<mask>, <operand>, <operand>); np.clip(<x>, -1, <operand>); <x>.astype(<dtype>);"
    " tame(<x>).astype(np.int16); <x>.copy(); <x>.copy(<order>); np.array(<x>); +<x>; helper(<x>);"
    " layer(<x>); scaled(<x>); np.zeros_like(<x>); np.full_like(<x>, 3); np.ones(<x>.shape);"
    " np.zeros(<x>.shape, <dtype>, order='F'); np.add(<x>, <operand>, dtype='f8');"
    " np.float32(<x>); np.select([<mask>, <mask>], [<x>, <operand>]);"
    " table[tame(<x>).astype(int)]; <x>.round(); sum(t * <x> for t in terms);"
    " (<x> if options['flip'] else -<x>); <x>.flatten(<order>);"
    " np.multiply(<x>, 2, order=<order>); <x> & 3; divmod(<x>, 2)[1]; np.polyval(terms, <x>)",
    "moved": "np.interp(<x>, table, table); np.searchsorted(table, <x>); np.digitize(<x>, table);"
    " np.choose(<mask>, [<x>, <operand>]); np.isclose(<x>, <operand>); np.dstack([<x>, <x>]);"
    " np.piecewise(<x1>, [<x1> > 1], [2, helper]); np.broadcast_arrays(<x>, <x>)[0] + 0;"
    " np.gradient(tame(<x>), axis=0); np.split(<x>, [1])[1]; np.rot90(<x>); <x>.imag;"
    " np.dot(tame(<x>), [1, 2, 3]); table.take(tame(<x>).astype(int), mode='clip');"
    " np.stack([<x>, <x>], <axis>); np.concatenate([<x>, <view>], <axis>);"
    " np.array([<x>, <x>]); np.roll(<x>, 1, <axis>); np.roll(<x>, (-1, 2), (0, 1));"
    " np.pad(<x>, 1); np.tile(<x>, 2); np.pad(<x>, (2, 1), 'edge'); np.pad(<x>, 1, 'reflect');"
    " np.pad(<x>, (0, 2), 'wrap'); np.pad(<x>, 1, 'symmetric');"
    " np.pad(<x>, (1, 0), constant_values=2); np.tile(<x>, (2, 1)); np.repeat(<x>, 2, <axis>);"
    " np.meshgrid(<x>, <x>)[1]; np.cross(<x>, <x>); np.diff(<x>); np.add.outer(<x>, row);"
    " np.packbits(<mask>, <axis>); tame(<x>) @ state.weights; np.hstack([<x>, <x>]);"
    " <x>[..., [1, 0]]; np.outer(<x>, row); np.take(<x>, 0, <axis>)",
    "reduced": "tame(<x1>)[<x1> > 1].sum(); <x1>[<x1> > 1].max(); np.nansum(tame(<x>), <axis>);"
    " np.max(<x1>, where=<x1> > 1, initial=0); np.maximum.accumulate(<x>);"
    " tame(<x>).sum(<axis>); <x>.max(<axis>); <x>.min(<axis>, keepdims=True);"
    " <x>.argmax(<axis>); <mask>.any(<axis>); np.all(<mask>); tame(<x>).mean(<axis>);"
    " np.count_nonzero(<x>); np.add.reduce(tame(<x>)); np.ptp(<x>); np.nanmax(<x>, <axis>);"
    " np.cumsum(tame(<x>), <axis>)",
    "unknown": "np.sort(<x>); np.median(<x>); np.unique(<x>); <x>[<mask>]; np.nonzero(<x>)[0];"
    " abs(<x> + 0j); (<x> * 1j).imag; np.array(<x>.tolist()); <x>.flat[::2]; np.triu(<x>);"
    " np.frombuffer(<x>.tobytes(), 'u1')[:0]; np.einsum('...->...', <x>); Box(<x>).first;"
    " <x1>[<x1> > 1] * 2; np.vectorize(helper, 'd')(<x>); <x>[[0, 0]]; np.asarray(memoryview(<x>))",
    "value": "<pointwise>; <pointwise>; <pointwise>; <pointwise>; <view>; <view>; <moved>;"
    " <reduced>; <x>",
    "test": "<x>.max() > <number>; <mask>.any(); n > 1; <x>.ndim > 1; <x>.min() in {0, 1, -2};"
    " <mask>; <x>.flags.c_contiguous; isinstance(<x>, np.ndarray); hasattr(<x>, '__len__');"
    " <x> is <x>; np.isscalar(<x>); <x>.dtype == 'f4'; np.shares_memory(<x>, <x>); 2 in <x>;"
    " <x>.strides[0] > 8; len(str(tame(<x>).astype(int))) % 2; float(tame(<x>).sum()) > 9;"
    " np.array_equal(<x>, <x>)",
    "write": "<x1> <op>= <operand>; <x1> <op>= <operand>; <x1>[<index>] = fit(<operand>, <x1>);"
    " <x>[<index>] <op>= <operand>; <x1>[<index1>] = fit(<x>[<index1>], <x1>);"
    " <x>[<mask>] = <number>; <x1>[<mask1>] = fit(<x>[<mask1>] * 2, <x1>); <x>[<mask>] <op>= 2;"
    " bump(<x>); <x>.fill(1); np.add(<x>, <operand>, out=<x>);"
    " np.negative(<x1>, out=<x1>, where=<mask>); <x1>[1:] += <x1>[:-1]; np.copyto(<x>, <operand>);"
    " np.clip(<x1>, 0, 2, out=<x1>); <x>[np.where(<mask>)] = 1; more['c'] <op>= <operand>;"
    " <x>[<mask>] = np.nan; np.putmask(<x>, <mask>, 3); <x>.T[0] = 2",
    "effect": "row[1] += 1; state.weights *= 2; state.kept = <x>; log.append(<x> * 2); gain += 1;"
    " cache[len(cache)] = (<x>, [<x>.T]); more['count'] += 1; more['new'] = <x> + 1; <x>.sort();"
    " <x>.flat[0] = 5; row += tame(<x>).max(); state.alias += 1; last = <x> - 1;"
    " np.add.at(<x>, 0, 1); log.append(Box(<x>)); <x>[[0]] = 2; <x1> = <x1> + state.alias;"
    " np.put(row, 0, len(log)); <x1>.shape = <x1>.shape[::-1]; <x>.flags.writeable = False;"
    " log.append(state.alias.tolist())",
    "simple": "<new> = <value>; <new> = <value>; <new> = <value>; <new> = <value>; <write>;"
    " <write>",
    "any": "<simple>; <simple>; <simple>; <effect>; <new> = <unknown>",
    "compound": "if <test>:\n    <simple>; if <test>:\n    raise KeyError(1);"
    " for _ in range(2):\n    <any>;"
    " try:\n    <any>\nexcept (ValueError, IndexError, TypeError, OverflowError):\n    a = a * 2;"
    " with np.errstate(all='raise'):\n    <new> = abs(<x>) / abs(<x>);"
    " for item in <x>[:2]:\n    <x1> = <x1> + item; <new>, *_ = <x>",
    "mixed": "<any>; <any>; <any>; <compound>",
    "result": "<x>; <x>, <x>; <value>; {'p': <x>, 'q': [<x>, None, 3]}; <x>, <view>; None;"
    " Box(<x>, <x>)",
}
_FORMS = {name: [form.strip(" ") for form in text.split(";")] for name, text in _GRAMMAR.items()}
_SLOT = re.compile(r"<([a-z]+)(\d?)>")
_HEAD = "def function(a, b, n, more):\n    global gain, row, last\n"


def array(rng, shape, dtype, layout):
    values = np.random.default_rng(rng.randrange(2**32)).integers(-6, 13, shape) / 2
    x = np.array(abs(values) if dtype == "uint8" else values).astype(dtype)
    if layout == "F":
        return np.array(x, order="F")
    if layout == "strided":
        return np.stack([x, x], -1)[..., 0]
    if layout == "reversed" and shape:
        return x[::-1]
    if layout == "swapped":
        return x.astype(x.dtype.newbyteorder())
    if layout == "broadcast" and shape:
        return np.broadcast_to(x[:1], shape) if len(x) else x
    x.flags.writeable = layout != "read-only"
    return x


class Call:
    """One kind of input. `arguments` makes new arrays of that kind, with values from its seed."""

    def __init__(self, rng, like=None):
        self.shape = like.shape if like and rng.random() < 0.5 else rng.choice(SHAPES)
        self.dtypes = like.dtypes if like and rng.random() < 0.7 else rng.choices(DTYPES, k=2)
        self.layouts, self.relation = rng.choices(LAYOUTS, k=2), rng.choice(RELATIONS)
        self.number = rng.choice([1, 2, 0.5, -1.5, 3])

    def __repr__(self):
        return f"Call({vars(self)})"

    def arguments(self, seed, names):
        rng = random.Random(seed)
        a, b = (array(rng, self.shape, *x) for x in zip(self.dtypes, self.layouts, strict=True))
        if self.relation == "same":
            b = a
        elif self.relation != "apart" and a.ndim and len(a):
            b = a[::-1] if self.relation == "mirrored" else a[0, ...]
        names["state"].alias = a
        c = array(rng, self.shape, self.dtypes[0], "C")
        return a, b, self.number, {"c": c, "pair": (a, 2), "count": 0}


class _Writer:
    """Tries each statement on the first input, so that most programs run to their end."""

    def __init__(self, rng, call):
        self.rng, self.call, self.body, self.names = rng, call, [], ["a", "b"]

    def expanded(self, form):
        chosen = {}

        def choice(match):
            if match[2] and match[0] in chosen:
                return chosen[match[0]]
            if match[1] == "x":
                text = self.rng.choice(self.names + self.names[-2:])
            elif match[1] == "new":
                text = self.rng.choice([f"v{len(self.names)}"] * 3 + self.names)
            else:
                text = self.expanded(self.rng.choice(_FORMS[match[1]]))
            chosen[match[0]] = text
            return text

        return _SLOT.sub(choice, form)

    def source(self, *more):
        lines = "\n".join([*self.body, *more]).splitlines()
        return _HEAD + "".join(f"    {line}\n" for line in lines)

    def tried(self, statement):
        """The arrays and NumPy scalars that exist after the statement, or None if it raises."""
        names = outside(self.source(statement, "return locals()"))
        try:
            with warnings.catch_warnings(action="ignore"):
                found = names["function"](*self.call.arguments(0, names))
        except Exception:
            return None
        found = {k: x for k, x in found.items() if isinstance(x, np.ndarray | np.generic)}
        return list(found) if all(x.size < 3000 for x in found.values()) else None

    def add(self, form):
        for _ in range(20):
            statement = self.expanded(form)
            if names := self.tried(statement):
                self.names = [name for name in names if name != "item"]
            if names or self.rng.random() < 0.01:
                self.body.append(statement)
                return


_OUTSIDE_CODE = compile(OUTSIDE, "<outside>", "exec")


def outside(source):
    """The globals of a fresh module that has the function."""
    names = {"__name__": __name__}
    exec(_OUTSIDE_CODE, names)
    exec(compile(source, "<program>", "exec"), names)
    return names


def program(seed):
    """A function's source, and its steps: each is a `Call`, or a change to what lies outside."""
    rng = random.Random(seed)
    first = Call(rng)
    writer = _Writer(rng, first)
    # Two in five have no branch and no side effect, so that later calls can skip the recording.
    kind = rng.choice(["<simple>", "<simple>", "<mixed>", "<mixed>", "<mixed>"])
    for _ in range(rng.randint(1, 6)):
        writer.add(kind)
    source = writer.source(writer.expanded("return <result>"))
    indirect = {"helper": "gain", "layer": "Layer", "scaled": "set_factor"}
    words = set(re.findall(r"\w+", source))
    words |= {indirect[word] for word in words & indirect.keys()}
    changes = [x for x in CHANGES if re.match(r"\w+", x)[0] in words] or CHANGES
    steps = [first] * 3
    for change in rng.choices(changes, k=2):
        steps += [change, first, first, first]
    resized = copy.copy(first)
    resized.shape = tuple(rng.choice([n, n, 0, 1, 5]) for n in first.shape)
    return source, [*steps, resized, *[Call(rng, first)] * 3, Call(rng, first), first]
