"""The PINN's only loss: the residual of the Hamilton–Jacobi equation H = b·p + ½pᵀap = 0, with p = ∇V.

H itself falls as V flattens, which would draw training to V = constant. So the residual is H/√(pᵀap + floor²), and the
loss is the sum of its weighted squares. We call √(pᵀap) the push: it is the noise that an optimal path needs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.landscapes.pinn.network import Network
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.wells.whitening import Whitened

ROUGH_FLOOR = 0.5  # in typical pushes: low, so that a flat V gains nothing while the region grows
FINE_FLOOR = 10.0  # once V is near: high, so that the residual is in effect H
KINK = 10  # a negative residual counts for less once it passes this many times the median


class Residuals(NamedTuple):
    """The residual's `values` (n,), and its derivative by p (n, d), which is along the optimal path's `velocity`."""

    values: Array
    velocity: Array

    def weights(self, network: Network, *, fine: bool) -> Array:
        """What each residual is multiplied by in the loss."""
        # An error in V is the residual integrated over time along a path, so a slow place counts for more.
        speed = np.linalg.norm(self.velocity @ network.scaling.shrink, axis=1)
        weights = 1 / (speed + np.median(speed))
        if fine:  # where a smooth V rounds off a kink the residual has to be negative, and does no harm
            weighted = weights * self.values
            large = KINK * np.median(np.abs(weighted)) + np.finfo(float).tiny
            weights /= np.hypot(1, np.minimum(weighted, 0) / large)
        return weights


@dataclass(frozen=True)
class Batch:
    """Points `x` (n, d), with the `drift` b (n, d) and the `diffusion` a (n, d, d) there."""

    x: Array
    drift: Array
    diffusion: Array

    @staticmethod
    def at(frame: Whitened, x: Array) -> Batch:
        """Those of the points `x` at which the model is finite."""
        drift = frame.drift(x)
        diffusion = frame.diffusion(x)
        defined = np.isfinite(drift.sum(axis=1) + diffusion.sum(axis=(1, 2)))
        return Batch(x[defined], drift[defined], diffusion[defined])

    def residuals(self, network: Network, floor: float) -> Residuals:
        """H/√(pᵀap + floor²) at each point."""
        p = network.gradient(self.x)
        ap = np.einsum("nij,nj->ni", self.diffusion, p)
        hamiltonian = np.einsum("ni,ni->n", p, self.drift + ap / 2)
        size = np.sqrt(np.einsum("ni,ni->n", p, ap) + floor**2)
        velocity = (self.drift + ap * (1 - hamiltonian / size**2)[:, None]) / size[:, None]
        return Residuals(hamiltonian / size, velocity)

    def typical_push(self, network: Network) -> float:
        """The median of √(pᵀap)."""
        p = network.gradient(self.x)
        return float(np.sqrt(np.median(np.einsum("ni,nij,nj->n", p, self.diffusion, p))))
