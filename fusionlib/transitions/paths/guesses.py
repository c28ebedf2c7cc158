"""Curves from which to seek the minima of the action."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.interpolate import PchipInterpolator

from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import FixedPoint, unstable_direction
from fusionlib.transitions.dynamics.fates import LimitSet, outline, spacing
from fusionlib.transitions.paths.solver.action import Problem, Trial
from fusionlib.transitions.paths.solver.curves import Curve, graded, node_times
from fusionlib.transitions.paths.solver.ends import fastest_rate, motion, settling_rate, well_units
from fusionlib.transitions.paths.solver.refinement import FIRST_TRACE, fitted, rested, with_trace
from fusionlib.transitions.paths.solver.spirals import TIGHT_WINDING, spiral_to, turning
from fusionlib.transitions.paths.solver.thin import GRADING, JUMP
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import coefficients, features_on, thin_features
from fusionlib.transitions.systems.system import System

Guess = Callable[[], Trial | None]  # made only when it is wanted, and None if it does not apply
Goal = LimitSet | Array  # a place to come to rest on, or a point to stop at

LINGERING = 5  # relaxation times that a guess spends on a saddle; the action then errs by e^(−10)
BENDS = (0.3, 0.1, 0.7)  # of the distance to the goal
BENT_PAIRS = 20
RISE = 6  # paces before and after its middle, within which a blend does nearly all of its climb
ELEMENTS = 16  # of a guess along a polyline
PIECES = 24  # of each, over which its time is summed
WINDING = 4  # radians per relaxation time: a well that turns faster is left along a spiral
UNWINDING = 3.5  # relaxation times that a spiral lasts, so that it begins at 3% of its size
SPIRAL_SHARES = (0.8, 0.5, 0.25)  # of the way to the goal, from which a spiral goes straight on
OFF_SADDLE = 0.03  # of the room around a saddle, where the orbit that is mirrored begins
SWING = 0.9  # of the distance from a goal to home, and to both ends of a descent: it must come this near between
STATIONS = np.linspace(0.05, 1, 8)  # shares of the way to the goal, from which a thin layer is looked for


def _nearest(problem: Problem, goal: Goal, rank: float = 0.0) -> tuple[Array, Array]:
    """A point of the attractor and one of the goal: the nearest pair or, with a `rank` up to 1, one further apart."""
    starts = outline(problem.home)[:: 1 + len(outline(problem.home)) // 64]
    ends = outline(goal) if isinstance(goal, LimitSet) else goal[None]
    offsets = ends[:, None] - starts
    if isinstance(problem.home, Cycle):  # all turns are alike to a cycle that goes round
        offsets -= np.where(problem.home.winding != 0, problem.system.box.turns(offsets), 0)
    gaps = np.linalg.norm(offsets @ well_units(problem.system, problem.home).T, axis=-1)
    end, start = np.unravel_index(np.argsort(gaps, axis=None)[int(rank * (gaps.size - 1))], gaps.shape)
    return ends[end] - offsets[end, start], ends[end]


def _trial(problem: Problem, function: Callable[[Array], Array], knots: Array) -> Trial:
    """A function of time as a first trial, with time to come to rest on the saddle."""
    problem = with_trace(problem, function(np.linspace(knots[0], knots[-1], 200)))
    curve = fitted(problem, function, knots)
    if problem.saddle:
        curve = rested(problem, curve, LINGERING, 1e-4 * Trial(problem, curve).running.sum())
    return Trial(with_trace(problem, curve.points), curve)


def _blend(problem: Problem, goal: Goal, pace: float, bend: Array, rank: float) -> Trial:
    """From an orbit on the attractor over to one on the goal, in a time of some `pace`s, with a bulge to one side."""
    start, end = _nearest(problem, goal, rank)
    whiten = well_units(problem.system, problem.home)
    chord = whiten @ (end - start)
    across = bend - chord * (chord @ bend) / (chord @ chord)
    size = np.linalg.norm(bend) * np.linalg.norm(chord) / (np.linalg.norm(across) or 1)
    bulge = np.linalg.solve(whiten, size * across)
    leaving = motion(problem.home, start)
    arriving = motion(goal, end) if isinstance(goal, LimitSet) else lambda _: end
    knots = graded(pace, RISE * pace)
    knots = np.union1d(-knots, knots) if isinstance(goal, LimitSet) else -knots[::-1]

    def function(times: Array) -> Array:
        rise = ((1 + np.tanh(times / pace / 2)) / (1 + np.tanh(knots[-1] / pace / 2)))[:, None]
        return (1 - rise) * leaving(times) + rise * arriving(times) + 4 * rise * (1 - rise) * bulge

    return _trial(problem, function, knots)


def _stations(system: System, shape: PchipInterpolator, even: Array) -> Array:
    """Some `even` shares of the way along a shape, and more that close in on each thin feature there."""
    stations = [even]
    dense = np.linspace(even[0], even[-1], PIECES * len(even))
    for feature in features_on(system, coefficients(system), shape(dense)[None]) if thin_features(system) else ():
        share = np.interp(feature.place, np.arange(len(dense)), dense)
        offsets = feature.width / system.box.length(shape(share, 1)) * GRADING
        offsets = offsets[(offsets < even[1] - even[0]) & (feature.width > JUMP)]
        stations.append(share + np.concatenate([[0], -offsets, offsets]))
    return np.unique(np.clip(np.concatenate(stations), even[0], even[-1]).round(12))


def along(problem: Problem, corners: Array) -> Trial:
    """The polyline through `corners` (n, d), at the speed that costs least: that of the drift, as noise measures it."""
    system = problem.system
    lengths = np.append(0, np.cumsum(system.box.length(np.diff(corners, axis=0))))
    lengths, distinct = np.unique(lengths / lengths[-1], return_index=True)
    shape = PchipInterpolator(lengths, corners[distinct])
    ends = (0.01, 0.99 if problem.saddle else 1.0)  # it takes for ever to leave a fixed point, or to reach one
    knots = _stations(system, shape, np.linspace(*ends, ELEMENTS + 1))
    shares = np.interp(np.arange(PIECES * (len(knots) - 1) + 1) / PIECES, np.arange(len(knots)), knots)
    points = shape(shares)
    middles = (points[1:] + points[:-1]) / 2
    traced = replace(problem, trace=FIRST_TRACE)
    moves = np.stack([np.diff(points, axis=0), system.drift(middles)])
    steps, speeds = np.sqrt(np.einsum("kti,tij,ktj->kt", moves, traced.precision(middles), moves))
    speeds = np.fmax(speeds, 0.01 * np.nanmedian(speeds))  # a guess does not wait at a fixed point on the way
    durations = np.nan_to_num(steps / speeds, nan=1 / fastest_rate(problem.home))
    times = np.append(0, np.cumsum(np.maximum(durations, 1e-14 * durations.sum())))  # less is lost in round-off
    progress = PchipInterpolator(times, shares)
    return _trial(problem, lambda t: shape(progress(t)), times[::PIECES])


def _spiral(problem: Problem, goal: Goal, outer: Array) -> Trial | None:
    """A spiral out to the point `outer`, and from there straight on."""
    system = problem.system
    duration = UNWINDING / problem.home.slowest_rate
    if isinstance(goal, Cycle):
        duration += UNWINDING / settling_rate(system, goal)
    if not (spiral := spiral_to(system, problem.home, outer, duration)):
        return None
    remainder = 0 if isinstance(goal, LimitSet) else goal - outer  # a saddle is reached while the curve comes to rest
    pace = (spiral.knots[-1] - spiral.knots[-2]) / 2

    def function(times: Array) -> Array:
        return spiral.function(times) + remainder * np.exp((times[:, None] - spiral.knots[-1]) / pace)

    return _trial(problem, function, spiral.knots)


def _spirals(problem: Problem, goal: Goal) -> list[Guess]:
    system = problem.system
    start, end = _nearest(problem, goal)
    outers = [start + share * (end - start) for share in SPIRAL_SHARES]
    if not isinstance(goal, LimitSet):
        outers.insert(0, end)
    elif goal.index == 1:
        direction = goal.direction if isinstance(goal, Cycle) else unstable_direction(system, goal)[0]
        step = OFF_SADDLE * spacing(system, goal) * direction
        outers = [goal.position + step, goal.position - step, *outers]
    return [partial(_spiral, problem, goal, outer) for outer in outers]


def direct_guesses(problem: Problem, goal: Goal) -> list[Guess]:
    """Spirals if the well turns, then straight curves and pairs bent to opposite sides, in the order to try them.

    A symmetric curve stays symmetric, so it is the bent ones that find a pair of mirror paths.
    """
    home = problem.home
    d = problem.system.dimension
    if d == 1:
        return [partial(along, problem, np.array(_nearest(problem, goal)))]
    if turning(home) > TIGHT_WINDING:
        spirals = _spirals(problem, goal)
        return [*spirals, partial(_blend, problem, goal, 1 / home.slowest_rate, np.zeros(d), 0.0)]
    paces = 1 / np.geomspace(home.slowest_rate, fastest_rate(home), 3)
    random = np.random.default_rng(0)
    guesses: list[Guess] = []
    for number in range(BENT_PAIRS):
        bend = random.normal(size=d)
        bend *= BENDS[number % len(BENDS)] / np.linalg.norm(bend)
        rank = random.uniform(0, 0.5) if number else 0.0
        guesses += [partial(_blend, problem, goal, paces[(number + 1) % 3], side * bend, rank) for side in (1, -1)]
    guesses.insert(0, partial(_blend, problem, goal, paces[0], np.zeros(d), 0.0))
    guesses.insert(3, partial(_blend, problem, goal, paces[2], np.zeros(d), 0.0))
    return (_spirals(problem, goal)[:2] if turning(home) > WINDING else []) + guesses


def moved(problem: Problem, earlier: Trial) -> Trial:
    """A curve of a model with nearby parameters, with its ends carried over to this one's attractor and saddle."""
    assert problem.saddle
    curve = earlier.curve
    times = node_times(curve.knots)
    paid = np.interp(times, curve.knots, np.append(0, np.cumsum(earlier.running)) / earlier.running.sum())[:, None]
    first = _nearest(problem, curve.points[0])[0] - _nearest(earlier.problem, curve.points[0])[0]
    last = motion(problem.saddle, curve.points[-1])(np.zeros(1)) - curve.points[-1]
    problem = replace(problem, stiffness=earlier.problem.stiffness, trace=earlier.problem.trace)
    return Trial(problem, Curve(curve.knots, curve.points + (1 - paid) * first + paid * last))


def detour(problem: Problem, goal: Goal, stop: FixedPoint) -> list[Guess]:
    """By way of a fixed point, from which the drift may lead on for free."""
    start = _nearest(problem, stop.position)[0]
    return [partial(along, problem, np.array([start, stop.position, _nearest(problem, goal)[1]]))]


def slingshot(problem: Problem, goal: Goal, descent: Array) -> list[Guess]:
    """Over another saddle and down its `descent` (n, d) for free, if that swings nearer to the goal than home lies."""
    system = problem.system
    start, end = _nearest(problem, goal)
    gaps = system.box.length(descent - end)
    last = int(gaps.argmin())
    if not gaps[last] < SWING * min(system.box.length(start - end), gaps[0], gaps[-1]):
        return []
    return [partial(along, problem, np.vstack([start, descent[: last + 1], end]))]


def layer_guesses(problem: Problem, goal: Goal) -> list[Guess]:
    """Straight through any thin features, and along each layer beside that way: a cheap road that no other feels."""
    system = problem.system
    if system.dimension == 1 or not thin_features(system):
        return []
    start, end = _nearest(problem, goal)
    stations = start + STATIONS[:, None] * (end - start)
    guesses: list[Guess] = [partial(along, problem, np.array([start, end]))]
    for side in np.vstack([np.diag(system.width), -np.diag(system.width)]):
        rays = stations[:, None] + np.linspace(0, 1, 33)[:, None] * side
        found = [features_on(system, coefficients(system), ray[None]) for ray in rays]
        layer = np.reshape([features[0].position for features in found if features], (-1, system.dimension))
        if len(layer) > 1 and system.box.length(layer[-1] - layer[0]) > 0.1 * system.box.length(end - start):
            guesses.append(partial(along, problem, np.vstack([start, layer, end])))
    return guesses
