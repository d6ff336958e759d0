"""The second moments of a layer's inputs, and the triangular factors that feedback is made of.

An error `e` in a row of weights costs `e @ moments @ e`. With `moments = C @ C.T` for an upper
triangular `C`, that is the squared length of `e @ C`, whose entry j depends only on the errors in
columns up to j. So each column can be rounded toward the value that makes its own entry zero.

Some formats round several neighbouring columns at once. Such a run of `together` columns is called
a vector here.
"""

import numpy as np

from fastops._feedback.grids import Array

_PANEL = 256
# Relative to the mean square of all inputs. An input that was always zero gets this square.
_LEAST_SQUARE = 1e-8


class Damped:
    """Moments in units of their mean square, with a larger diagonal. They are read in parts, since
    a copy of them would be the largest array of a calibration.

    Each input gains `damping` times the mean of its own square and the median input's. Damping by
    the mean square of all inputs, as GPTQ does, would let one huge input switch the feedback off.
    """

    def __init__(self, moments: Array, damping: float) -> None:
        self.undamped = moments
        squares = np.diagonal(moments).astype(np.float64)
        self.unit = float(squares.mean()) or 1.0
        squares /= self.unit
        self.squares = squares + damping * (squares + np.median(squares)) / 2 + _LEAST_SQUARE

    def part(self, rows: Array, columns: Array) -> Array:
        """A float32 copy of some rows and columns. Each of `rows` must be among `columns`."""
        result: Array = self.undamped[rows].take(columns, 1)
        result /= result.dtype.type(self.unit)
        places = np.empty(len(self.squares), np.intp)
        places[columns] = np.arange(len(columns))
        result[np.arange(len(rows)), places[rows]] = self.squares[rows]
        return result.astype(np.float32, copy=False)


def upper_factor(moments: Damped, order: Array) -> Array:
    """The factor `C` for the inputs in `order`. Indefinite moments raise `LinAlgError`.

    NumPy's own Cholesky works in float64 on a copy, in twice the time and four times the memory.
    So it gets only the panels on the diagonal, and matrix products do the rest.
    """
    transposed = np.zeros((len(order), len(order)), np.float32)
    for stop in range(len(order), 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        panel = moments.part(order[start:stop], order[:stop])
        panel -= transposed[stop:, start:stop].T @ transposed[stop:, :stop]
        corner = np.linalg.cholesky(panel[:, start:][::-1, ::-1])[::-1, ::-1]
        np.matmul(inverse(corner), panel[:, :start], out=transposed[start:stop, :start])
        transposed[start:stop, start:stop] = corner.T
    return transposed.T


def inverse(factor: Array) -> Array:
    """Invert an upper triangular matrix by halves, which takes a sixth of NumPy's work."""
    if len(factor) <= 32:
        return np.linalg.inv(factor)
    half, result = len(factor) // 2, np.zeros(factor.shape, factor.dtype)
    result[:half, :half] = first = inverse(factor[:half, :half])
    result[half:, half:] = last = inverse(factor[half:, half:])
    result[:half, half:] = -first @ factor[:half, half:] @ last
    return result


def shifted_inverse(moments: Damped, shift: Array) -> Array:
    """The inverse of the moments, after `shift` has been added to their diagonal.

    The inverse grows by one panel of rows and columns at a time, so no second matrix is needed.
    """
    inputs = np.arange(len(shift))
    result = np.empty((len(shift), len(shift)), np.float32)
    for start in range(0, len(shift), _PANEL):
        new = slice(start, min(start + _PANEL, len(shift)))
        panel = moments.part(inputs[new], inputs[: new.stop])
        border, corner = panel[:, :start], panel[:, start:] + np.diag(shift[new])
        solved = border @ result[:start, :start]
        root = inverse(np.linalg.cholesky(corner - solved @ border.T).T)
        solved = root.T @ solved
        result[new, new] = root @ root.T
        result[new, :start] = -root @ solved
        result[:start, new] = result[new, :start].T
        for first in range(0, start, _PANEL):
            strip = slice(first, first + _PANEL)
            result[strip, :start] += solved[:, strip].T @ solved
    return result


def _vectors(factor: Array, together: int) -> Array:
    """The square blocks on the diagonal of `factor`, one for each `together` columns."""
    count = len(factor) // together
    places = np.arange(count)
    return factor.reshape(count, together, count, together)[places, :, places]


def costs(factor: Array, together: int) -> Array:
    """What a squared error in each column costs, after later vectors have made up for it."""
    result: Array = np.square(_vectors(factor, together)).sum(-1).reshape(-1)
    return result


def kernel_table(factor: Array, together: int) -> Array:
    """The factor of a tile, in the form that `_lowering.feedback` describes."""
    if together == 1:
        table: Array = factor / np.diagonal(factor)
    else:
        by_vector = factor.reshape(len(factor), -1, together).swapaxes(0, 1)
        table = np.hstack(list(by_vector @ np.linalg.inv(_vectors(factor, together))))
    np.fill_diagonal(table, costs(factor, together))
    return table


def largest_first(squares: Array, block: int, together: int) -> Array:
    """An order of the columns that keeps each block, and each vector, in one piece.

    The largest inputs come first, so that the most columns are left to make up for their errors.
    """
    by_vector = squares.reshape(-1, block // together, together).sum(-1)
    blocks = np.argsort(-by_vector.max(1), kind="stable")
    vectors = np.argsort(-by_vector, axis=1, kind="stable")[blocks]
    firsts = blocks[:, None] * block + vectors * together
    order: Array = (firsts[..., None] + np.arange(together)).reshape(-1)
    return order
