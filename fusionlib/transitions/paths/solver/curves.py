"""Curves x(t) that are a polynomial on each of several elements of time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from fusionlib.transitions.systems.expressions.tape import Array

DEGREE = 5
GROWTH = 1.6  # from one element to the next, where a curve comes to rest

# An element's own coordinate runs from −1 to 1. Its nodes are Chebyshev's, so neighbours share one.
_NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_NODES, DEGREE))
_TO_LEGENDRE_SLOPE = legendre.legder(_TO_LEGENDRE)
_TOP_MODE = legendre.legval(_NODES, [0] * (DEGREE - 2) + [-1, 0, 1])  # the highest that vanishes at both ends


def _basis(local: Array, order: int = 0) -> Array:
    """The nodal polynomials (order 0) or their slopes (order 1), of shape (n, DEGREE + 1), at n local coordinates."""
    return legendre.legvander(local, DEGREE - order) @ (_TO_LEGENDRE_SLOPE if order else _TO_LEGENDRE)


# With two more points than the degree, no wiggle of a curve can hide between them.
GAUSS, WEIGHTS = legendre.leggauss(DEGREE + 2)
VALUES = _basis(GAUSS)
SLOPES = _basis(GAUSS, 1)
# From values at the Gauss points to those at the nodes, by way of the nearest polynomial of the velocity's degree.
_SMOOTHING = legendre.legvander(_NODES, DEGREE - 1) @ (
    (np.arange(DEGREE) + 0.5)[:, None] * legendre.legvander(GAUSS, DEGREE - 1).T * WEIGHTS
)


def node_times(knots: Array) -> Array:
    """The times of the nodes of a curve whose elements meet at `knots`."""
    return np.append(knots[:-1, None] + np.diff(knots)[:, None] * (_NODES[:-1] + 1) / 2, knots[-1])


def graded(first: float, span: float) -> Array:
    """Knots from 0 to `span`, with steps that grow from about `first`."""
    count = max(3, round(np.log1p(span / first / 2) / np.log(GROWTH)) + 1)
    return np.geomspace(2 * first, 2 * first + span, count) - 2 * first


@dataclass(frozen=True, eq=False)
class Curve:
    """x(t), a polynomial between each two `knots`, given by its `points` (n, d) at `node_times(knots)`."""

    knots: Array
    points: Array

    @staticmethod
    def through(function: Callable[[Array], Array], knots: Array) -> Curve:
        """The curve that agrees at its nodes with a function from times (n,) to points (n, d)."""
        return Curve(knots, function(node_times(knots)))

    @staticmethod
    def smoothing(knots: Array, values: Array) -> Curve:
        """The curve near to `values` (elements, Gauss points, d), without the mode in which a velocity errs most."""
        nodes = _SMOOTHING @ values
        nodes[1:, 0] = (nodes[1:, 0] + nodes[:-1, -1]) / 2
        return Curve(knots, np.vstack([nodes[:, :-1].reshape(-1, values.shape[-1]), nodes[-1, -1]]))

    def __len__(self) -> int:
        return len(self.knots) - 1

    @cached_property
    def durations(self) -> Array:
        """Of each element."""
        return np.diff(self.knots)

    @cached_property
    def elements(self) -> Array:
        """The points of each element, of shape (elements, DEGREE + 1, d)."""
        return by_element(self.points)

    @property
    def top_modes(self) -> Array:
        """The highest mode of each element, shaped like `elements`. It is large where an element is too long."""
        return _TOP_MODE[:, None] * (_TO_LEGENDRE[-1] @ self.elements)[:, None]

    def __call__(self, times: Array, order: int = 0) -> Array:
        """Positions (order 0) or velocities (order 1). Beyond its ends the curve stays where it is."""
        times = np.clip(times, self.knots[0], self.knots[-1])
        element = np.searchsorted(self.knots[1:-1], times)
        half = self.durations[element] / 2
        basis = _basis((times - self.knots[element]) / half - 1, order) / half[:, None] ** order
        return np.einsum("tn,tnd->td", basis, self.elements[element])

    def on(self, knots: Array) -> Curve:
        """The same curve with other knots."""
        return Curve.through(self, knots)

    def divided(self, pieces: int) -> Array:
        """The knots that cut each element into equal `pieces`."""
        shares = np.arange(pieces) / pieces
        return np.append(self.knots[:-1, None] + self.durations[:, None] * shares, self.knots[-1])

    def halved(self, which: np.ndarray | slice = slice(None)) -> Array:
        """The knots that halve some elements."""
        return np.union1d(self.knots, (self.knots[:-1] + self.durations / 2)[which])

    def split(self, which: np.ndarray | slice = slice(None)) -> Curve:
        """The same curve with some elements halved."""
        return self.on(self.halved(which))

    def then(self, other: Curve) -> Curve:
        """This curve followed by another, which begins where this one ends."""
        knots = np.append(self.knots, other.knots[1:] - other.knots[0] + self.knots[-1])
        return Curve(knots, np.vstack([self.points, other.points[1:]]))

    def paused(self, knot: int, duration: float) -> Curve:
        """The same curve, but waiting for `duration` at one knot."""
        knots = np.append(self.knots[: knot + 1], self.knots[knot:] + duration)
        waiting = np.tile(self.points[DEGREE * knot], (DEGREE, 1))
        return Curve(knots, np.insert(self.points, DEGREE * knot, waiting, axis=0))


def by_element(points: Array) -> Array:
    """Values (n, d) at a curve's nodes, as (elements, DEGREE + 1, d)."""
    return points[DEGREE * np.arange(len(points) // DEGREE)[:, None] + np.arange(DEGREE + 1)]
