"""Take a curve to a local minimum of the action, and adapt all that is approximate until it meets a tolerance."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.paths.solver.action import Problem, Trial
from fusionlib.transitions.paths.solver.curves import Curve, graded
from fusionlib.transitions.paths.solver.ends import approach, fastest_rate, joining, settling_rate
from fusionlib.transitions.paths.solver.newton import FIRST_DAMPING, NEAR_DAMPING, descend, retimed
from fusionlib.transitions.paths.solver.spirals import TIGHT_WINDING, spiral_to, turning
from fusionlib.transitions.paths.solver.thin import resolved
from fusionlib.transitions.paths.solver.timing import is_winding
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import thin_features

MAX_ELEMENTS = 5000
ROUNDS = 24  # of descending and adapting
STEPS = 20  # of Newton's method in a round
HOPE = 5  # rounds for which a curve's last gain is assumed to go on
CREEPING = 8  # rounds; a spiral that needs more does not converge as Newton's method should
FITTING_ROUNDS = 10  # of halving, when a function is first made into a curve
FIRST_FIT = 1e-4  # of a guess's cost, for each element
ROUGHNESS = 3  # times the tolerance: what an element's highest mode may cost; the modes beyond it cost far less
WEAK_NOISE = 0.01  # of the even noise: a curve that meets less is given a trace
FIRST_TRACE = 0.1
LEAST_TRACE = 1e-13  # round-off
FAINT_TRACE = 1e-4
BLOCKED = 0.02  # of the cost: a faint trace that carries this, and cannot be done away with, is needed for the way
HARDENING = 20  # the most by which the ending stiffens, or the trace fades, in one round
SAMPLES = 16  # pieces into which each element is cut, to check a finished curve


class Outcome(NamedTuple):
    """The last `trial`, and whether it `converged`. If it is `blocked`, the model's own noise cannot drive it.

    `creep` is what a spiral that settled slowly may have yet to gain.
    """

    trial: Trial
    converged: bool
    blocked: bool = False
    creep: float = 0.0


def fitted(problem: Problem, function: Callable[[Array], Array], knots: Array, error: float | None = None) -> Curve:
    """A function of time as a curve. Elements are halved until each errs by about `error`, or `FIRST_FIT`."""
    curve = Curve.through(function, knots)
    for _ in range(FITTING_ROUNDS):
        trial = Trial(problem, curve)
        too_long = trial.roughness > ROUGHNESS * (error or FIRST_FIT * trial.cost)
        if not too_long.any() or len(curve) > MAX_ELEMENTS:
            break
        curve = Curve.through(function, curve.halved(too_long))
    return curve


def with_trace(problem: Problem, points: Array) -> Problem:
    """The problem in which to begin with a curve through some points: with a trace, if the noise is weak on them."""
    return replace(problem, trace=FIRST_TRACE) if problem.weakest_noise(points).min() < WEAK_NOISE else problem


def lengthened(trial: Trial, shrinkage: float, tolerance: float) -> Curve:
    """The curve with more time to leave the attractor, so that it begins `shrinkage` times as near."""
    problem = trial.problem
    home = problem.home
    first = trial.curve.points[0]
    duration = np.log(shrinkage) / home.slowest_rate
    # Beside weak damping, even the slight nonlinearity near the attractor is costly to ignore.
    spiral = spiral_to(problem.system, home, first, duration) if turning(home) > TIGHT_WINDING else None
    function, knots = spiral or (approach(problem.system, home, first), -graded(1 / fastest_rate(home), duration)[::-1])
    return fitted(problem, function, knots, tolerance * trial.cost).then(trial.curve)


def rested(problem: Problem, curve: Curve, relaxations: float, error: float) -> Curve:
    """The curve with some more relaxation times in which to come to rest on its saddle, if it ends on one."""
    if problem.saddle is None:
        return curve
    pace = max(fastest_rate(problem.saddle), fastest_rate(problem.home))
    span = relaxations / settling_rate(problem.system, problem.saddle)
    waiting = joining(problem.saddle, curve.points[-1], pace / 2)
    return curve.then(fitted(problem, waiting, graded(max(1 / pace, curve.durations[-1] / 2), span), error))


def _haste(trial: Trial) -> float:
    """What a curve pays for reaching its saddle in a finite time, as a share of its cost."""
    problem = trial.problem
    if problem.saddle is None:
        return 0.0
    relaxations = 2 * settling_rate(problem.system, problem.saddle) * trial.curve.durations[-1]
    return float(trial.running[-1] / np.expm1(min(relaxations, 5)) / trial.cost)


def _at_features(trial: Trial) -> Trial:
    """The trial with knots and ties at its thin features. New elements take the speed that the drift has in them."""
    tied = resolved(trial)
    return retimed(tied, stretch=1e12) if len(tied.curve) > len(trial.curve) else tied


def sampling_errors(trial: Trial, pieces: int = SAMPLES) -> Array:
    """How much each element's cost changes when the same curve is sampled `pieces` times as finely."""
    finer = Trial(trial.problem, trial.curve.on(trial.curve.divided(pieces)))
    return np.nan_to_num(np.abs(finer.running.reshape(-1, pieces).sum(axis=1) - trial.running), nan=np.inf)


def _hardened(trial: Trial, tolerance: float) -> Problem:
    """The problem with a stiffer ending or a fainter trace, where either carries too much of the cost.

    What they save is added back to first order, so the error is the square of that share.
    """
    allowed = np.sqrt(tolerance) / 3 * trial.cost
    problem = trial.problem
    if trial.ending_cost > allowed:
        problem = replace(problem, stiffness=problem.stiffness * min(2 * trial.ending_cost / allowed, HARDENING))
    if (paid := trial.trace_costs.sum()) > allowed:
        problem = replace(problem, trace=problem.trace / min(2 * paid / allowed, HARDENING))
    return problem


def _creep(trial: Trial, gains: list[float]) -> float:
    """What is left to gain after some rounds. If it falls as 1/rounds, it is what their later half gained.

    A spiral creeps so where it passes a saddle cycle, on which it would wait for more loops than it has.
    """
    return sum(gains[len(gains) // 2 :]) if len(gains) > CREEPING and is_winding(trial) else 0.0


def solve(trial: Trial, tolerance: float, *, thorough: bool = False, ceiling: float = np.inf) -> Outcome:
    """Descend and adapt, until the action's relative error is about `tolerance`.

    If `thorough`, the curve is near its minimum already, and must also pass a finer sampling of itself.
    A curve that creeps along above the `ceiling` is given up.
    """
    thin = bool(thin_features(trial.problem.system) or trial.ties)
    damping = NEAR_DAMPING if thorough else FIRST_DAMPING
    latest_start = tolerance ** (1 / 3)  # the quadratic V errs by its cube
    blocked = False
    gains = []
    for _ in range(ROUNDS):
        trial = _at_features(trial) if thin and trial.cost < np.inf else trial
        before = trial.cost
        trial, settled = descend(trial, tolerance / 10, STEPS, damping)
        gain = before - trial.cost
        gains.append(gain)
        settled = settled or 0 < gain < tolerance * trial.cost  # a whole round has changed nothing
        if not settled and trial.cost - HOPE * gain > ceiling:
            break
        if not 0 < trial.cost < np.inf or len(trial.curve) > MAX_ELEMENTS:
            break
        problem = _hardened(trial, tolerance) if settled else trial.problem
        if settled:
            blocked = trial.problem.trace < FAINT_TRACE and float(trial.trace_costs.sum()) > BLOCKED * trial.cost
        if 0 < problem.trace < LEAST_TRACE:
            break
        too_long = trial.roughness > ROUGHNESS * tolerance * trial.cost
        late = trial.head_start > latest_start
        haste = _haste(trial) / (ROUGHNESS * tolerance)
        done = settled and not late and haste < 1 and not too_long.any() and problem is trial.problem
        if thin:
            too_long |= sampling_errors(trial, SAMPLES if thorough and done else 2) > tolerance * trial.cost
        if done and (thin or thorough) and len(resolved(trial).curve) > len(trial.curve):
            thin = True
            continue
        if done and thorough and not thin:
            too_long |= sampling_errors(trial) > tolerance * trial.cost
        if done and not too_long.any():
            return Outcome(trial, True, creep=_creep(trial, gains))
        shrinkage = 2 * trial.head_start / latest_start
        trial = Trial(problem, trial.curve.split(too_long))
        if late:
            trial = Trial(problem, lengthened(trial, shrinkage, tolerance))
        if haste >= 1:
            trial = Trial(problem, rested(problem, trial.curve, 1 + np.log(haste) / 2, tolerance * trial.cost))
        damping = NEAR_DAMPING
    return Outcome(trial, False, blocked)
