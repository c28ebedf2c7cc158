"""Kernels as sums of products of simple factors, and their compiled evaluation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fusionlib.compiling import jit
from fusionlib.multifidelity.gp.decay import decay

KINDS = ("rbf", "matern32", "exponential", "linear")
RBF, MATERN32, EXPONENTIAL, LINEAR = range(len(KINDS))
JITTER = 1e-8  # added to every training variance, as GPy does
MAX_FACTORS = 3  # in a term
_BLOCK = 2**13  # values of one factor at a time: few enough to stay in the processor's cache
compiled = jit(fastmath={"reassoc", "contract"})  # so that sums can be vectorised


@dataclass(frozen=True)
class Factor:
    """One of `KINDS` on some columns. An RBF on none is a constant. A linear factor vanishes at `origin`.

    Its parameters `theta` are ln σ², then ln ℓ for each column. With points in units of ℓ, and r = |a − b|:

        rbf          σ² exp(−r²/2)
        matern32     σ² (1 + √3 r) exp(−√3 r)
        exponential  σ² exp(−r)
        linear       σ² a·b
    """

    kind: str
    columns: tuple[int, ...]
    origin: float = 0.0


_FACTOR = np.dtype([("kind", int), ("last_column", int), ("variance", float), ("origin", float)])


class Layout(NamedTuple):
    """Kernels with their parameters as plain arrays, in which kernel i has the rows `starts[i]` to `starts[i + 1]`."""

    factors: np.ndarray  # a `_FACTOR` for each
    weights: np.ndarray  # (factors, columns): 1/ℓ², or 0 for a column that the factor ignores
    factor_starts: np.ndarray
    terms: np.ndarray  # (terms, MAX_FACTORS): the numbers of its factors within its kernel, filled up with −1
    term_starts: np.ndarray


@dataclass(frozen=True)
class Kernel:
    """A sum of `terms`, each the product of the `factors` that it lists.

    Its parameters `theta` are logarithms: of each factor's variance and length scales, then of the noise variance.
    """

    factors: tuple[Factor, ...]
    terms: tuple[tuple[int, ...], ...]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each factor's parameters start in `theta`; the last entry is the place of the noise."""
        return np.cumsum([0] + [1 + len(factor.columns) for factor in self.factors])

    @property
    def size(self) -> int:
        """The length of `theta`."""
        return int(self.starts[-1]) + 1

    @cached_property
    def is_length(self) -> np.ndarray:
        """Which entries of `theta` are length scales; the others are variances."""
        is_length = np.ones(self.size, bool)
        is_length[self.starts] = False
        return is_length

    def split(self, theta: np.ndarray) -> list[tuple[Factor, np.ndarray]]:
        """Each factor with its own parameters."""
        places = pairwise(self.starts)
        return [(factor, theta[start:stop]) for factor, (start, stop) in zip(self.factors, places, strict=True)]

    def layout(self, theta: np.ndarray) -> Layout:
        """The kernel with these parameters."""
        variances = np.exp(theta[self.starts[:-1]])
        factors = [
            (KINDS.index(factor.kind), max(factor.columns, default=-1), variance, factor.origin)
            for factor, variance in zip(self.factors, variances, strict=True)
        ]
        owners = [number for number, factor in enumerate(self.factors) for _ in factor.columns]
        places = [column for factor in self.factors for column in factor.columns]
        weights = np.zeros((len(factors), max(places, default=0) + 1))
        weights[owners, places] = np.exp(-2 * theta[self.is_length])
        terms = np.array([term + (-1,) * (MAX_FACTORS - len(term)) for term in self.terms])
        return Layout(
            np.array(factors, _FACTOR), weights, np.array([0, len(factors)]), terms, np.array([0, len(terms)])
        )


def stacked(layouts: Sequence[Layout]) -> Layout:
    """The layouts of single kernels, as one."""
    starts = np.cumsum([0] + [len(layout.factors) for layout in layouts])
    weights = np.zeros((starts[-1], max(layout.weights.shape[1] for layout in layouts)))
    for layout, (start, stop) in zip(layouts, pairwise(starts), strict=True):
        weights[start:stop, : layout.weights.shape[1]] = layout.weights
    return Layout(
        np.concatenate([layout.factors for layout in layouts]),
        weights,
        starts,
        np.concatenate([layout.terms for layout in layouts]),
        np.cumsum([0] + [len(layout.terms) for layout in layouts]),
    )


@compiled
def _fill_factor(factor: np.void, weights: np.ndarray, rows: np.ndarray, z: np.ndarray, values: np.ndarray) -> None:
    """One factor's `values` (m, n + 1) between the points `z` (m, c) and `rows` (c, n), then each point and itself."""
    n = rows.shape[1]
    kind = factor["kind"]
    variance = factor["variance"]
    origin = factor["origin"]
    flat = values.reshape(-1)
    if factor["last_column"] < 0:
        flat[:] = variance
        return

    fresh = True  # the first column overwrites what was there, which spares a pass to clear it
    for c in range(len(weights)):
        weight = weights[c]
        if not weight:
            continue
        for j in range(len(values)):
            place = z[j, c]
            slope = variance * weight * (place - origin)
            for i in range(n):
                part = slope * (rows[c, i] - origin) if kind == LINEAR else weight * (place - rows[c, i]) ** 2
                values[j, i] = part if fresh else values[j, i] + part
            part = slope * (place - origin) if kind == LINEAR else 0.0
            values[j, n] = part if fresh else values[j, n] + part
        fresh = False
    if fresh:  # its length scales are so long that their weights have underflowed
        flat[:] = 0.0

    if kind == RBF:
        for p in range(len(flat)):
            flat[p] = variance * decay(0.5 * flat[p])
    elif kind == MATERN32:
        for p in range(len(flat)):
            r = math.sqrt(3 * flat[p])
            flat[p] = variance * (1 + r) * decay(r)
    elif kind == EXPONENTIAL:
        for p in range(len(flat)):
            flat[p] = variance * decay(math.sqrt(flat[p]))


@compiled
def scratch_for(layout: Layout, points: int, rows: int) -> np.ndarray:
    """Room for each factor's values at so many points."""
    most = 0
    for number in range(len(layout.factor_starts) - 1):
        most = max(most, layout.factor_starts[number + 1] - layout.factor_starts[number])
    return np.empty((most, points, rows + 1))


@compiled
def fill_kernel(
    layout: Layout,
    number: int,
    rows: np.ndarray,
    z: np.ndarray,
    nodes: int,
    fixed: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Kernel `number`'s covariances `out` (m, n + 1) of the points `z` (m, c) with `rows` (c, n), then their variances.

    The points come in `nodes` equal runs, which share their first `fixed` columns and so the work on those.
    """
    first = layout.factor_starts[number]
    run = len(z) // nodes
    size = run * out.shape[1]
    values = scratch.reshape(len(scratch), -1)
    strides = np.zeros(len(scratch), np.int64)  # from one run's values to the next's
    for f in range(layout.factor_starts[number + 1] - first):
        factor = layout.factors[first + f]
        shared = factor["last_column"] < fixed
        strides[f] = 0 if shared else size
        _fill_factor(factor, layout.weights[first + f], rows, z, scratch[f, : run if shared else len(z)])

    flat = out.reshape(-1)
    for node in range(nodes):
        total = flat[node * size : (node + 1) * size]
        fresh = True
        for term in layout.terms[layout.term_starts[number] : layout.term_starts[number + 1]]:
            a = values[term[0], node * strides[term[0]] :]
            b = values[term[1], node * strides[term[1]] :]
            c = values[term[2], node * strides[term[2]] :]
            single = term[1] < 0
            pair = term[2] < 0
            for p in range(size):  # the compiler makes a loop for each case
                product = a[p] if single else a[p] * b[p] if pair else a[p] * b[p] * c[p]
                total[p] = product if fresh else total[p] + product
            fresh = False


@compiled
def fill_blocks(layout: Layout, number: int, rows: np.ndarray, z: np.ndarray, out: np.ndarray) -> None:
    """As `fill_kernel`, for any number of points that share nothing."""
    size = _BLOCK // out.shape[1] + 1
    for start in range(0, len(z), size):
        points = z[start : start + size]
        scratch = scratch_for(layout, len(points), rows.shape[1])
        fill_kernel(layout, number, rows, points, np.int64(1), np.int64(0), scratch, out[start : start + size])


class Prior(NamedTuple):
    """A kernel's `covariances` (m, n) between points and rows, and its `variances` (m,) at the points."""

    covariances: np.ndarray
    variances: np.ndarray


def prior(layout: Layout, z: np.ndarray, rows: np.ndarray) -> Prior:
    """One kernel at the points `z` (m, c) and `rows` (n, c), without noise."""
    out = np.empty((len(z), len(rows) + 1))
    fill_blocks(layout, 0, np.array(rows.T, order="C"), np.array(z, order="C"), out)
    return Prior(out[:, :-1], out[:, -1])
