"""What a model has at each of some neighbouring values of a parameter: fixed points, cycles and barriers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from fusionlib.checks import naming
from fusionlib.errors import Refused
from fusionlib.transitions.barriers import lowest_paths
from fusionlib.transitions.dynamics import flow
from fusionlib.transitions.dynamics.basins import census
from fusionlib.transitions.dynamics.cycles import Cycle, normal_bases
from fusionlib.transitions.dynamics.equilibria import (
    FixedPoint,
    fixed_points,
    nearby_fixed_points,
    searched_fixed_points,
)
from fusionlib.transitions.dynamics.exits import known_exits
from fusionlib.transitions.dynamics.fates import BATCH_STEPS, LimitSet, distance_to, follow, known_cycles, spacing
from fusionlib.transitions.dynamics.rims import probe_rim
from fusionlib.transitions.paths.minima import Minimum
from fusionlib.transitions.paths.routes import continued_paths
from fusionlib.transitions.scans.continuation import LONGEST_MOVE
from fusionlib.transitions.systems.system import System

BESIDE = 0.03  # of the room around an attractor, where an orbit starts in reverse
LEAVING = 50  # e-foldings, after which that orbit has long left the attractor
CLEARLY_LOWER = 3  # summed errors, by which a fresh search must beat a continued path to be another route


@dataclass
class Found:
    """A fixed point or a cycle at one value. An attractor gets its `barrier`, or a `note` that says why it has none."""

    place: LimitSet
    barrier: float = np.nan
    error: float = np.nan
    note: str = ""

    def lowered(self, paths: Sequence[Minimum]) -> Sequence[Minimum]:
        """Take the barrier of the first of some paths, unless a lower one is known. Returns the paths."""
        if not paths[0].action >= self.barrier:
            self.barrier = paths[0].action
            self.error = paths[0].error
            self.note = ""
        return paths


@dataclass
class Slice:
    """The fixed points and cycles at one value, and whether an orbit `wanders` on some other attractor."""

    found: list[Found]
    wanders: bool

    def places[Place: (FixedPoint, Cycle)](self, kind: type[Place]) -> list[Place]:
        """The fixed points alone, or the cycles."""
        return [found.place for found in self.found if isinstance(found.place, kind)]


@dataclass
class _Run:
    """One attractor over successive values, with the model at each."""

    steps: list[tuple[System, Found]] = field(default_factory=list)


def climb(system: System, found: Found, earlier: Sequence[Minimum] = ()) -> Sequence[Minimum]:
    """Lower an attractor's barrier to that of its best paths, continued from `earlier` ones if any. Returns them."""
    try:
        paths = lowest_paths(system, found.place, earlier)
    except Refused as refusal:
        found.note = str(refusal) if np.isnan(found.barrier) else ""
        return ()
    return found.lowered(paths)


def _plain_rim(system: System, home: LimitSet) -> bool:
    """Whether probing the rim of a basin has shown nothing that the search for fixed points does not."""
    nothing_new = len(nearby_fixed_points(system)) == len(searched_fixed_points(system)) and not known_cycles(system)
    return nothing_new and not probe_rim(system, home)


def _continued(system: System, home: LimitSet, earlier: Sequence[Minimum]) -> list[Minimum]:
    """The best paths through the saddles that are known, lowest first. Empty unless each has an `earlier` one."""
    onward = [continued_paths(system, home, way.saddle, earlier) for way in known_exits(system, home)]
    return sorted(chain(*onward), key=lambda path: path.action) if all(onward) else []


def _climb_along(run: _Run) -> None:
    """Start each path from the last. That cannot see a distant route become cheaper, so search afresh at both ends.

    The rim is probed at every value, unless it is plain at both ends and the fixed points are alike all the way.
    """
    first = climb(*run.steps[0])
    if len(run.steps) == 1:
        return
    last = climb(*run.steps[-1])
    indices = {tuple(sorted(point.index for point in searched_fixed_points(system))) for system, _ in run.steps}
    plain = len(indices) == 1 and all(
        _plain_rim(system, found.place) for system, found in (run.steps[0], run.steps[-1])
    )

    def step(system: System, found: Found, earlier: Sequence[Minimum]) -> Sequence[Minimum]:
        onward = _continued(system, found.place, earlier) if plain and earlier and not known_cycles(system) else []
        return found.lowered(onward) if onward else climb(system, found, earlier)

    paths = first
    for system, found in run.steps[1:-1]:
        paths = step(system, found, paths)
    paths = last
    for system, found in run.steps[-2:0:-1]:
        continued = found.barrier
        error = found.error
        paths = step(system, found, paths)
        if found.barrier > continued - CLEARLY_LOWER * (error + found.error):
            break


def _runs(systems: list[System], slices: list[Slice]) -> list[_Run]:
    """Join each attractor to the nearest of its kind at the value before. A wrong join only costs time."""
    runs: list[_Run] = []
    before: list[_Run] = []
    for system, here in zip(systems, slices, strict=True):
        current = []
        for found in (found for found in here.found if found.place.stable):
            alike = [run for run in before if type(run.steps[-1][1].place) is type(found.place)]
            gaps = [distance_to(system, found.place, run.steps[-1][1].place.position) for run in alike]
            if min(gaps, default=np.inf) < LONGEST_MOVE:
                run = alike[int(np.argmin(gaps))]
                before = [other for other in before if other is not run]
            else:
                run = _Run()
                runs.append(run)
            run.steps.append((system, found))
            current.append(run)
        before = current
    return runs


def _follow_back(system: System, attractor: LimitSet) -> None:
    """In a plane an unstable cycle attracts in reverse, so orbits from beside the attractors make it known."""
    step = BESIDE * spacing(system, attractor) * system.width
    if isinstance(attractor, Cycle):
        step = step * normal_bases(system, attractor.position)[:, 0]
    starts = attractor.position + np.array([step, -step])
    ends = flow.advance(system, starts, -LEAVING / attractor.slowest_rate, max_steps=BATCH_STEPS).points
    for end in ends[system.box.holds(ends, margin=1)]:
        follow(system, end, backward=True)


def all_cycles(system: System) -> list[Cycle]:
    """The stable cycles, and the others that lie on the rim of some basin."""
    attractors, wanders = census(system)
    for attractor in () if wanders else attractors:
        if system.dimension == 2:
            _follow_back(system, attractor)
        elif len(attractors) > 1:  # the rim of a lone basin is slow to probe: all that lies beyond it runs away
            probe_rim(system, attractor)
    return list(known_cycles(system))


def _slice(system: System, at_end: bool) -> Slice:
    attractors, wanders = census(system)
    # An unstable cycle may have its Hopf point and its fold outside the scan. Then it is there at the scan's ends.
    cycles = all_cycles(system) if at_end else []
    places = dict.fromkeys([*fixed_points(system), *attractors, *cycles])
    return Slice(list(map(Found, places)), wanders)


def examine(system: System, parameter: str, barriers: bool, ends: Sequence[float], values: list[float]) -> list[Slice]:
    """A slice for each of some `values`, in order. `ends` are the first and the last value of the whole scan."""
    systems = []
    slices = []
    for value in values:
        with naming(f"at {parameter} = {value:g}"):
            systems.append(system.with_parameters(**{parameter: value}))
            slices.append(_slice(systems[-1], value in ends))
    for run in _runs(systems, slices) if barriers else ():
        _climb_along(run)
    return slices
