"""The joint law of a model's levels at many points: covariances, draws, and what one more run would teach.

It is exact for `AR1` and for a single level. For a chain the covariances are to first order in the levels below, and
scaled so that each point's variance is the one that `predict` gives.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fusionlib.multifidelity.joint.expansions import ChainFields, Expansion, Key, LinearFields
from fusionlib.multifidelity.joint.fields import Term
from fusionlib.threads import one_thread

MAX_DRAWN = 4096  # points in a joint draw, whose time grows as their cube
_BLOCK = 4096  # points at a time: enough to hide Python's overhead, and few enough to bound the memory
_KEPT = 2**26  # numbers kept for a set of points, 512 MB; past that, they are worked out again on each call
_REMEMBERED = 3  # sets of points: an acquisition returns to one fixed set, between calls at one or two others


class _Matched(NamedTuple):
    """An expansion's terms, scaled to a prediction's variance."""

    terms: dict[Key, Term]
    reducible: dict[Key, Term]  # scaled by what runs of their own levels would remove


def _matched(expansion: Expansion, total: np.ndarray) -> _Matched:
    """`total` (m,) is the variance of a new observation."""
    own, terms, scatter, given_below, _ = expansion
    lower = {key: term for key, term in terms.items() if key != own}
    linear = scatter + sum(term.variance() for term in lower.values())
    from_below = np.maximum(total - given_below, 0)
    ratio = np.divide(from_below, linear, out=np.zeros(len(total)), where=linear > 0)
    if expansion.corrected:  # its own field holds a part of the errors below, so all terms are scaled alike
        scaled = _scaled(terms, total / (linear + terms[own].variance() + terms[own].field.noise))
        return _Matched(terms=scaled, reducible=scaled | _scaled(lower, ratio))

    # What first order misses is uncorrelated with the levels below, so in covariances it joins the level's own.
    # Yet it is runs of the levels below that remove it.
    own_share = np.maximum(total - np.minimum(from_below, linear), 0) / given_below
    return _Matched(
        terms=_scaled(lower, np.minimum(ratio, 1)) | _scaled({own: terms[own]}, own_share),
        reducible=_scaled(lower, ratio) | _scaled({own: terms[own]}, np.minimum(total / given_below, 1)),
    )


def _scaled(terms: dict[Key, Term], factor: np.ndarray) -> dict[Key, Term]:
    """The terms with their variances multiplied by `factor`."""
    return {key: term.times(np.sqrt(factor)) for key, term in terms.items()}


def draws(fields: ChainFields | LinearFields, x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """As `Model.sample`. Each field is drawn once, so outputs that share a level below vary together."""
    prediction = fields.model.predict(x)
    shape = (len(x), len(prediction.names))
    values = prediction.location.reshape(1, *shape).repeat(count, axis=0)
    totals = prediction.spread.reshape(shape).T ** 2
    expansions = fields.expand(x, len(fields.model.tables.levels) - 1) if len(x) else []
    outputs = [_matched(expansion, total).terms for expansion, total in zip(expansions, totals, strict=False)]
    for key in sorted({key for terms in outputs for key in terms}):
        users = {k: terms[key] for k, terms in enumerate(outputs) if key in terms}
        some = next(iter(users.values()))
        places = [some.field, some.anchored.field] if some.anchored else [some.field]
        drawn = _normal(np.block([[a.covariance(b) for b in places] for a in places]), count, rng)
        for k, term in users.items():
            values[..., k] += term.loading * drawn[:, : len(x)]
            if term.anchored:
                values[..., k] += drawn[:, len(x) :] @ term.anchored.loadings.T

    values[..., prediction.log] = np.exp(values[..., prediction.log])
    np.maximum(values, 0, out=values, where=prediction.nonnegative)
    return values.reshape(count, *prediction.location.shape)


def _normal(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (count, m) with mean zero. Nearby points make the covariance singular, so Cholesky's method would fail."""
    variances, axes = np.linalg.eigh(covariance)
    return rng.standard_normal((count, len(axes))) @ (axes * np.sqrt(np.maximum(variances, 0))).T


class _Block:
    """Some `rows` of a set of points, at `x` (m, d) and all of one level, which has one output."""

    def __init__(self, fields: ChainFields | LinearFields, rows: np.ndarray, x: np.ndarray, level: int) -> None:
        self.rows = rows
        prediction = fields.model.predict(x, level=level)
        self.log = bool(prediction.log[0])
        self.mean = prediction.mean
        (expansion,) = fields.expand(x, level)
        self.terms, self.reducible = _matched(expansion, prediction.spread**2)
        self.latent = np.sum([term.variance() for term in self.terms.values()], axis=0)
        self.most_reducible = np.sum([term.variance() for term in self.reducible.values()], axis=0)

    def in_data_units(self, variance: np.ndarray) -> np.ndarray:
        """The variance of the expected value, given that of the normal variable behind it, which may be its log."""
        return self.mean**2 * np.expm1(variance) if self.log else variance

    def covariance(self, other: _Block) -> np.ndarray:
        normal = np.zeros((len(self.rows), len(other.rows)))
        for key in sorted(self.terms.keys() & other.terms.keys()):
            normal += self.terms[key].covariance(other.terms[key])
        # The moments of the log-normal law.
        result = np.expm1(normal) if self.log and other.log else normal
        if self.log:
            result = self.mean[:, None] * result
        return result * other.mean if other.log else result


class Points(NamedTuple):
    """Inputs `x` (m, d), and the number of each row's level, (m,)."""

    x: np.ndarray
    levels: np.ndarray


class JointLaw:
    """A fitted model's noise-free values at sets of `Points`, in the data's units.

    It remembers the last few sets, since emukit's acquisitions ask about the same one for each candidate in turn.
    """

    def __init__(self, fields: ChainFields | LinearFields) -> None:
        self._fields = fields
        self.model = fields.model
        self._recent: OrderedDict[bytes, list[_Block]] = OrderedDict()

    def _new_blocks(self, points: Points) -> Iterator[_Block]:
        for level in np.unique(points.levels):
            of_level = np.flatnonzero(points.levels == level)
            for start in range(0, len(of_level), _BLOCK):
                rows = of_level[start : start + _BLOCK]
                with one_thread():
                    block = _Block(self._fields, rows, points.x[rows], int(level))
                yield block

    def _blocks(self, points: Points) -> Iterable[_Block]:
        if len(points.x) * self._fields.size > _KEPT:
            return self._new_blocks(points)
        key = points.x.tobytes() + points.levels.tobytes()
        if key not in self._recent:
            self._recent[key] = list(self._new_blocks(points))
            if len(self._recent) > _REMEMBERED:
                self._recent.popitem(last=False)
        self._recent.move_to_end(key)
        return self._recent[key]

    def variance(self, points: Points) -> np.ndarray:
        """The variance at each point, (m,)."""
        result = np.empty(len(points.x))
        for block in self._blocks(points):
            result[block.rows] = block.in_data_units(block.latent)
        return result

    def covariance(self, first: Points, second: Points) -> np.ndarray:
        """The covariance of each of the `first` points with each of the `second`, (m, m′)."""
        result = np.empty((len(first.x), len(second.x)))
        for row in self._blocks(first):
            for column in self._blocks(second):
                result[np.ix_(row.rows, column.rows)] = row.covariance(column)
        return result

    def variance_reduction(self, x: np.ndarray, level: int, test: Points) -> np.ndarray:
        """The expected fall in the variance at each `test` point, (m,), after a run of `level` at the point `x` (d,).

        A chain's level learns from its own runs alone: a run lowers the variance there and above, never below.
        """
        key, run = self._fields.run(x[None], level, output=0)
        result = np.zeros(len(test.x))
        for block in self._blocks(test):
            if term := block.reducible.get(key):
                result[block.rows] = block.in_data_units(np.minimum(term.explained_by(run), block.most_reducible))
        return result
