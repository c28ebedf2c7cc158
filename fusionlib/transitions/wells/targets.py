"""What a passage ends on: a condition, or a small neighbourhood of another attractor."""

import itertools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusionlib.checks import naming
from fusionlib.errors import Refused
from fusionlib.results import frozen
from fusionlib.transitions.dynamics.basins import attractor
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import nearby_fixed_points, positions
from fusionlib.transitions.dynamics.fates import LimitSet, describe, fates, outline
from fusionlib.transitions.systems.box import repeats
from fusionlib.transitions.systems.expressions.fields import Field, minimum
from fusionlib.transitions.systems.expressions.syntax import is_condition
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import first_entries, points_at
from fusionlib.transitions.systems.system import System, remembered
from fusionlib.transitions.wells.arrival import arrival_gap
from fusionlib.transitions.wells.shapes import frames
from fusionlib.transitions.wells.whitening import offsets_from

IMAGES = (-1, 0, 1)  # turns on which a window of an angle is looked for
RAYS = 2000  # towards random points of the range, in search of a target's edge; a quarter as many go anywhere
EDGE_PROBES = 96  # of those points, whose basins are looked up
MAX_FACES = 8
SAME_FACE = 0.5  # cosine between whitened normals


@dataclass(frozen=True, eq=False)
class Target:
    """The region where `gap` is not positive. It may stand for some `attractors`.

    Like an attractor, it is told from others by identity, so that what is remembered about it refers to it alone.
    """

    gap: Field
    description: str
    attractors: tuple[LimitSet, ...] = ()

    def is_met_on(self, points: Array) -> bool:
        """Whether the polyline through points (n, d) enters the target, however briefly."""
        if self.attractors or len(points) == 1:  # the surroundings of an attractor are never thin
            return bool((self.gap(points) <= 0).any())
        return bool(np.isfinite(first_entries(self.gap, points[None])[0]))


@remembered
def known_target(system: System, gap: Field, description: str, attractors: tuple[LimitSet, ...] = ()) -> Target:
    """The same `Target` for the same question, so that a second method or call can build on the work of the first."""
    return Target(gap, description, attractors)


def _as_list(until: Any) -> Sequence[Any]:
    """One point, or several, as a list of points."""
    is_sequence = isinstance(until, list | tuple | np.ndarray)
    return until if is_sequence and len(until) and not isinstance(until[0], numbers.Real | str) else [until]


def _on_circle(system: System, gap: Field) -> Field | None:
    """A condition as a place on the circle of each angle; None if it counts turns.

    A window, such as 2 < φ < 4, holds on every turn. A one-sided condition, such as φ > 7, counts them.
    """
    box = system.box
    if not gap.steady:
        return None
    angles = [axis for axis in np.flatnonzero(box.periodic).tolist() if not repeats(gap, box, axis)]
    points = box.sample(2048)
    for axis in angles:
        turn = box.width * np.eye(system.dimension)[axis]
        near, far_below, far_above = (gap(points + count * turn) <= 0 for count in (0, -100, 100))
        # Where the condition holds on all turns, it is another variable that makes it hold.
        if ((far_below | far_above) & ~(far_below & near & far_above)).any():
            return None
    if not angles:
        return gap
    offsets = offsets_from(system, box.centre)
    images = []
    for counts in itertools.product(IMAGES, repeat=len(angles)):
        variables = list(system.coordinates)
        for axis, count in zip(angles, counts, strict=True):
            variables[axis] = offsets[axis] + (box.centre[axis] + count * box.width[axis])
        images.append(gap.at(variables))
    return minimum(images)


def for_passage(system: System, start: Any, until: Any) -> System:
    """The system in which to pose a passage: this one or, if `until` counts an angle's turns, its unwrapped form.

    A point counts turns if it leads to the attractor that `start` leads to, a turn away: a phase slip.
    """
    if not system.periods.any():
        return system
    if is_condition(until):
        with naming("until"):
            return system if system.steady and _on_circle(system, system.condition(until)) else system.unwrapped
    home = attractor(system, start)
    slips = any(attractor(system, system.point(point, "until")) is home for point in _as_list(until))
    return system.unwrapped if slips else system


def region(system: System, until: Any, eps: float, others: Sequence[LimitSet] = ()) -> Target:
    """The region that a condition, a point or a list of points names. It keeps clear of `others`."""
    if is_condition(until):
        gap = system.condition(until)
        if gap.constant is not None and gap.constant > 0:
            raise ValueError(f"the condition {until} never holds: it does not depend on the variables")
        return known_target(system, (_on_circle(system, gap) if system.periods.any() else None) or gap, until)
    places = tuple(dict.fromkeys(attractor(system, system.point(point, "until")) for point in _as_list(until)))
    gaps = (arrival_gap(system, place, others, eps) for place in places)
    names = (describe(system, p) if isinstance(p, Cycle) else system.describe(p.position) for p in places)
    return known_target(system, minimum(gaps), f"arrival near {' or '.join(names)}", places)


def target(system: System, home: LimitSet, until: Any, eps: float) -> Target:
    """The target that `until` names, for passages from `home`, in the system that `for_passage` gives."""
    with naming("until"):
        goal = region(system, until, eps, [home])
    if home in goal.attractors:
        raise ValueError(f"start and until both stand for {describe(system, home)}")
    if goal.is_met_on(outline(home)) or np.isnan(goal.gap(home.position)):
        raise ValueError(f"{goal.description} already holds, or is undefined, on {describe(system, home)}")
    return goal


def lies_in(system: System, place: LimitSet, until: Any) -> bool:
    """Whether an attractor meets a condition already, or is one that some points stand for."""
    system = for_passage(system, place.position, until)
    with naming("until"):
        if is_condition(until):
            return region(system, until, eps=0).is_met_on(outline(place))
        return attractor(system, place) in [attractor(system, point) for point in _as_list(until)]


def landmarks(system: System, home: LimitSet, goal: Target) -> Array:
    """A few points (m, d) that show where a target is."""
    if not goal.attractors:
        return crossings(system, home, goal.gap)
    return np.array([centre for place in goal.attractors for centre, _ in frames(system, place)])


@remembered
@np.errstate(all="ignore")
def _edge(system: System, home: LimitSet, gap: Field) -> tuple[Array, Array]:
    """Points (m, d) of a target's edge, the nearest to an attractor (whitened) first, and the unit normals there."""
    local = frames(system, home)
    found = [_edge_points(system, gap, *frame, RAYS // len(local)) for frame in local]
    points, distances, normals = (np.concatenate(part) for part in zip(*found, strict=True))
    if not len(points):
        raise Refused("the condition holds nowhere in or near the model's range")
    order = np.argsort(distances)
    return frozen(points[order]), frozen(normals[order])


@remembered
def crossings(system: System, home: LimitSet, gap: Field) -> Array:
    """Points (m, d) of a target's edge, one for each of its faces, the nearest to the attractor (whitened) first."""
    points, normals = _edge(system, home, gap)
    chosen: list[int] = []
    for ray, normal in enumerate(normals):
        if len(chosen) < MAX_FACES and all(normal @ normals[other] < SAME_FACE for other in chosen):
            chosen.append(ray)
    return frozen(points[chosen])


@remembered
def touches_basin(system: System, home: LimitSet, goal: Target) -> bool:
    """Whether part of a target lies in an attractor's basin, so that orbits can meet it without passing the rim."""
    if goal.attractors:
        return False
    points = _edge(system, home, goal.gap)[0]
    tried = np.unique(np.geomspace(1, len(points), EDGE_PROBES).astype(int) - 1)
    ends = fates(system, np.vstack([points[tried], crossings(system, home, goal.gap)]))
    return any(end is home or end is None for end in ends)


def _edge_points(system: System, gap: Field, origin: Array, whiten: Array, rays: int) -> tuple[Array, Array, Array]:
    """Where rays from `origin` first meet a target: the points, their whitened distances, and unit normals there."""
    d = system.dimension
    downhill = -np.linalg.solve(whiten.T, gap.gradient(origin))
    aims = np.vstack([system.sample(rays), positions(system, nearby_fixed_points(system))]) - origin
    anywhere = np.random.default_rng(0).normal(size=(rays // 4, d))
    offsets = np.linalg.solve(whiten, np.vstack([downhill, aims @ whiten.T, anywhere]).T).T
    offsets = offsets[system.box.length(offsets) > 0][: rays * 2 if d > 1 else 64]
    declared = max(1.0, ((system.upper - system.lower) / system.width).max())
    lengths = np.append(0, np.geomspace(1e-3, 3 * np.sqrt(d) * declared, 40))
    lines = origin + lengths[:, None] * (offsets / system.box.length(offsets)[:, None])[:, None]
    entries = first_entries(gap, lines)
    hits = np.flatnonzero(np.isfinite(entries))
    points = points_at(lines, hits, entries[hits])
    normals = np.linalg.solve(whiten.T, gap.gradient(points).T).T
    distances = np.linalg.norm((points - origin) @ whiten.T, axis=1)
    return points, distances, normals / np.linalg.norm(normals, axis=1, keepdims=True)
