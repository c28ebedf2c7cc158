"""The position and shape of the region that is being trained, which keep the network's inputs of order one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusionlib.results import Frozen, frozen
from fusionlib.transitions.landscapes.result import NotConverged
from fusionlib.transitions.systems.expressions.tape import Array


@dataclass(frozen=True, eq=False)
class Scaling(Frozen):
    """A `centre` (d,) and a `spread` (d, d). The PINN's lengths are in units of this spread, unless it says not."""

    centre: Array
    spread: Array

    @staticmethod
    def around(points: Array) -> Scaling:
        """The mean of points (n, d), and the square root of their covariance."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
        if not variances[0] > 0:
            raise NotConverged("its region has collapsed")
        return Scaling(centre=points.mean(axis=0), spread=(axes * np.sqrt(variances)) @ axes.T)

    @cached_property
    def shrink(self) -> Array:
        """The inverse of `spread`."""
        return frozen(np.linalg.inv(self.spread))

    def radius(self, x: Array, centre: Array | None = None) -> Array:
        """The distance (...,) of points (..., d) from this centre, or from another."""
        offsets = x - (self.centre if centre is None else centre)
        return np.linalg.norm(offsets @ self.shrink, axis=-1)
