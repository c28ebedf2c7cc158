"""Where the nodes lie: a grid that is even in a smoothly stretched coordinate for each variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import BSpline
from scipy.ndimage import gaussian_filter1d

from fusionlib.transitions.systems.expressions.tape import Array

GRADING = 0.3  # the most by which one step of the coarsest mesh is longer than the last
SMOOTHING = 1.5  # steps over which their length is averaged, since differences of high order need a smooth stretch
DEGREE = 5  # of the spline x(s)
PADDING = 12  # steps beyond each end, which is further than the average and the spline reach
SAMPLES = 400  # of the wanted spacing along an axis, besides those around each focus


class Span(NamedTuple):
    """The extent of one variable. If it is `periodic` its ends are one place; a `mirrors` end cannot be crossed."""

    lower: float
    upper: float
    periodic: bool = False
    mirrors: tuple[bool, bool] = (False, False)

    @property
    def length(self) -> float:
        """From end to end."""
        return self.upper - self.lower

    def wrapped(self, x: Array) -> Array:
        """The same places, between the ends if the variable is periodic."""
        return self.lower + (x - self.lower) % self.length if self.periodic else x


class Focus(NamedTuple):
    """A place along the variable number `axis` where the coarsest mesh has at most this `step`."""

    axis: int
    position: float
    step: float


@dataclass(frozen=True, eq=False)
class Axis:
    """`count` nodes at the middles of equal cells in s, where x(s) is a spline and s runs from 0 to `steps`."""

    span: Span
    stretch: BSpline
    steps: int
    count: int

    def derivative(self, order: int) -> Array:
        """Of x by the number of the node, at each node."""
        unit = self.steps / self.count
        return self.stretch((np.arange(self.count) + 0.5) * unit, order) * unit**order

    @cached_property
    def nodes(self) -> Array:
        """The coordinates of the nodes."""
        return self.derivative(0)

    def index(self, x: Array) -> Array:
        """The fractional number of the node at some coordinates, from −½ to `count` − ½."""
        s = np.linspace(0, self.steps, 16 * self.count)
        return np.interp(self.span.wrapped(x), self.stretch(s), s) * self.count / self.steps - 0.5

    def nearest(self, x: Array) -> np.ndarray:
        """The number of the node that is nearest to some coordinates."""
        return np.clip(np.round(self.index(x)).astype(int), 0, self.count - 1)


def graded_axis(span: Span, places: Array, steps: Array, foci: list[Focus]) -> Axis:
    """An axis whose step is about `steps` at the ascending `places`, and shorter near the foci."""
    around = [focus.position + np.outer([-1, 1], np.geomspace(focus.step / 4, span.length, 100)) for focus in foci]
    x = np.concatenate([np.linspace(span.lower, span.upper, SAMPLES), places, *map(np.ravel, around)])
    x = np.unique(np.clip(x, span.lower, span.upper))
    wanted = np.interp(x, places, steps)
    for focus in foci:
        wanted = np.minimum(wanted, focus.step + GRADING * np.abs(x - focus.position))
    for _ in range(1 + span.periodic):  # a second pass carries the grading over the seam
        if span.periodic:
            wanted[[0, -1]] = wanted[[0, -1]].min()
        ramp = GRADING * (x - span.lower)
        wanted = np.minimum.accumulate(wanted - ramp) + ramp
        wanted = np.minimum.accumulate((wanted + ramp)[::-1])[::-1] - ramp
    s = cumulative_trapezoid(1 / wanted, x, initial=0)
    count = max(PADDING, round(s[-1]))
    lengths = np.diff(np.interp(np.linspace(0, s[-1], count + 1), s, x))
    lengths = gaussian_filter1d(np.pad(lengths, PADDING, "wrap" if span.periodic else "symmetric"), SMOOTHING)
    controls = np.append(0, np.cumsum(lengths))
    knots = np.arange(len(controls) + DEGREE + 1.0) - PADDING - (DEGREE + 1) / 2
    controls += span.lower - BSpline(knots, controls, DEGREE)(0)
    return Axis(span, BSpline(knots, controls, DEGREE), count, count)


def grid_points(axes: Sequence[Array]) -> Array:
    """The nodes, of shape `(*lengths, d)`, of the grid with these axes."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def _cubic_line(nodes: Array, period: float, x: Array) -> tuple[np.ndarray, Array]:
    """The four nodes (4, m) around some coordinates, and Lagrange's weights for them."""
    if period:
        x = nodes[0] + (x - nodes[0]) % period
    first = np.searchsorted(nodes, x) - 2
    turns, indices = np.divmod((first if period else np.clip(first, 0, len(nodes) - 4)) + np.c_[:4], len(nodes))
    places = nodes[indices] + turns * period
    weights = [
        np.prod([(x - places[j]) / (places[i] - places[j]) for j in range(4) if j != i], axis=0) for i in range(4)
    ]
    return indices, np.array(weights)


def cubic_weights(
    axes: Sequence[Array], periods: Sequence[float], points: Array
) -> tuple[tuple[np.ndarray, ...], Array]:
    """The indices of the 4 × 4 nodes around points (m, 2), and their weights (4, 4, m). A period of 0 is none."""
    rows, row_weights = _cubic_line(axes[0], periods[0], points[:, 0])
    columns, column_weights = _cubic_line(axes[1], periods[1], points[:, 1])
    return (rows[:, None], columns[None]), row_weights[:, None] * column_weights[None]


@dataclass(frozen=True, eq=False)
class Mesh:
    """The grid of some `axes`."""

    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(axis.count for axis in self.axes)

    @cached_property
    def points(self) -> Array:
        """The nodes, of shape `(*shape, d)`."""
        return self.derivative(0)

    @cached_property
    def steps(self) -> Array:
        """The sides of each node's cell, of shape `(*shape, d)`."""
        return self.derivative(1)

    @cached_property
    def volumes(self) -> Array:
        """The size of each node's cell."""
        return self.steps.prod(axis=-1)

    @property
    def modes(self) -> list[str]:
        """How a filter of `scipy.ndimage` goes on past the ends of each axis."""
        return ["wrap" if axis.span.periodic else "nearest" for axis in self.axes]

    def derivative(self, order: int) -> Array:
        """Of each coordinate by the number of the node, of shape `(*shape, d)`."""
        return grid_points([axis.derivative(order) for axis in self.axes])

    def refined(self, factor: float) -> Mesh:
        """The mesh with `factor` times the nodes of the coarsest along each variable."""
        return Mesh(tuple(replace(axis, count=round(factor * axis.steps)) for axis in self.axes))

    def holds(self, points: Array) -> np.ndarray:
        """Whether points (m, d) lie on the mesh."""
        spans = [axis.span for axis in self.axes]
        inside = [s.periodic | ((s.lower <= x) & (x <= s.upper)) for s, x in zip(spans, points.T, strict=True)]
        return np.all(inside, axis=0)

    def nearest(self, points: Array) -> tuple[np.ndarray, ...]:
        """The indices of the nodes that are nearest to points (m, d)."""
        return tuple(axis.nearest(x) for axis, x in zip(self.axes, points.T, strict=True))

    def copied(self, values: np.ndarray, other: Mesh) -> np.ndarray:
        """Values on this mesh, at the nodes of another: each takes the nearest."""
        return values[np.ix_(*(axis.nearest(new.nodes) for axis, new in zip(self.axes, other.axes, strict=True)))]

    def binned(self, points: Array) -> Array:
        """Weights on the nodes that sum to 1 and are never negative: each point (m, 2) goes to its nearest node."""
        weights = np.zeros(self.shape)
        np.add.at(weights, self.nearest(points), 1 / len(points))
        return weights

    def scattered(self, points: Array) -> Array:
        """Weights on the nodes that sum to 1, and give the mean over points (m, 2) by cubic interpolation."""
        periods = [axis.span.length * axis.span.periodic for axis in self.axes]
        corners, shares = cubic_weights([axis.nodes for axis in self.axes], periods, points)
        weights = np.zeros(self.shape)
        np.add.at(weights, corners, shares)
        return weights / len(points)
