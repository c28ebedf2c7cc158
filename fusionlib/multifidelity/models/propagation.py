"""Uncertainty carried up through the levels: Eq. 9 of the paper, by cubature that is refined until it settles.

The last level's output y depends on those beneath it, f, which are uncertain. Over nodes fᵢ with weights wᵢ,

    mean = Σ wᵢ m(fᵢ)        variance = Σ wᵢ [v(fᵢ) + (m(fᵢ) − mean)²]

where m and v are the mean and variance of y given f.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Refused
from fusionlib.multifidelity.gp.mixture import NO_DOUBT, Doubt
from fusionlib.multifidelity.models.stages import Stage

TOLERANCE = 0.01  # two successive rules must agree on the mean and the std to this fraction of the std
_FIRST_STD_TOLERANCE = 0.1  # the one-point rule misses the linear part of the variance, which the next has exactly
_ROUND_OFF = 1e-13  # of the mean: no finer rule can remove a difference this small
_HERMITE_ORDERS = (1, 2, 4, 8, 16, 32, 64)
_MAX_GRID = 256  # nodes in a product of Gauss–Hermite rules; beyond that, Sobol points do better
_SOBOL_SIZES = (128, 512, 2048, 8192)
_WIDE_SIZES = (32768, 131072, 524288)
_BLOCK = 2**13  # points × nodes at a time, which bounds the memory
_FEW_POINTS = 2  # as a solver asks
_MAX_NODES = 8192  # at a time, which bounds the memory that the finest rules take


class _Rule(NamedTuple):
    """A cubature rule for a standard normal vector."""

    nodes: np.ndarray  # (count, dimensions): a column for each output of each stage beneath the last
    weights: np.ndarray  # (count,)


class _Estimate(NamedTuple):
    """The last stage's moments under one rule, each (m, outputs)."""

    mean: np.ndarray
    std: np.ndarray

    def take(self, rows: np.ndarray) -> _Estimate:
        return _Estimate(self.mean[rows], self.std[rows])

    def put(self, rows: np.ndarray, other: _Estimate) -> None:
        self.mean[rows] = other.mean
        self.std[rows] = other.std


class Start(NamedTuple):
    """What the stages rest on at m points: the normal law of the k values beneath the first of them."""

    x: np.ndarray  # (m, d)
    mean: np.ndarray  # (m, k)
    std: np.ndarray  # (m, k)
    correlations: np.ndarray | None = None  # (k, m, n): of its errors with those at the first stage's anchors, if any

    def take(self, rows: np.ndarray | slice) -> Start:
        """The start at only these points."""
        correlations = None if self.correlations is None else np.ascontiguousarray(self.correlations[:, rows])
        return Start(self.x[rows], self.mean[rows], self.std[rows], correlations)


def propagate(
    stages: Sequence[Stage], x: np.ndarray, base: np.ndarray, *, plug_in: bool = False, together: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance, each (m, outputs), of a new observation of the last stage at `x` (m, d).

    `base` (m, k) holds exact values beneath the first stage. For the rest, see `average`.
    """
    mean, variance = _passed_up(stages, 0, x, base[None], NO_DOUBT)
    if len(stages) == 1:
        return mean[0], variance[0]
    anchors = stages[1].anchors
    correlations = anchors.correlations(np.concatenate([x, base], axis=1)) if anchors else None
    start = Start(x, mean[0], np.sqrt(variance[0]), correlations)
    return average(stages[1:], start, plug_in=plug_in, together=together)


def average(
    stages: Sequence[Stage], start: Start, *, plug_in: bool = False, together: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance, each (m, outputs), of a new observation of the last stage.

    With `plug_in`, each stage passes on its mean alone. Each run of `together` points, which lie close, gets the rule
    of its first, so that their differences are smooth. Raises `Refused` if the two finest rules disagree at some point.
    """
    rules = _rules(dimensions=start.mean.shape[1] + sum(len(stage.outputs) for stage in stages[:-1]))
    exact_below = len(stages) == 1 and not start.std.any()
    if plug_in or exact_below:
        (best,) = _integrate(stages, start, [next(rules)])
    elif together == 1:
        best, _ = _refine(stages, start, rules)
    else:
        firsts, settled = _refine(stages, start.take(slice(None, None, together)), rules)
        best = firsts.take(np.arange(len(start.x)) // together)
        for rule, runs in settled:
            rows = (together * runs[:, None] + np.arange(together)).ravel()
            best.put(rows, *_integrate(stages, start.take(rows), [rule]))
    return best.mean, best.std**2


def _refine(
    stages: Sequence[Stage], start: Start, rules: Iterator[_Rule]
) -> tuple[_Estimate, list[tuple[_Rule, np.ndarray]]]:
    """Take ever finer rules at each point until two agree. Also returns each rule with the rows that settled on it."""
    # For a point or two, a pass costs more than its nodes do, so the first pass takes one rule in advance.
    eager = len(start.x) <= _FEW_POINTS and start.mean.shape[1] == len(stages) == 1
    first_rules = list(islice(rules, 3 if eager else 2))
    coarse, best, *ahead = _integrate(stages, start, first_rules)
    unsettled = _disagree(coarse, best, _FIRST_STD_TOLERANCE)
    settled = [(first_rules[1], np.flatnonzero(~unsettled))]
    rows = np.flatnonzero(unsettled)
    while len(rows):
        rule = first_rules[-1] if ahead else next(rules, None)
        if rule is None:
            raise Refused(
                f"the average over the lower levels' uncertainty did not settle to {TOLERANCE:.0%} of the std at the "
                f"inputs {start.x[rows[0]].tolist()}; add lower-level rows near that point, or leave it out"
            )
        (fine,) = [ahead.pop().take(rows)] if ahead else _integrate(stages, start.take(rows), [rule])
        unsettled = _disagree(best.take(rows), fine, TOLERANCE)
        best.put(rows, fine)
        settled.append((rule, rows[~unsettled]))
        rows = rows[unsettled]
    return best, [(rule, rows) for rule, rows in settled if len(rows)]


def _disagree(coarse: _Estimate, fine: _Estimate, std_tolerance: float) -> np.ndarray:
    """At each point, whether two estimates differ on any output."""
    round_off = _ROUND_OFF * np.abs(fine.mean)
    on_mean = np.abs(fine.mean - coarse.mean) > TOLERANCE * fine.std + round_off
    on_std = np.abs(fine.std - coarse.std) > std_tolerance * fine.std + round_off
    return (on_mean | on_std).any(axis=1)


def _integrate(stages: Sequence[Stage], start: Start, rules: list[_Rule]) -> list[_Estimate]:
    """The estimate under each rule. One pass shares the work on the inputs among the rules."""
    nodes = np.concatenate([rule.nodes for rule in rules])
    batches = [nodes[first : first + _MAX_NODES] for first in range(0, len(nodes), _MAX_NODES)]
    shape = (len(start.x), len(stages[-1].outputs))
    estimates = [_Estimate(np.empty(shape), np.empty(shape)) for _ in rules]
    size = max(_BLOCK // len(nodes), 1)
    for block in (slice(first, first + size) for first in range(0, len(start.x), size)):
        means, variances = np.concatenate([_at_nodes(stages, start.take(block), batch) for batch in batches], axis=1)
        stop = 0
        for estimate, rule in zip(estimates, rules, strict=True):
            own = slice(stop, stop + len(rule.weights))
            stop = own.stop
            mean = np.einsum("q,qmk->mk", rule.weights, means[own])
            variance = np.einsum("q,qmk->mk", rule.weights, variances[own] + (means[own] - mean) ** 2)
            estimate.mean[block] = mean
            estimate.std[block] = np.sqrt(variance)
    return estimates


def _at_nodes(stages: Sequence[Stage], start: Start, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last stage's moments (nodes, m, outputs), with each lower output as many stds off its mean as a node says."""
    x, mean, std, correlations = start
    whole_std = std
    shape = (len(nodes), len(x), -1)
    offsets = nodes[:, None, :].repeat(len(x), axis=1)
    for number in range(len(stages)):
        own = np.ascontiguousarray(offsets[..., : mean.shape[-1]])
        below = mean + std * own
        doubt = NO_DOUBT if correlations is None else Doubt(std.copy(), own, correlations, whole_std.copy())
        means, variances = _passed_up(stages, number, x, below, doubt)
        if number + 1 < len(stages):  # from here on, each node of each point is a point of its own
            x = np.tile(x, (len(below), 1))
            offsets = offsets[..., mean.shape[-1] :].reshape(1, len(x), -1)
            mean = means.reshape(len(x), -1)
            std = np.sqrt(variances).reshape(len(x), -1)
            correlations = None
            if anchors := stages[number + 1].anchors:
                beneath = np.concatenate([x, below.reshape(len(x), -1)], axis=1)
                correlations = anchors.correlations(beneath)
                whole_std = anchors.std_at(beneath).T
    return means.reshape(shape), variances.reshape(shape)


def _passed_up(
    stages: Sequence[Stage], number: int, x: np.ndarray, below: np.ndarray, doubt: Doubt
) -> tuple[np.ndarray, np.ndarray]:
    """A stage's moments as the next stage takes them, or those of a new observation if it is the last."""
    stage = stages[number]
    if number + 1 == len(stages):
        return stage.predict(x, below, True, doubt)
    trust = stages[number + 1].trust
    if trust is None:
        return stage.predict(x, below, False, doubt)
    mean, variance = stage.predict(x, below, True, doubt)
    return stage.as_tabulated(x, mean, variance, trust)


def _rules(dimensions: int) -> Iterator[_Rule]:
    """Ever finer rules."""
    orders = [order for order in _HERMITE_ORDERS if order**dimensions <= _MAX_GRID]
    yield from (_gauss_hermite(order, dimensions) for order in orders)
    yield from (_sobol(size, dimensions) for size in _SOBOL_SIZES if size > orders[-1] ** dimensions)
    yield from (_wide(size, dimensions) for size in _WIDE_SIZES)


@cache
def _gauss_hermite(order: int, dimensions: int) -> _Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    weights /= weights.sum()
    grid = np.array(list(product(range(order), repeat=dimensions)), dtype=int)
    return _Rule(nodes[grid], weights[grid].prod(1))


@cache
def _sobol(size: int, dimensions: int) -> _Rule:
    """Mirrored and whitened, so that the mean and covariance of the nodes, and of any linear map, are exact."""
    from scipy.stats import qmc  # slow to import, and seldom needed

    half = qmc.MultivariateNormalQMC(np.zeros(dimensions), seed=0).random(size // 2)
    root = np.linalg.cholesky(half.T @ half / len(half))
    half = np.linalg.solve(root, half.T).T
    return _Rule(np.vstack([half, -half]), np.full(size, 1 / size))


def _wide(size: int, dimensions: int) -> _Rule:
    """Sobol points of a wider normal law, weighted back to the standard one.

    What has not settled by now is mostly a variance that comes from far in the tails, where plain points are rare.
    This width keeps about a third of the points effective, in any number of dimensions.
    """
    width = 1 + dimensions**-0.5
    standard = _sobol.__wrapped__(size, dimensions).nodes  # too large to keep in the cache
    weights = np.exp(-0.5 * (width**2 - 1) * (standard**2).sum(1))
    return _Rule(width * standard, weights / weights.sum())
