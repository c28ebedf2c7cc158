"""Coordinates in which the quasipotential around an attractor is ½|z|², whatever the model's units."""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

from fusionlib.errors import Refused
from fusionlib.results import frozen
from fusionlib.transitions.dynamics.equilibria import FixedPoint, scaled_jacobian
from fusionlib.transitions.systems.expressions.fields import Field, dot
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered

FLAT = 1e-10  # of the strongest noise: the trace that is given to a direction which never fluctuates


def fluctuations(system: System, point: FixedPoint, trace: float = 0.0) -> Array:
    """Σ with JΣ + ΣJᵀ + a = 0. Around an attractor x fluctuates with covariance εΣ, and ∇²V = Σ⁻¹.

    `trace` adds that share of the strongest noise to every variable.
    """
    scale = np.outer(system.width, system.width)
    jacobian = scaled_jacobian(system, point.position)
    diffusion = system.diffusion(point.position) / scale
    diffusion += trace * diffusion.max() * np.eye(system.dimension)
    rate = np.abs(jacobian).max()
    solution = solve_continuous_lyapunov(jacobian / rate, -diffusion / rate)
    return (solution + solution.T) / 2 * scale


def offsets_from(system: System, origin: Array) -> list[Field]:
    """The components of x − origin as fields, with angles the short way round."""
    offsets = system.linear(np.eye(system.dimension), origin)
    return [x.wrapped(period) if period else x for x, period in zip(offsets, system.periods, strict=True)]


class Whitened:
    """A system in the coordinates z = whiten·(x − home). `colour` is the inverse of `whiten`."""

    def __init__(self, system: System, home: FixedPoint, whiten: Array) -> None:
        self.system = system
        self.home = home
        self.whiten = frozen(whiten)
        self.colour = frozen(np.linalg.inv(whiten * system.width) * system.width[:, None])

    def from_physical(self, points: Array) -> Array:
        """Points (..., d) in these coordinates."""
        return (points - self.home.position) @ self.whiten.T

    def to_physical(self, z: Array) -> Array:
        """Points (..., d) in the model's coordinates."""
        return self.home.position + z @ self.colour.T

    def drift(self, z: Array) -> Array:
        """b, of shape (..., d)."""
        return self.system.drift(self.to_physical(z)) @ self.whiten.T

    def jacobian(self, z: Array) -> Array:
        """∂b/∂z, of shape (..., d, d)."""
        return self.whiten @ self.system.jacobian(self.to_physical(z)) @ self.colour

    def diffusion(self, z: Array) -> Array:
        """a, of shape (..., d, d)."""
        a = self.system.diffusion(self.to_physical(z))
        return (a.reshape(*a.shape[:-2], -1) @ self._on_matrices).reshape(a.shape)

    @cached_property
    def _on_matrices(self) -> np.ndarray:
        """Whitening from both sides as one product, which is quicker than two on many small matrices."""
        return np.kron(self.whiten, self.whiten).T

    @cached_property
    def hessian(self) -> Array:
        """∇²V at the attractor, in the model's coordinates."""
        return frozen(self.whiten.T @ self.whiten)

    @cached_property
    def coordinates(self) -> list[Field]:
        """The components of z, as fields. Angles are taken the short way round."""
        offsets = offsets_from(self.system, self.home.position)
        return [dot(row, offsets) for row in self.whiten]

    @cached_property
    def radius(self) -> Field:
        """|z|, as a field. Turned so that its matrix is triangular, z takes half the arithmetic."""
        offsets = offsets_from(self.system, self.home.position)
        turned = [dot(row, offsets) for row in np.linalg.qr(self.whiten, mode="r")]
        return dot(turned, turned).sqrt()


@remembered
def whitened(system: System, home: FixedPoint) -> Whitened:
    """The coordinates in which V ≈ ½|z|² near a stable fixed point."""
    units = np.outer(system.width, system.width)
    variances, axes = np.linalg.eigh(fluctuations(system, home) / units)
    if not variances[-1] > 0:
        raise Refused(f"the noise vanishes at the attractor {system.describe(home.position)}, so no orbit leaves it")
    if variances[0] <= 1e-14 * variances[-1]:  # round-off
        variances, axes = np.linalg.eigh(fluctuations(system, home, trace=FLAT) / units)
    return Whitened(system, home, (axes / np.sqrt(variances)).T / system.width)
