"""Newton's method for the action."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.lapack import dpbtrf, dpbtrs

from fusionlib.transitions.paths.solver.action import Expansion, Trial
from fusionlib.transitions.paths.solver.assembly import banded, summed
from fusionlib.transitions.paths.solver.curves import DEGREE, Curve
from fusionlib.transitions.paths.solver.timing import is_winding, with_durations
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.systems.expressions.tape import Array

# Damping weighs the Hessian towards its Gauss–Newton part, and shortens the step. In a weakly damped well much is
# needed to make the matrix positive, so there the step is lengthened again for as long as that pays.
FIRST_DAMPING = 0.1
NEAR_DAMPING = 2e-3  # the same for a curve that is close to its minimum
LEAST_DAMPING = 1e-4  # after a step that failed
SETTLED_DAMPING = 0.02  # with more, a short step does not show that the minimum is near
MOST_DAMPING = 1e6
GOOD_STEP = 0.35  # of the gain that the gradient promises; the minimum of a quadratic gives half
SHORT_STEP = 0.7  # the same for a step that could have been longer
RETIMING = 2  # steps between changes of the elements' durations
STRETCH = 2  # the most by which one such change lengthens or shortens an element
IDLE = 1e-12  # of the cost: an element whose motion costs less is at rest, and keeps its duration


def _solved(factor: Array, right: Array) -> Array:
    """By a banded Cholesky `factor`. SciPy's wrappers of these routines take longer than they do."""
    return dpbtrs(factor, right, lower=True)[0]


def _expansion(trial: Trial) -> Expansion:
    return with_durations(trial) if is_winding(trial) else trial.expansion


def _per_element(trial: Trial, unknowns: Array) -> Array:
    """The unknowns of a step, as one row for each element: the opposite of `summed`."""
    d = trial.problem.system.dimension
    stride = (len(unknowns) - d) // len(trial.curve)
    return sliding_window_view(unknowns, stride + d)[::stride]


def _moved(trial: Trial, step: Array) -> Trial:
    """The trial after a step in its points, and in its log-durations if the step has those too."""
    curve = trial.curve
    d = trial.problem.system.dimension
    knots = curve.knots
    if len(step) > curve.points.size:
        durations = np.s_[d :: DEGREE * d + 1]
        knots = np.append(0, np.cumsum(curve.durations * np.exp(step[durations])))
        step = np.delete(step, durations)
    return Trial(trial.problem, Curve(knots, curve.points + step.reshape(-1, d)), trial.ties)


def _bend(trial: Trial, expansion: Expansion, step: Array, moved: Trial) -> Array:
    """The gradient of what a step's second order added to the residuals. A step against it follows a curved valley."""
    count = len(trial.curve)
    d = trial.problem.system.dimension
    linear = expansion.linearised @ _per_element(trial, step)[..., None]
    excess = moved.excess * np.sqrt(moved.weights / trial.weights)[..., None]  # at the weights before the step
    surplus = (excess - trial.excess).reshape(count, 1, -1) - linear.swapaxes(1, 2)
    gradient = summed((surplus @ expansion.weighted).reshape(count, -1), d)
    stride = (len(step) - d) // count
    springs = zip(trial.springs, expansion.spring_slopes, trial.residuals, moved.residuals, strict=True)
    for spring, slope, before, after in springs:
        node = spring.node // DEGREE * stride + np.arange(d)
        gradient[node] += spring.weight * (after - before - slope @ step[node]) @ slope
    return gradient


def _try_step(trial: Trial, expansion: Expansion, factor: Array, step: Array, promise: float) -> Trial:
    """The trial after a step, or after the step with its second order made good, if that is needed and cheaper."""
    moved = _moved(trial, step)
    if -np.inf < trial.cost - moved.cost < GOOD_STEP * promise:
        correction = _solved(factor, -_bend(trial, expansion, step, moved))
        return min(moved, _moved(trial, step + correction), key=lambda other: other.cost)
    return moved


def retimed(trial: Trial, stretch: float = STRETCH) -> Trial:
    """The same points, with each element's duration h at its best: its cost is A/h − B + Ch, so h = √(A/C).

    This makes room where a path wants to wait, as beside a saddle. On fixed knots all later points would have to move.
    """
    moves = np.stack([trial.velocities, trial.velocities - trial.excess])
    kinetic, drifting = np.einsum(
        "eq,keqi,keqi->ke", trial.weights, moves, (trial.precision @ moves[..., None])[..., 0]
    )
    idle = IDLE * trial.cost
    factors = np.clip(np.sqrt((kinetic + idle) / (drifting + idle)), 1 / stretch, stretch)
    knots = np.append(0, np.cumsum(trial.curve.durations * factors))
    return min(trial, Trial(trial.problem, Curve(knots, trial.curve.points), trial.ties), key=lambda other: other.cost)


def remaining_gain(trial: Trial) -> float:
    """What an undamped step and better durations still promise. It shows a descent that has stalled."""
    d = trial.problem.system.dimension
    expansion = _expansion(trial)
    gradient = summed(expansion.gradient, d)
    band = banded(expansion.positive, d)
    band[0] *= 1 + 1e-13  # round-off, in the free shift in time
    factor, indefinite = dpbtrf(band, lower=True)
    if indefinite:
        return np.inf
    return float(gradient @ _solved(factor, gradient) + trial.cost - retimed(trial).cost)


@np.errstate(all="ignore")
def descend(trial: Trial, tolerance: float, steps: int, damping: float = FIRST_DAMPING) -> tuple[Trial, bool]:
    """Lower the cost until a step promises less than `tolerance` times it. Also says whether that was reached."""
    if not 0 < trial.cost < np.inf:
        return trial, False
    d = trial.problem.system.dimension
    length = 0.0  # of the step, as a share of the whole
    for number in range(1, steps + 1):
        check_patience()
        if number % RETIMING == 0:
            trial = retimed(trial)
        expansion = _expansion(trial)
        gradient = summed(expansion.gradient, d)
        positive = banded(expansion.positive, d)
        rest = banded(expansion.rest, d)
        while True:
            if damping > MOST_DAMPING:
                return trial, False
            factor, indefinite = dpbtrf(positive + rest / (1 + damping), lower=True)
            if indefinite:
                damping = max(4 * damping, LEAST_DAMPING)
                continue
            whole = _solved(factor, -gradient)
            if -gradient @ whole < tolerance * trial.cost and damping < SETTLED_DAMPING:
                return trial, True
            length = max(length, 1 / (1 + damping))
            promise = -length * gradient @ whole
            moved = _try_step(trial, expansion, factor, length * whole, promise)
            if moved.cost <= trial.cost * (1 + 1e-14):  # round-off
                break
            if length <= 1 / (1 + damping):
                damping = max(4 * damping, LEAST_DAMPING)
            length = length / 4 if damping > 1 else 0.0
        gain = trial.cost - moved.cost
        if gain < tolerance * trial.cost / 100:  # at a saddle point of the action, or at a kink of the drift
            return moved, True
        if gain > GOOD_STEP * promise:
            damping /= 4
        if trial.ties:  # a long step could carry the curve over a thin feature
            length = 0.0
        elif gain > SHORT_STEP * promise:
            length = min(1.0, 3 * length)
        trial = moved
    return trial, False
