"""The region in which a system is searched. Its sides are the units of length."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fusionlib.results import Frozen, frozen
from fusionlib.transitions.systems.expressions.tape import Array

SEAM = 1e-9  # of a turn: a point this far below the box belongs to its lower side, and not to its upper one
REPEATS = 1e-3  # of a function's size: a period typed as 6.2832 or 6.283 passes


@dataclass(frozen=True, eq=False)
class Box(Frozen):
    """From `lower` to `upper`. Where `periodic` is true the side is one whole turn, and its ends are one place."""

    lower: Array
    upper: Array
    periodic: np.ndarray

    @cached_property
    def width(self) -> Array:
        """The sides."""
        return frozen(self.upper - self.lower)

    @property
    def centre(self) -> Array:
        """The middle."""
        return (self.lower + self.upper) / 2

    def around(self, point: Array) -> Box:
        """A box of this size with its middle at `point`. Periodic sides stay."""
        shift = np.where(self.periodic, 0, point - self.centre)
        return Box(self.lower + shift, self.upper + shift, self.periodic)

    def sample(self, count: int, seed: int = 0) -> Array:
        """Random points (count, d)."""
        return self.lower + self.width * np.random.default_rng(seed).random((count, len(self.width)))

    def holds(self, points: Array, margin: float) -> np.ndarray:
        """Whether points (..., d) lie inside, or within `margin` widths."""
        return (self.periodic | (np.abs(points - self.centre) <= (0.5 + margin) * self.width)).all(axis=-1)

    def turns(self, offsets: Array) -> Array:
        """The whole turns in offsets (..., d), as a length: 0 for a variable that is not periodic."""
        return np.where(self.periodic, np.round(offsets / self.width), 0) * self.width

    def wrapped(self, points: Array) -> Array:
        """The same places, with each periodic variable inside the box."""
        return points - self.turns(points - self.centre + SEAM * self.width)

    def difference(self, a: ArrayLike, b: ArrayLike) -> Array:
        """a − b, the short way round."""
        offsets = np.subtract(a, b)
        return offsets - self.turns(offsets) if self.periodic.any() else offsets

    def length(self, vectors: ArrayLike) -> Array:
        """The length of vectors (..., d)."""
        scaled = np.divide(vectors, self.width)
        return np.sqrt(np.einsum("...i,...i", scaled, scaled))

    def distance(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The distance between points (..., d), the short way round."""
        return self.length(self.difference(a, b))


def repeats(function: Callable[[Array], Array], box: Box, axis: int) -> bool:
    """Whether a function of points is the same one turn further along a periodic axis."""
    points = box.sample(64)
    here = function(points)
    there = function(points + box.width * np.eye(len(box.width))[axis])
    return bool((np.abs(there - here) <= REPEATS * np.abs(here).max(axis=0)).all())
