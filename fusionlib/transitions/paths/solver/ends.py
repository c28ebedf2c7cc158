"""The two ends of a path. Each is a cost ½|r(x)|² on the point where the curve stops.

At the start that is the quadratic V, which replaces the infinite time near the attractor. At the end it is a stiff
spring, which stands in for the constraint r = 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline

from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import FixedPoint, typical_rate
from fusionlib.transitions.dynamics.fates import LimitSet, spacing
from fusionlib.transitions.systems.expressions.fields import Field
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered
from fusionlib.transitions.wells.tubes import tube
from fusionlib.transitions.wells.whitening import whitened

NARROWEST = 1e-3  # of the widest variance: the least that `well_shape` gives to any direction
DIFFERENCE = 1e-6  # of the range: the step for a cycle's curvature, which only steers Newton's method
NUDGE = 1e-10  # of the fastest rate
FLAT_RATE = 1e-5  # of the typical rate: what a flat saddle counts as having; the action converges as 1/time² or faster
PROBES = np.array([-0.3, -0.1, 0.1, 0.3])  # of the room around an attractor, where its pull is measured
FLAT_PULL = 5  # times the linear one


class End(ABC):
    """A residual r(x) of shape (m,), which vanishes on the place where a curve should stop."""

    stiffness: float  # the spring's first weight, for r in units of the well; a curved place needs a softer start

    @abstractmethod
    def residual(self, point: Array) -> Array:
        """r, of shape (m,)."""

    @abstractmethod
    def derivatives(self, point: Array) -> tuple[Array, Array]:
        """The first (m, d) and the second (m, d, d)."""


class AtPoint(End):
    """r = whiten·(x − position)."""

    stiffness = 1e6

    def __init__(self, position: Array, whiten: Array) -> None:
        self.position = position
        self.whiten = whiten

    def residual(self, point: Array) -> Array:
        return self.whiten @ (point - self.position)

    def derivatives(self, point: Array) -> tuple[Array, Array]:
        return self.whiten, np.zeros((len(point),) * 3)


class InFlatWell(AtPoint):
    """With z as the residual of `AtPoint`, r = (z, √quartic·|z|²), whose cost is ½|z|² + ½ quartic·|z|⁴.

    The quadratic V alone is so far too low here that a curve would slide its start up the well, almost for free.
    """

    def __init__(self, position: Array, whiten: Array, quartic: float) -> None:
        super().__init__(position, whiten)
        self.form = np.sqrt(quartic) * whiten.T @ whiten

    def residual(self, point: Array) -> Array:
        offset = point - self.position
        return np.append(super().residual(point), offset @ self.form @ offset)

    def derivatives(self, point: Array) -> tuple[Array, Array]:
        first, second = super().derivatives(point)
        return np.vstack([first, 2 * self.form @ (point - self.position)]), np.vstack([second, [2 * self.form]])


class OnSurface(End):
    """r is a field, divided by its whitened slope at a `spot` of the surface."""

    stiffness = 1e3

    def __init__(self, gap: Field, spot: Array, whiten: Array) -> None:
        self.gap = gap
        self.unit = float(np.linalg.norm(np.linalg.solve(whiten.T, gap.gradient(spot))))

    def residual(self, point: Array) -> Array:
        return self.gap(point[None]) / self.unit

    def derivatives(self, point: Array) -> tuple[Array, Array]:
        return self.gap.gradient(point[None]) / self.unit, self.gap.hessian(point[None]) / self.unit


class OnCycle(End):
    """r = W(θ)·(x − cycle.at(θ)), at the nearest phase θ. `whitening` (n, d, d) is W at each of the cycle's times."""

    stiffness = 1e2

    def __init__(self, cycle: Cycle, whitening: Array) -> None:
        self.cycle = cycle
        self._whiten = CubicSpline(cycle.times, whitening, bc_type="periodic")
        self._velocity = CubicSpline(
            cycle.times, np.vstack([cycle.velocities[:-1], cycle.velocities[0]]), 0, "periodic"
        )

    def residual(self, point: Array) -> Array:
        phase = self.cycle.phase(point)
        return self._whiten(phase) @ self.cycle.box.difference(point, self.cycle.at(phase))

    def _slopes(self, points: Array) -> Array:
        box = self.cycle.box
        phases = self.cycle.phase(points)
        offsets = box.difference(points, self.cycle.at(phases))
        velocities = self._velocity(phases)
        whiten = self._whiten(phases)
        # The phase keeps the offset at right angles to the cycle, in units of the range.
        speeds = np.sum((velocities**2 - offsets * self._velocity(phases, 1)) / box.width**2, axis=1, keepdims=True)
        phase_slopes = velocities / box.width**2 / speeds
        by_phase = self._whiten(phases, 1) @ offsets[..., None] - whiten @ velocities[..., None]
        return whiten + by_phase * phase_slopes[:, None]

    def derivatives(self, point: Array) -> tuple[Array, Array]:
        steps = DIFFERENCE * self.cycle.box.width
        slopes = self._slopes(np.vstack([point, point + np.diag(steps)]))
        second = np.moveaxis(slopes[1:] - slopes[0], 0, -1) / steps
        return slopes[0], (second + second.swapaxes(1, 2)) / 2


@remembered
def well_shape(system: System, home: LimitSet) -> Array:
    """The covariance (d, d) over ε of the fluctuations about an attractor, widened where there are next to none."""
    if isinstance(home, Cycle):
        covariance = tube(system, home).covariances.mean(axis=0)
    else:
        colour = whitened(system, home).colour
        covariance = colour @ colour.T
    widest = np.linalg.eigvalsh(covariance / np.outer(system.width, system.width))[-1]
    return covariance + np.diag(NARROWEST * widest * system.width**2)


@remembered
def well_units(system: System, home: LimitSet) -> Array:
    """The matrix (d, d) that whitens `well_shape`: the measure of length for paths from an attractor."""
    scaled = well_shape(system, home) / np.outer(system.width, system.width)
    return np.linalg.inv(np.linalg.cholesky(scaled)) / system.width


@np.errstate(all="ignore")
def _from_point(system: System, home: FixedPoint) -> End:
    """A well is flat if, in its widest direction, the pull back grows far faster than linearly."""
    frame = whitened(system, home)
    widest = np.linalg.svd(frame.colour / system.width[:, None])[2][0]
    sizes = PROBES * spacing(system, home) / system.box.length(frame.colour @ widest)
    pulls = frame.drift(sizes[:, None] * widest) @ widest / sizes
    excess = np.nan_to_num(pulls / (widest @ frame.jacobian(0 * widest) @ widest) - 1, posinf=0)
    if excess.max() < FLAT_PULL:
        return AtPoint(home.position, frame.whiten)
    return InFlatWell(home.position, frame.whiten, quartic=(excess / sizes**2).max())  # twice that of a cubic drift


@remembered
def departure(system: System, home: LimitSet) -> End:
    """The end whose cost is the quadratic V of an attractor."""
    if not isinstance(home, Cycle):
        return _from_point(system, home)
    values, axes = np.linalg.eigh(tube(system, home).hessians * np.outer(system.width, system.width))
    values[:, 0] = 0  # along the orbit
    roots = axes * np.sqrt(np.abs(values))[:, None] @ axes.swapaxes(1, 2)  # the symmetric root varies smoothly
    return OnCycle(home, roots / system.width)


def arrival(system: System, home: LimitSet, place: LimitSet) -> End:
    """The end of a path from `home` on a fixed point, or anywhere on a cycle."""
    whiten = well_units(system, home)
    if isinstance(place, Cycle):
        return OnCycle(place, np.tile(whiten, (len(place.times), 1, 1)))
    return AtPoint(place.position, whiten)


def settling_rate(system: System, place: LimitSet) -> float:
    """The rate at which a path comes to rest on a fixed point or a cycle."""
    return max(place.slowest_rate, FLAT_RATE * typical_rate(system))


def fastest_rate(place: LimitSet) -> float:
    """The greatest rate of change near a fixed point or a cycle."""
    return float(np.abs(place.eigenvalues).max(initial=2 * np.pi / place.period if isinstance(place, Cycle) else 0))


def motion(place: LimitSet, near: Array) -> Callable[[Array], Array]:
    """From times (n,) to the points (n, d) of an orbit that stays on a place, and is nearest to `near` at time 0."""
    if not isinstance(place, Cycle):
        return lambda times: np.tile(place.position, (len(times), 1))
    phase = place.phase(near)
    turns = np.where(place.winding != 0, place.box.turns(near - place.at(phase)), 0)
    return lambda times: place.at(phase + times) + turns


def joining(place: LimitSet, point: Array, rate: float) -> Callable[[Array], Array]:
    """From times, of either sign, to points that begin at `point` and close in on the `motion` of a place."""
    orbit = motion(place, point)
    offset = point - orbit(np.zeros(1))
    return lambda times: orbit(times) + offset * np.exp(-rate * np.abs(times))[:, None]


def approach(system: System, home: LimitSet, point: Array) -> Callable[[Array], Array]:
    """From negative times to the way by which noise comes to a point near an attractor: exact for a linear model."""
    if isinstance(home, Cycle):
        return joining(home, point, fastest_rate(home))
    frame = whitened(system, home)
    uphill = -frame.jacobian(np.zeros(system.dimension)).T
    # The nudge parts equal eigenvalues, whose vectors may coincide.
    nudge = NUDGE * np.abs(uphill).max() * np.diag(np.arange(1, system.dimension + 1) ** 0.5)
    rates, vectors = np.linalg.eig(uphill + nudge)
    amplitudes = np.linalg.solve(vectors, frame.from_physical(point))
    return lambda times: frame.to_physical((np.exp(times[:, None] * rates) * amplitudes @ vectors.T).real)
