"""The best paths within one basin: to its saddles, to thresholds and to points."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.equilibria import FixedPoint, nearby_fixed_points
from fusionlib.transitions.dynamics.exits import find_exits
from fusionlib.transitions.dynamics.fates import LimitSet, Orbit, describe, distance_to, follow, spacing
from fusionlib.transitions.dynamics.rims import Edge
from fusionlib.transitions.paths.guesses import Goal, along, detour, direct_guesses, layer_guesses, moved, slingshot
from fusionlib.transitions.paths.line import line_action
from fusionlib.transitions.paths.minima import ACCEPTED, Minimum, Unreachable, polished
from fusionlib.transitions.paths.path import Path
from fusionlib.transitions.paths.search import Search
from fusionlib.transitions.paths.solver.action import Problem
from fusionlib.transitions.paths.solver.ends import AtPoint, End, OnSurface, arrival, motion, well_units
from fusionlib.transitions.paths.solver.thin import JUMP, middle_of
from fusionlib.transitions.paths.stability import is_minimum
from fusionlib.transitions.systems.expressions.fields import Field
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import features_on
from fusionlib.transitions.systems.system import System, remembered
from fusionlib.transitions.wells.targets import crossings

SOURCES = 2  # that are tried as a way to a saddle
LONGEST_DETOUR = 3  # times the straight distance
SAME_SADDLE = 0.3  # of the room around a saddle: an earlier path that ends this near led to the same one
CLEARLY_BELOW = 0.999  # of a barrier: what a rough action must be to count as lower
STILL_PUSHING = 0.02  # of its greatest effort: a path that ends with less has been carried there by the drift
OVERSTEP = 1e-3  # of the range, past a jump, where the drift must lead away


def _problem(system: System, home: LimitSet, ending: End, saddle: LimitSet | None = None) -> Problem:
    return Problem(system, home, ending, saddle, ending.stiffness)


def _search(problem: Problem, goals: list[Goal], stops: list[FixedPoint], swings: Sequence[Orbit] = ()) -> Search:
    """Guesses aim at each of `goals`, which all lie on the ending.

    More aim at the first by way of each of `stops`, and down each of the descents `swings` from other saddles.
    """
    families = [direct_guesses(problem, goal) for goal in goals]
    if problem.system.dimension > 1:
        families += [detour(problem, goals[0], stop) for stop in stops]
        families += [slingshot(problem, goals[0], orbit.points) for orbit in swings]
    families += [[guess] for guess in layer_guesses(problem, goals[0])]
    return Search(problem, families)


@remembered
def saddle_search(system: System, home: LimitSet, saddle: LimitSet) -> Search:
    """The search for paths from an attractor to a fixed point or a cycle that is not stable."""

    def length(source: FixedPoint) -> float:
        return float(distance_to(system, home, source.position) + distance_to(system, saddle, source.position))

    # From a source on the rim of the basin the drift leads to the saddle for free, and that may be the cheaper way.
    longest = LONGEST_DETOUR * distance_to(system, home, saddle.position)
    sources = [point for point in nearby_fixed_points(system) if point.index > 1 and point is not saddle]
    near = [source for source in sorted(sources, key=length)[:SOURCES] if length(source) < longest]
    swings = [orbit for way in find_exits(system, home) if way.saddle is not saddle for orbit in way.descents]
    return _search(_problem(system, home, arrival(system, home, saddle), saddle), [saddle], near, swings)


def point_search(system: System, home: LimitSet, point: Array, stops: list[FixedPoint]) -> Search:
    """The search for paths from an attractor to a point (d,), directly and by way of each of `stops`."""
    return _search(_problem(system, home, AtPoint(point, well_units(system, home))), [point], stops)


@remembered
def _threshold_search(system: System, home: LimitSet, gap: Field) -> Search:
    spots = crossings(system, home, gap)
    return _search(_problem(system, home, OnSurface(gap, spots[0], well_units(system, home))), list(spots), [])


@remembered
def saddle_paths(system: System, home: LimitSet, saddle: LimitSet) -> list[Minimum]:
    """The best path from an attractor to a saddle point or cycle, followed by any rivals, such as its mirror image."""
    paths = saddle_search(system, home, saddle).minima()
    if system.dimension == 1:
        exact = rough_barrier(system, home, saddle)
        if not abs(paths[0].action - exact) < ACCEPTED * exact:
            raise Refused(
                f"the path to {describe(system, saddle)} costs {paths[0].action:.6g}, but quadrature gives {exact:.6g}"
            )
    return paths


def paths_along(system: System, home: LimitSet, saddle: LimitSet, route: Array) -> list[Minimum]:
    """The path to a saddle that lies nearest to a `route` (n, d), which another method has found."""
    problem = saddle_search(system, home, saddle).problem
    return Search(problem, [[partial(along, problem, route)]]).minima()


def continued_paths(system: System, home: LimitSet, saddle: LimitSet, earlier: Sequence[Minimum]) -> list[Minimum]:
    """What the `earlier` paths of a nearby model to this saddle become. Empty if they do not all remain minima."""
    room = SAME_SADDLE * spacing(system, saddle)

    def leads_here(path: Minimum) -> bool:
        alike = type(path.problem.saddle) is type(saddle) and type(path.problem.home) is type(home)
        end = path.points[-1]
        return alike and bool(system.box.length(motion(saddle, end)(np.zeros(1)) - end) < room)

    problem = _problem(system, home, arrival(system, home, saddle), saddle)
    try:
        paths = [polished(moved(problem, path.coarse), brisk=True) for path in earlier if leads_here(path)]
    except Refused:
        return []
    return sorted(paths, key=lambda path: path.action) if all(map(is_minimum, paths)) else []


def threshold_paths(
    system: System, home: LimitSet, gap: Field, wanted: Callable[[Path], bool] = lambda _: True
) -> list[Minimum]:
    """The best paths to the surface where `gap` vanishes, among those whose rough forms are `wanted`."""
    return _threshold_search(system, home, gap).minima(wanted)


def barrier_height(system: System, home: LimitSet) -> float:
    """The least action from an attractor to any of its exits; infinite if noise can reach none."""
    least = np.inf
    for way in find_exits(system, home):
        with suppress(Unreachable):
            least = min(least, saddle_paths(system, home, way.saddle)[0].action)
    return least


@remembered
def direct_paths(system: System, home: LimitSet, gap: Field) -> list[Minimum]:
    """The best paths that reach a threshold without the help of a saddle."""
    lowest = barrier_height(system, home)

    def wanted(path: Path) -> bool:
        effort = np.einsum("ti,tij,tj->t", path.momenta, system.diffusion(path.points), path.momenta)
        against_drift = effort[-1] > STILL_PUSHING * effort.max()
        return path.action < CLEARLY_BELOW * lowest or (against_drift and follow(system, path.points[-1]).end is home)

    return threshold_paths(system, home, gap, wanted)


class _Jump(NamedTuple):
    """A `position` where the drift jumps, and a `gap` that vanishes on it and is positive on the basin's side."""

    position: Array
    gap: Field


@remembered
def _jump_at(system: System, edge: Edge) -> _Jump | None:
    across = np.array([edge.points[-1], edge.descent.points[0]])
    for feature in features_on(system, system.drift_fields, across[None]):
        if feature.width <= JUMP and (middle := middle_of(system, feature)) is not None:
            return _Jump(feature.position, middle if middle(across[0]) > 0 else -middle)
    return None


@remembered
def _edge_bound(system: System, home: LimitSet, edge: Edge) -> float:
    """The least action to a jump. For any other edge, that to the nearest or the last of its points."""
    jump = _jump_at(system, edge)
    if system.dimension == 1:
        return line_action(system, home.position[0], (jump.position if jump else edge.points[0])[0])
    if jump:
        return rough_threshold_barrier(system, home, jump.gap)
    nearest = edge.points[distance_to(system, home, edge.points).argmin()]
    least = point_search(system, home, nearest, []).rough_action()
    with suppress(Refused):  # the far end may lie where no straight guess is finite
        least = min(least, point_search(system, home, edge.points[-1], []).rough_action())
    return least


def edge_paths(system: System, home: LimitSet, edge: Edge, below: float) -> list[Minimum]:
    """The best paths to a part of a rim that has no saddle, if it lies `below` some action.

    Only a jump of the drift has a cheapest point that can be found. Any other edge that is lower is refused.
    """
    bound = rough_barrier(system, home, edge)
    jump = _jump_at(system, edge)
    if not bound < (below / CLEARLY_BELOW if jump else below * CLEARLY_BELOW):
        return []
    if jump:
        paths = threshold_paths(system, home, jump.gap)
        end = paths[0].points[-1]
        inward = jump.gap.gradient(end) * system.width
        if follow(system, end - OVERSTEP * system.width * inward / np.linalg.norm(inward)).end is not home:
            return paths
    raise Refused(
        f"the lowest way out from {describe(system, home)} is through no saddle: the rim of its basin near "
        f"{system.describe(edge.points[-1])} holds no saddle point or cycle, and its barrier is "
        + ("on a jump of the drift that is only in part the rim" if jump else f"at most {bound:.3g}")
    )


def rough_barrier(system: System, home: LimitSet, saddle: LimitSet | Edge) -> float:
    """The least action from an attractor to a saddle, or to a part of its rim that has none.

    It is good to about 1%, and exact in one variable. Where no curve converges, and for an edge that is no jump of the
    drift, it is an upper bound. It is infinite if noise cannot get there.
    """
    if isinstance(saddle, Edge):
        return _edge_bound(system, home, saddle)
    if system.dimension == 1:
        return line_action(system, home.position[0], saddle.position[0])
    return saddle_search(system, home, saddle).rough_action()


def rough_threshold_barrier(system: System, home: LimitSet, gap: Field) -> float:
    """The least action from an attractor to where `gap` is not positive, in the manner of `rough_barrier`."""
    if system.dimension == 1:
        return min(line_action(system, home.position[0], spot[0]) for spot in crossings(system, home, gap))
    return _threshold_search(system, home, gap).rough_action()
