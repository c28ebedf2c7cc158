"""The sharp rate of escape along one most probable path.

The density C e^(−V/ε) is carried forward from the attractor and the chance of escaping, D e^(−W/ε), backward from
the saddle. The rate is the flux of their product across the path. This equals the formula of Bouchet and Reygner
(Ann. Henri Poincaré 17, 3499), but both Riccati equations run in their stable direction, so it needs no ∇²V near the
saddle. Nothing here inverts the noise, which may be singular.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.equilibria import FixedPoint, unstable_direction
from fusionlib.transitions.paths.minima import Minimum
from fusionlib.transitions.paths.solver.action import hamiltonian_derivatives
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.systems.expressions.fields import Field, compiled
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered
from fusionlib.transitions.wells.whitening import Whitened, whitened

MEETINGS = np.array([0.35, 0.5, 0.65])  # shares of the action at which the two halves are joined; the middle one counts
START_ERROR = 3  # times the path's head start: ∇²V at its first point is not quite the attractor's
TOLERANCE = 1e-8  # of the Riccati equations, far below the path's own error


@dataclass(frozen=True)
class Prefactor:
    """The rate over e^(−V/ε) (times √ε, for a threshold), and its relative numerical error."""

    value: float
    error: float


class _Gaussian(NamedTuple):
    """A factor about a point of the path: the `hessian` of its exponent, and the logarithm of its amplitude."""

    hessian: Array
    log_amplitude: float


def _bordered(hessian: Array, normal: Array) -> Array:
    """The matrix whose determinant and inverse are those of `hessian` within the plane across `normal`."""
    return np.block([[hessian, normal[:, None]], [normal, 0]])


def _flux(density: _Gaussian, velocity: Array, normal: Array) -> float:
    """The speed through a plane times the Gaussian integral over it, without its powers of 2πε."""
    determinant = -np.linalg.det(_bordered(density.hessian, normal))
    if not determinant > 0:
        raise Refused("the asymptotic prefactor breaks down: the path is not an isolated minimum of the action")
    return float(np.exp(density.log_amplitude) * abs(velocity @ normal) / np.sqrt(determinant))


class _Linearised:
    """The equations of small deviations from a path, in the whitened coordinates of its attractor.

    `matrices` gives H_px, H_xx, the diffusion and the drift's Jacobian at any time; `vectors` gives p, ẋ and ṗ.
    """

    def __init__(self, frame: Whitened, path: Minimum) -> None:
        system = frame.system
        self.frame = frame
        self.times = path.times
        self.d = system.dimension
        z = frame.from_physical(path.points)
        h_x, h_px, h_xx = hamiltonian_derivatives(system, path.points, path.momenta)
        flow = frame.whiten @ h_px @ frame.colour
        curvature = frame.colour.T @ h_xx @ frame.colour
        self.matrices = CubicSpline(path.times, np.stack([flow, curvature, frame.diffusion(z), frame.jacobian(z)], 1))
        velocities = path.curve(path.times + path.curve.knots[0], 1) @ frame.whiten.T
        self.vectors = CubicSpline(
            path.times, np.stack([path.momenta @ frame.colour, velocities, -h_x @ frame.colour], 1)
        )
        # A Stratonovich model has the extra Itô drift εc, which works along the path.
        power = np.sum(compiled(system.noise_drift("ito"))(path.points) * path.momenta, axis=1)
        self.work = float(CubicSpline(path.times, power).integrate(path.times[0], path.times[-1]))

    def _integrate(self, slope: Callable[[float, Array], Array], start: float, state: Array, stops: Array) -> Array:
        check_patience()
        with np.errstate(all="ignore"):
            span = (start, stops[-1])
            solution = solve_ivp(slope, span, state, "LSODA", t_eval=stops, rtol=TOLERANCE, atol=TOLERANCE / 10)
        if not solution.success or not np.isfinite(solution.y).all():
            raise Refused("the asymptotic prefactor breaks down: neighbouring paths focus on the most probable one")
        return solution.y.T

    def forward(self, stops: Array) -> list[_Gaussian]:
        """H = ∇²V and ln C at increasing times."""

        def slope(t: float, state: Array) -> Array:
            flow, curvature, a, _ = self.matrices(t)
            h = state[1:].reshape(self.d, self.d)
            return np.append(-np.trace(flow) - np.vdot(a, h) / 2, -curvature - flow.T @ h - h @ flow - h @ a @ h)

        states = self._integrate(slope, self.times[0], np.append(self.work, np.eye(self.d)), stops)
        return [_Gaussian(state[1:].reshape(self.d, self.d), state[0]) for state in states]

    def backward(self, stops: Array, saddle: FixedPoint) -> list[_Gaussian]:
        """G = ∇²W and ln D (less ½ ln ε/2π) at increasing times."""
        growth = saddle.eigenvalues[-1].real
        normal = unstable_direction(self.frame.system, saddle)[1] @ self.frame.colour
        noise = normal @ self.frame.diffusion(self.frame.from_physical(saddle.position)) @ normal
        if not noise > 0:
            raise Refused("the asymptotic prefactor breaks down: no noise acts across the separatrix at the saddle")
        normal *= np.sqrt(2 * growth / noise)  # now W = ½(normal·z)²

        # Near the saddle p is too small to read off the path, so it is integrated too, with its decay e^(−λt) removed.
        def slope(t: float, state: Array) -> Array:
            flow, curvature, a, jacobian = self.matrices(t)
            p = state[1 : self.d + 1]
            g = state[self.d + 1 :].reshape(self.d, self.d)
            g_slope = curvature - flow.T @ g - g @ flow + g @ a @ g
            return np.hstack([np.vdot(a, g) / 2 - growth, growth * p - p @ (flow + jacobian) / 2, g_slope.ravel()])

        start = np.hstack([0, normal, np.outer(normal, normal).ravel()])
        states = self._integrate(slope, self.times[-1], start, stops[::-1])[::-1]
        shrinkage = np.linalg.norm(states[:, 1 : self.d + 1], axis=1) / np.linalg.norm(
            self.vectors(stops)[:, 0], axis=1
        )
        hessians = states[:, self.d + 1 :].reshape(-1, self.d, self.d)
        return list(map(_Gaussian, hessians, states[:, 0] + np.log(shrinkage), strict=True))


@remembered
def saddle_prefactor(system: System, home: FixedPoint, saddle: FixedPoint, path: Minimum) -> Prefactor:
    """The prefactor of the rate of passing a saddle for good, along one `path` to it from `home`.

    It must not depend on where the two halves meet, so its spread over three places is part of its error.
    """
    linear = _Linearised(whitened(system, home), path)
    stops = np.interp(path.action * MEETINGS, path.running_action, path.times)
    values = []
    for time, density, chance in zip(stops, linear.forward(stops), linear.backward(stops, saddle), strict=True):
        product = _Gaussian(density.hessian + chance.hessian, density.log_amplitude + chance.log_amplitude)
        velocity = linear.vectors(time)[1]
        # Any plane would do. That across p can lie along the path, where the noise is singular.
        values.append(_flux(product, velocity, normal=velocity) / (2 * np.pi))
    return Prefactor(values[1], np.ptp(values) / values[1] + START_ERROR * path.head_start)


def threshold_prefactor(system: System, home: FixedPoint, gap: Field, path: Minimum) -> tuple[Prefactor, Array]:
    """The prefactor of the rate of reaching a surface against the drift, along one `path` to it from `home`.

    The surface is where `gap` vanishes. Also returns the covariance (d, d) over ε of the points of arrival.
    """
    frame = whitened(system, home)
    linear = _Linearised(frame, path)
    (density,) = linear.forward(path.times[-1:])
    p, velocity, force = linear.vectors(path.times[-1])
    mismatch = np.linalg.norm(density.hessian @ velocity - force) / np.linalg.norm(velocity)  # ṗ = Hẋ, if H is right
    normal = gap.gradient(path.points[-1]) @ frame.colour
    bending = frame.colour.T @ gap.hessian(path.points[-1]) @ frame.colour
    on_surface = density._replace(hessian=density.hessian - (p @ normal) / (normal @ normal) * bending)
    value = _flux(on_surface, velocity, normal=p) / np.sqrt(2 * np.pi)
    spread = np.linalg.inv(_bordered(on_surface.hessian, p))[:-1, :-1]
    return Prefactor(value, mismatch + START_ERROR * path.head_start), frame.colour @ spread @ frame.colour.T
