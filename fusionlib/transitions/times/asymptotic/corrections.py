"""How far the asymptotic formula is from the truth at a given ε, estimated from the model.

The formula takes V to be quadratic over the width of the noise, at the well, at the saddle and across the path, and
takes each crossing of the saddle to be final. Each function here gives the relative error of one such assumption. Terms
that could cancel are added by size.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, solve_continuous_lyapunov

from fusionlib.transitions.dynamics.equilibria import FixedPoint, unstable_direction
from fusionlib.transitions.paths.path import Path
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.wells.whitening import FLAT

RAYS = 24  # pairs of opposite directions from a fixed point, at least,
RAYS_PER_VARIABLE = 4
AXIS_VARIABLES = 3  # in more, hardly any orbit lies along an axis, so a ray there is weighted as in this many
RADII = 28  # along each, out to `FARTHEST`
FARTHEST = 6  # noise widths beyond the typical radius: a shoulder that far out still holds orbits
INSTANTS = 48  # along the linear path to each point
NEAR_PASS = 0.7  # of the distance from well to saddle: a turn that comes this near may cross early


class Anharmonicity(NamedTuple):
    """The relative errors of a Gaussian integral around a fixed point: over all of it, and over one half."""

    whole: float
    half: float


class _Linearised:
    """The neighbourhood of a fixed point in coordinates z where V = ½|z|², once a saddle is turned into a well."""

    def __init__(self, system: System, point: FixedPoint) -> None:
        self.system = system
        self.position = point.position
        width = system.width
        self.jacobian = system.jacobian(point.position)
        self.diffusion = system.diffusion(point.position)
        stable = self.jacobian
        if not point.stable:
            right, left = unstable_direction(system, point)
            stable = stable - 2 * point.eigenvalues[-1].real * np.outer(right, left)
        rate = np.abs(point.eigenvalues).max()
        scaled = self.diffusion / np.outer(width, width)
        scaled = scaled + FLAT * scaled.max() * np.eye(system.dimension)
        variances, axes = np.linalg.eigh(
            solve_continuous_lyapunov(stable * width / width[:, None] / rate, -scaled / rate)
        )
        self.colour = width[:, None] * axes * np.sqrt(np.abs(variances))
        self.whiten = (axes / np.sqrt(np.abs(variances))).T / width
        # The cheapest way to z, in reverse, is ż = Jᵀz in these coordinates.
        self.retreat = (self.whiten @ stable @ self.colour).T
        self.times = np.append(0, np.geomspace(0.03 / rate, 2 / point.slowest_rate, INSTANTS))

    def _excess_energy(self, z: Array) -> Array:
        """The Hamiltonian beyond its quadratic part, at the linear theory's momentum."""
        offsets = z @ self.colour.T
        points = self.position + offsets
        momenta = z @ self.whiten
        drift = self.system.drift(points) - offsets @ self.jacobian.T
        noise = np.einsum("...i,...ij->...j", momenta, self.system.noise(points))
        cost = np.sum(noise**2, axis=-1) - np.sum(momenta @ self.diffusion * momenta, axis=-1)
        return np.sum(drift * momenta, axis=-1) + cost / 2

    def excess(self, z: Array) -> Array:
        """V − ½|z|² at points (..., d), to first order in the model's departure from its linear part."""
        energies = [self._excess_energy(z @ back.T) for back in expm(self.times[:, None, None] * self.retreat)]
        return -np.trapezoid(energies, self.times, axis=0)


@np.errstate(all="ignore")
def anharmonicity(system: System, point: FixedPoint, eps: float) -> Anharmonicity:
    """The error of taking V as quadratic around a well or a saddle."""
    d = system.dimension
    linear = _Linearised(system, point)
    rays = max(RAYS, RAYS_PER_VARIABLE * d) if d > 1 else 0
    directions = np.vstack([np.eye(d), np.random.default_rng(0).normal(size=(rays, d))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    few = min(d, AXIS_VARIABLES)
    variables = np.repeat([few, d], [d, rays])[:, None]
    shares = np.repeat([1, RAYS / (rays or 1)], [d, rays])[:, None] / (few + min(rays, RAYS))
    radii = (np.arange(RADII) + 0.5) / RADII * (np.sqrt(variables) + FARTHEST)  # in noise widths
    z = np.sqrt(eps) * np.array([directions, -directions])[:, :, None] * radii[..., None]
    excess = linear.excess(z) / eps
    gaussian = radii ** (variables - 1) * np.exp(-(radii**2) / 2)
    gaussian *= shares / gaussian.sum(axis=1, keepdims=True)

    # The first terms of Laplace's series. The odd part of V enters squared, unless only one half is integrated.
    defined = np.nan_to_num(excess, nan=0.0, posinf=0.0, neginf=0.0)
    odd = np.vdot((defined[0] - defined[1]) ** 2 / 4, gaussian)
    even = np.vdot(np.abs(defined[0] + defined[1]) / 2, gaussian)
    # The series misses a shoulder further out, or an edge of the model, so integrate along each ray while V rises.
    heights = radii**2 / 2 + excess
    rising = np.logical_and.accumulate(np.diff(heights, prepend=-np.inf) > 0, axis=-1)
    weights = np.where(rising, np.exp(-np.maximum(excess, -(radii**2) / 2)), 0).mean(axis=0)
    whole = max(odd / 2 + even, 1.5 * abs(np.vdot(weights - 1, gaussian)))
    return Anharmonicity(float(whole), float(whole + np.sqrt(odd) / 2))


def dips(values: Array) -> np.ndarray:
    """The indices of a sequence's local minima, without its ends."""
    return 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))


def early_crossing(system: System, path: Path, eps: float) -> float:
    """The error of leaving out the earlier turns of a path that spirals up to its saddle.

    If the last turn costs only Δ·ε, orbits leave on the turns before it too, and the well near its rim is depleted.
    The estimate is the leading term of that depletion for large Δ, as in Kramers' turnover.
    """
    root = np.linalg.pinv(np.atleast_2d(np.cov(path.points.T / system.width[:, None])), hermitian=True)
    offsets = (path.points - path.points[-1]) / system.width
    gaps = np.sqrt(np.abs(np.einsum("ti,ij,tj->t", offsets, root, offsets)))
    gone_far = np.flatnonzero(gaps > gaps[0])
    passes = [k for k in dips(gaps) if gaps[k] < NEAR_PASS * gaps[0] and k < gone_far.max(initial=0)]
    if not passes:
        return 0.0
    last_turn = max(path.action - path.running_action[passes[-1]], 1e-9 * path.action) / eps
    return float(2 / np.sqrt(np.pi * last_turn) * np.exp(-last_turn / 4) + np.exp(-last_turn) / last_turn)
