"""The quasipotential close to a stable cycle, where it is quadratic across the orbit and flat along it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import expm, solve_discrete_lyapunov

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.cycles import Cycle, normal_bases
from fusionlib.transitions.dynamics.equilibria import scaled_jacobian
from fusionlib.transitions.dynamics.fates import describe
from fusionlib.transitions.dynamics.flow import advance_linearised
from fusionlib.transitions.systems.expressions.fields import Field, dot, minimum
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered
from fusionlib.transitions.wells.whitening import FLAT, offsets_from

CHORDS = 32  # that stand for the cycle in `Tube.radius`; on a circle they stray by 0.5% of its radius


@dataclass(frozen=True, eq=False)
class Tube:
    """A stable cycle with, at each of its n points, the `covariances` (n, d, d) over ε of the deviations across it.

    Their inverses across the orbit are the `hessians` ∇²V (n, d, d), for which the drift is a null vector.
    """

    system: System
    cycle: Cycle
    covariances: Array
    hessians: Array

    @cached_property
    def hessian_at(self) -> CubicSpline:
        """From times (...,) on the cycle to ∇²V (..., d, d). A second argument gives derivatives by the time."""
        return CubicSpline(self.cycle.times, self.hessians, bc_type="periodic")

    def whitening(self, time: float) -> Array:
        """W (d, d) with |W(x − cycle.at(time))|² = 2V across the cycle. Along it, W is as in the widest direction."""
        system = self.system
        tangent = system.drift(self.cycle.at(time)) / system.width
        values, axes = np.linalg.eigh(self.hessian_at(time) * np.outer(system.width, system.width))
        along = np.abs(tangent @ axes).argmax()
        values[along] = np.delete(values, along).min()
        return (axes * np.sqrt(np.abs(values))).T / system.width

    @cached_property
    def knots(self) -> Array:
        """Times from 0 to the period that share the cycle's length and its turning evenly among `CHORDS`."""
        box = self.system.box
        lengths = box.length(np.diff(self.cycle.points, axis=0))
        turning = box.length(np.diff(self.cycle.velocities / box.length(self.cycle.velocities)[:, None], axis=0))
        progress = np.append(0, np.cumsum(lengths / lengths.sum() + turning / max(turning.sum(), 1)))
        return np.interp(np.linspace(0, progress[-1], CHORDS + 1), progress, self.cycle.times)

    @cached_property
    def radius(self) -> Field:
        """About √(2V), as a field: the whitened distance to the nearest chord of the cycle."""
        squares = []
        for begin, end in zip(self.knots[:-1], self.knots[1:], strict=True):
            first, middle, last = self.cycle.at(np.array([begin, (begin + end) / 2, end]))
            whiten = self.whitening((begin + end) / 2)
            half = whiten @ (last - first) / 2
            # With the chord as the first axis, only the part beyond its ends counts along it.
            axes = np.linalg.svd(half[:, None])[0].T
            offsets = offsets_from(self.system, (first + last + 4 * middle) / 6)
            along, *across = (dot(row, offsets) for row in axes @ whiten)
            beyond = (abs(along) - float(np.linalg.norm(half))).apply("max", 0)
            squares.append(dot([beyond, *across], [beyond, *across]))
        return minimum(squares).sqrt()


def _kicks(system: System, cycle: Cycle) -> Array:
    """The covariance (n − 1, d, d) that noise adds in each step, by Van Loan's exponential at the step's middle."""
    d = system.dimension
    middles = cycle.at((cycle.times[1:] + cycle.times[:-1]) / 2)
    jacobians = scaled_jacobian(system, middles)
    diffusion = system.diffusion(middles) / np.outer(system.width, system.width)
    size = np.abs(diffusion).max()
    if size == 0:
        raise Refused(f"the noise vanishes on {describe(system, cycle)}")
    diffusion = diffusion / size + FLAT * np.eye(d)  # a direction that never fluctuates is given a trace of noise
    blocks = np.block([[-jacobians, diffusion], [0 * jacobians, jacobians.swapaxes(1, 2)]])
    grown = expm(blocks * np.diff(cycle.times)[:, None, None])
    return size * grown[:, d:, d:].swapaxes(1, 2) @ grown[:, :d, d:]


@remembered
def tube(system: System, cycle: Cycle) -> Tube:
    """Solve the periodic Lyapunov equation for the deviations across a stable cycle."""
    if system.dimension == 1:
        raise Refused("the drift turns for ever and the cycle fills the circle, so there is no well to escape from")
    bases = normal_bases(system, cycle.points[:-1])
    onward = np.roll(bases, -1, axis=0).swapaxes(1, 2)
    maps = onward @ advance_linearised(system, cycle.points[:-1], np.diff(cycle.times))[1] @ bases
    kicks = onward @ _kicks(system, cycle) @ onward.swapaxes(1, 2)

    def circuit(covariance: Array) -> Array:
        covariances = [covariance]
        for step, kick in zip(maps, kicks, strict=True):
            covariances.append(step @ covariances[-1] @ step.T + kick)
        return np.array(covariances)

    whole = np.eye(system.dimension - 1)
    for step in maps:
        whole = step @ whole
    across = circuit(solve_discrete_lyapunov(whole, circuit(0 * whole)[-1]))[:-1]
    units = np.outer(system.width, system.width)
    covariances = bases @ across @ bases.swapaxes(1, 2) * units
    hessians = bases @ np.linalg.inv(across) @ bases.swapaxes(1, 2) / units
    return Tube(system, cycle, np.vstack([covariances, covariances[:1]]), np.vstack([hessians, hessians[:1]]))
