"""The Freidlin–Wentzell action ½∫(ẋ − b)ᵀa⁻¹(ẋ − b) dt of a curve, with its first two derivatives.

Where the noise is singular, a `trace` of noise is added in every direction. The action that this saves is known to
first order and is added back, as is what the soft ending saves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.dynamics.fates import LimitSet
from fusionlib.transitions.paths.solver.assembly import residual_maps
from fusionlib.transitions.paths.solver.curves import DEGREE, GAUSS, SLOPES, VALUES, WEIGHTS, Curve
from fusionlib.transitions.paths.solver.ends import End, departure, well_shape
from fusionlib.transitions.systems.elimination import inverted
from fusionlib.transitions.systems.expressions.fields import Function, compiled
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered

_PRODUCTS = (VALUES[:, :, None] * VALUES[:, None, :]).reshape(len(GAUSS), -1)  # of each two nodal polynomials


@remembered
def _hamiltonian(system: System) -> Function:
    """From (x, p) to the derivatives of H = b·p + ½pᵀap, stacked: the row H_x, then H_px, then H_xx."""
    d = system.dimension
    slopes = system.hamiltonian.energy.partials(2 * d)
    return compiled([slopes[:d], *(slope.partials() for slope in slopes[d:] + slopes[:d])], 2 * d)


def hamiltonian_derivatives(system: System, points: Array, momenta: Array) -> tuple[Array, Array, Array]:
    """H_x (..., d), H_px and H_xx (..., d, d) at points and momenta of shape (..., d)."""
    rows = _hamiltonian(system)(np.concatenate([points, momenta], axis=-1))
    return rows[..., 0, :], rows[..., 1 : system.dimension + 1, :], rows[..., system.dimension + 1 :, :]


@remembered
def _has_constant_noise(system: System) -> bool:
    return all(entry.constant is not None for row in system.noise_fields for entry in row)


@dataclass(frozen=True, eq=False)
class Problem:
    """The cheapest way from an attractor to an ending.

    Attributes:
        system: The model.
        home: The attractor.
        ending: Where the curve must stop.
        saddle: The fixed point or cycle on which it comes to rest there, if it does.
        stiffness: The weight of the ending's cost.
        trace: The multiple of `even_noise` that is added to the model's.
    """

    system: System
    home: LimitSet
    ending: End
    saddle: LimitSet | None
    stiffness: float
    trace: float = 0.0

    @property
    def start(self) -> End:
        """The quadratic V on the curve's first point."""
        return departure(self.system, self.home)

    @cached_property
    def even_noise(self) -> Array:
        """A diffusion matrix (d, d) that acts in every direction, and would fill the well as the model's own does."""
        return 2 * self.home.slowest_rate * well_shape(self.system, self.home)

    def precision(self, points: Array) -> Array:
        """The inverse (..., d, d) of the diffusion matrix with its trace; NaN if there is none."""
        if _has_constant_noise(self.system):
            return np.broadcast_to(self._precision_at_home, (*points.shape, points.shape[-1]))
        return self._inverse(self.system.diffusion(points))

    @cached_property
    def _precision_at_home(self) -> Array:
        return self._inverse(self.system.diffusion(self.home.position))

    def _inverse(self, diffusion: Array) -> Array:
        matrices = (diffusion + self.trace * self.even_noise).reshape(-1, *self.even_noise.shape)
        return inverted(matrices, self.system.width.copy()).reshape(diffusion.shape)

    def weakest_noise(self, points: Array) -> np.ndarray:
        """The model's noise at points (n, d) in its weakest direction, as a share of `even_noise`."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.even_noise))
        return np.linalg.eigvalsh(np.nan_to_num(whiten @ self.system.diffusion(points) @ whiten.T))[:, 0]


class Spring(NamedTuple):
    """A cost ½ weight·|r(x)|² on one `node` of a curve, which is a knot."""

    end: End
    weight: float
    node: int


class Expansion(NamedTuple):
    """The cost to second order in the points of each element.

    `positive` is Gauss–Newton's part of the Hessian, and `rest` the remainder. `linearised` maps their moves to the
    change of ẋ − b at the Gauss points, and `weighted` is the same with the weights and the precision.
    """

    gradient: Array
    positive: Array
    rest: Array
    linearised: Array
    weighted: Array
    spring_slopes: list[Array]


class Trial:
    """A curve, with what it costs in a problem. Arrays run over the elements, then over their Gauss points.

    Its `springs` hold the start, the end, and any `ties` between.
    """

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, curve: Curve, ties: tuple[Spring, ...] = ()) -> None:
        self.problem = problem
        self.ties = ties
        self.curve = curve
        half = curve.durations[:, None] / 2
        self.weights = half * WEIGHTS
        self.points = VALUES @ curve.elements
        self.velocities = SLOPES @ (curve.elements - curve.elements[:, :1]) / half[..., None]
        self.excess = self.velocities - problem.system.drift(self.points)
        self.precision = problem.precision(self.points)
        self.momenta = np.einsum("eqij,eqj->eqi", self.precision, self.excess)
        self.running = np.abs(np.einsum("eq,eqi,eqi->e", self.weights, self.excess, self.momenta)) / 2
        ending = Spring(problem.ending, problem.stiffness, len(curve.points) - 1)
        self.springs = (Spring(problem.start, 1.0, 0), ending, *ties)
        self.residuals = [spring.end.residual(curve.points[spring.node]) for spring in self.springs]
        costs = [float(spring.weight * r @ r / 2) for spring, r in zip(self.springs, self.residuals, strict=True)]
        self.start_cost = costs[0]
        self.ending_cost = costs[1]
        total = float(self.running.sum()) + sum(costs)
        self.cost = total if np.isfinite(total) else np.inf  # infinite where the model is undefined

    @cached_property
    def trace_costs(self) -> Array:
        """The part of each element's cost that is paid for the trace of noise."""
        kicks = self.momenta @ self.problem.even_noise
        return self.problem.trace * np.einsum("eq,eqi,eqi->e", self.weights, kicks, self.momenta) / 2

    @property
    def action(self) -> float:
        """The least action, if the curve minimises `cost`. The soft ending and the trace each save what they cost."""
        return self.cost + self.ending_cost + float(self.trace_costs.sum()) if self.cost < np.inf else np.inf

    @property
    def head_start(self) -> float:
        """How far from the attractor the curve begins, as a share of how far it gets."""
        return float(np.sqrt(self.start_cost / self.cost))

    @cached_property
    @np.errstate(all="ignore")
    def expansion(self) -> Expansion:
        """The derivatives of the cost."""
        problem = self.problem
        count = len(self.curve)
        d = problem.system.dimension
        size = (DEGREE + 1) * d
        h_x, h_px, h_xx = hamiltonian_derivatives(problem.system, self.points, self.momenta)
        weights = self.weights[..., None]
        slopes = SLOPES / (self.curve.durations[:, None, None] / 2)

        linearised, weighted = residual_maps(self.curve.durations / 2, self.weights, self.precision.copy(), h_px.copy())
        positive = linearised.swapaxes(1, 2) @ weighted
        gradient = (slopes.swapaxes(1, 2) @ (weights * self.momenta) - VALUES.T @ (weights * h_x)).reshape(count, size)
        rest = -_PRODUCTS.T @ (weights * h_xx.reshape(count, -1, d * d))
        rest = rest.reshape(count, DEGREE + 1, DEGREE + 1, d, d).swapaxes(2, 3).reshape(count, size, size)

        spring_slopes = []
        for spring, residual in zip(self.springs, self.residuals, strict=True):
            slope, curvature = spring.end.derivatives(self.curve.points[spring.node])
            element = min(spring.node // DEGREE, count - 1)
            node = slice(d) if spring.node == DEGREE * element else slice(size - d, size)
            gradient[element, node] += spring.weight * residual @ slope
            positive[element, node, node] += spring.weight * slope.T @ slope
            rest[element, node, node] += spring.weight * (curvature.T @ residual)
            spring_slopes.append(slope)
        return Expansion(gradient, positive, rest, linearised, weighted, spring_slopes)

    @cached_property
    @np.errstate(all="ignore")
    def roughness(self) -> Array:
        """What the highest mode of each element would cost alone. It bounds the error of the element's length."""
        top = self.curve.top_modes
        stretching = self.problem.system.jacobian(self.points) @ (VALUES @ top)[..., None]
        excess = SLOPES @ top / (self.curve.durations[:, None, None] / 2) - stretching[..., 0]
        return np.einsum("eq,eqi,eqi->e", self.weights, excess, (self.precision @ excess[..., None])[..., 0])
