"""Watches a block run, and reports each product of inputs and a matrix of weights.

It watches PyTorch's functions rather than its modules, and so sees `Linear`, GPT-2's `Conv1D` and
experts that are slices of one parameter alike.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fastops.checkpoints._calibration.matrices import Matrix

# The position of the inputs among each function's arguments. The next argument is the weights, as
# inputs by outputs.
_PRODUCTS = {"matmul": 0, "__matmul__": 0, "mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}
_SUMS = {"add", "add_", "__add__", "__radd__", "__iadd__"}

Identity = tuple[int, ...]


def identity(x: torch.Tensor) -> Identity:
    """Two views have the same identity if they have the same elements."""
    return (x.data_ptr(), *x.shape, *x.stride())


def by_identity(views: Iterable[tuple[Matrix, torch.Tensor]]) -> dict[Identity, Matrix]:
    return {identity(matrix.within(values)): matrix for matrix, values in views}


class Product(NamedTuple):
    matrix: Matrix
    inputs: torch.Tensor
    outputs: torch.Tensor  # of the whole call, which may have served a stack of matrices


class Seen(NamedTuple):
    """What one batch gave at a matrix, with a token in each row.

    Only a matrix whose outputs are added to a residual is watched beyond its inputs. For any other,
    `outputs` and `residual` have no columns.
    """

    inputs: torch.Tensor
    outputs: torch.Tensor
    residual: torch.Tensor


def as_rows(x: torch.Tensor) -> torch.Tensor:
    """Reshape `x` to a matrix with one row for each token."""
    return x.reshape(-1, x.shape[-1])


def _without_terms(name: str, args: Any) -> Any:
    """Cut the axis that a product sums over to length 0.

    The product then costs nothing, and its outputs have their usual shape but hold only the bias.
    """
    first = _PRODUCTS.get(name, 0)
    inputs, weights = args[first : first + 2]
    weights = weights[..., :0] if name == "linear" else weights[..., :0, :]
    return (*args[:first], inputs[..., :0], weights, *args[first + 2 :])


def unwatched() -> AbstractContextManager[None]:
    """Within this context, no `Watcher` sees what is computed."""
    return torch._C.DisableTorchFunction()


class Watcher(TorchFunctionMode):
    """Calls its hooks `before`, `after` and `added` for each product with a known matrix.

    Subclasses override the hooks that they need, and may raise `Stop` in them.
    """

    def __init__(self, matrices: Mapping[Identity, Matrix]) -> None:
        super().__init__()
        self._matrices = matrices
        self.left_out: Matrix | None = None  # a matrix whose product gives only its bias
        self._latest: tuple[Product, int] | None = None  # with the version of its outputs

    def before(self, matrix: Matrix, inputs: torch.Tensor) -> None:
        """A product is about to be computed."""

    def after(self, product: Product) -> None:
        """A product has been computed."""

    def added(self, product: Product, residual: torch.Tensor) -> None:
        """A product's outputs are about to be added to `residual`, which has the same size."""

    def _factors(self, name: str, args: Any) -> Iterator[tuple[Matrix, torch.Tensor]]:
        operands = args[_PRODUCTS.get(name, 0) :][:2]
        if len(operands) < 2 or not all(isinstance(x, torch.Tensor) and x.ndim for x in operands):
            return
        inputs, weights = operands
        pairs = []
        if weights.ndim == 2:
            pairs = [(inputs, weights if name == "linear" else weights.T)]
        elif weights.ndim == inputs.ndim == 3 and len(weights) == len(inputs):
            pairs = list(zip(inputs, weights.mT, strict=True))
        for x, weight in pairs:
            if matrix := self._matrices.get(identity(weight)):
                yield matrix, x

    def _check_sum(self, a: Any, b: Any) -> None:
        if not self._latest or not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
            return
        (product, version), outputs = self._latest, self._latest[0].outputs
        if a.shape == b.shape and a.numel() == outputs.numel() and outputs._version == version:
            for term, other in ((a, b), (b, a)):
                if term.data_ptr() == outputs.data_ptr() and term.is_contiguous():
                    self._latest = None
                    self.added(product, other)

    def _check_other_use(self, args: Any, result: Any) -> None:
        """Forget the latest product if this call computed something else from its outputs.

        A later sum with those outputs is then no residual. GPT-2's GELU has such a sum: it adds
        a product's outputs to a multiple of their cube.
        """
        if not self._latest or not isinstance(result, torch.Tensor):
            return
        address = self._latest[0].outputs.data_ptr()
        read = [x.data_ptr() for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        if address in read and result.data_ptr() != address:
            self._latest = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, factors = getattr(func, "__name__", ""), []
        if name == "linear" or name in _PRODUCTS:
            factors = list(self._factors(name, args))
        elif name in _SUMS and len(args) == 2 and not kwargs:
            self._check_sum(*args)
        for matrix, inputs in factors:
            self.before(matrix, inputs)
        if [matrix for matrix, _ in factors] == [self.left_out]:
            args = _without_terms(name, args)
        result = func(*args, **(kwargs or {}))
        self._check_other_use((args, kwargs), result)
        for matrix, inputs in factors:
            self._latest = Product(matrix, inputs, result), result._version
            self.after(self._latest[0])
        return result
