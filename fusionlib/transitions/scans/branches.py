"""Fixed points, cycles and barriers along one parameter, joined into branches."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import chain, count, pairwise

import numpy as np

from fusionlib.parallel import run_tasks
from fusionlib.progress import working
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.dynamics.fates import known_cycle, outline
from fusionlib.transitions.scans.continuation import Bifurcation, continue_point, distinct
from fusionlib.transitions.scans.cycle_branches import cycle_branches, same_cycle
from fusionlib.transitions.scans.result import BranchPoint, Scan
from fusionlib.transitions.scans.slices import Found, Slice, climb, examine
from fusionlib.transitions.scans.values import checked_values, models_along
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System

WORTH_WORKERS = 200  # values without barriers; for fewer, starting the workers costs more than it saves
CHUNK = 25  # neighbouring values in one task, at most; paths are searched afresh at its ends, and continued between
SAME_BRANCH = 10 * SAME_POINT  # between a point that was searched for and one that was continued, each with its error


def _row(value: float, branch: int, found: Found) -> BranchPoint:
    place = found.place
    return BranchPoint(
        value=value,
        branch=branch,
        position=place.position,
        kind=place.kind,
        barrier=found.barrier,
        error=found.error,
        note=found.note,
        period=place.period if isinstance(place, Cycle) else math.nan,
        multipliers=place.multipliers if isinstance(place, Cycle) else None,
        lower=outline(place).min(axis=0),
        upper=outline(place).max(axis=0),
    )


def _join(
    system: System, parameter: str, points: dict[float, list[FixedPoint]]
) -> tuple[dict[FixedPoint, int], list[Bifurcation]]:
    """The number of each point's branch, and the bifurcations that were met. The values must be in order."""
    numbers = count()
    branches = {point: next(numbers) for point in points[min(points)]}
    bifurcations = []
    at = models_along(system, parameter)
    for start, stop in pairwise(points):
        for point in points[start]:
            onward = continue_point(at, point, start, stop)
            bifurcations += onward.bifurcations
            for other in points[stop]:
                if onward.point and system.distance(other.position, onward.point.position) < SAME_BRANCH:
                    branches.setdefault(other, branches[point])
        for point in points[stop]:
            if point not in branches:  # a new branch, which is followed back to where it begins
                branches[point] = next(numbers)
                bifurcations += continue_point(at, point, stop, start).bifurcations
    return branches, bifurcations


def _with_barrier(system: System, here: Slice, cycle: Cycle) -> Found:
    """A cycle of a branch, with its barrier if it is stable. The search at its value has most likely found it too."""
    for found in here.found:
        if isinstance(found.place, Cycle) and same_cycle(found.place, cycle):
            return found
    found = Found(known_cycle(system, cycle))
    if cycle.stable:
        climb(system, found)
    return found


@working("scan")
def scan(system: System, parameter: str, values: Iterable[float], *, barriers: bool = True, jobs: int = -1) -> Scan:
    """Fixed points, cycles and barriers at each value of a parameter, joined into branches, and their bifurcations.

    It lists the fixed points in the range, and any attractors beside it. Cycles, stable or not, are followed from
    their Hopf points and from wherever they are found.

    Args:
        system: The model.
        parameter: The name of the parameter that varies.
        values: Its values, in any order.
        barriers: Whether to find each attractor's lowest barrier, which takes most of the time.
        jobs: The number of workers, all cores by default. It does not change the result.

    Returns:
        A `Scan`, with the tables `points`, `cycles` and `bifurcations`.

    >>> from fusionlib.transitions import System, Variable
    >>> well = System({"x": Variable(drift="x - x**3 + h", noise=1, range=(-2, 2))}, parameters={"h": 0})
    >>> print(scan(well, "h", [0, 0.5], barriers=False).heading)
    Fixed points of model against h. Bifurcations: fold at 0.3849
    """
    values = sorted(set(checked_values(values, parameter)))
    system.with_parameters(**{parameter: values[0]})  # an unknown name is an error before any worker starts
    if not barriers and len(values) <= WORTH_WORKERS:
        jobs = 1
    chunks = [chunk.tolist() for chunk in np.array_split(values, math.ceil(len(values) / CHUNK))]
    task = partial(examine, system, parameter, barriers, (values[0], values[-1]))
    slices = dict(zip(values, chain(*run_tasks(task, chunks, jobs=jobs, progress=parameter)), strict=True))

    spacing = np.diff(values).min(initial=math.inf)
    numbers, bifurcations = _join(system, parameter, {value: here.places(FixedPoint) for value, here in slices.items()})
    bifurcations = distinct(system, bifurcations, spacing)
    rows = [
        _row(value, numbers[found.place], found)
        for value, here in slices.items()
        for found in here.found
        if isinstance(found.place, FixedPoint)
    ]

    hopf_points = [event for event in bifurcations if event.type == "Hopf"]
    cycles = {value: here.places(Cycle) for value, here in slices.items()}
    branches = cycle_branches(system, parameter, cycles, hopf_points)
    at = models_along(system, parameter)
    for number, branch in enumerate(branches, start=len(set(numbers.values()))):
        bifurcations += branch.bifurcations
        for value, cycle in branch.cycles:
            found = _with_barrier(at(value), slices[value], cycle) if barriers else Found(cycle)
            rows.append(_row(value, number, found))
    return Scan(
        system,
        parameter,
        chaotic=tuple(value for value, here in slices.items() if here.wanders),
        _points=tuple(sorted(rows, key=lambda row: row.value)),
        _bifurcations=tuple(sorted(bifurcations, key=lambda event: event.value)),
        _outlines=tuple(tuple(branch.outlines) for branch in branches),
    )
