"""The survey of a model: its attractors, the barriers between them, and the mean times."""

from dataclasses import replace
from typing import Any

from fusionlib.checks import positive_number
from fusionlib.errors import Refused
from fusionlib.progress import working
from fusionlib.transitions.barriers import climbs
from fusionlib.transitions.dynamics.basins import attractor, attractors
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import fixed_points
from fusionlib.transitions.dynamics.exits import exits
from fusionlib.transitions.dynamics.fates import LimitSet, describe, distance_to, outline
from fusionlib.transitions.landscapes.quasipotentials import quasipotential
from fusionlib.transitions.survey.ends import transition_end
from fusionlib.transitions.survey.result import Barrier, Escape, Survey
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.passage import mean_passage_time
from fusionlib.transitions.wells.targets import lies_in

MAX_ATTRACTORS = 20
MIRROR = 1e-6  # relative difference of action within which two paths are mirror images


def _homes(system: System, start: Any) -> list[LimitSet]:
    """The attractor of `start`, or else all those in the range."""
    if start is not None:
        return [attractor(system, start)]
    found = attractors(system)
    homes = [place for place in found if system.box.holds(outline(place), SAME_POINT).any()] or list(found)
    if not homes:
        kinds = ", ".join(f"{point.kind} at {system.describe(point.position)}" for point in fixed_points(system)[:5])
        raise Refused(f"the model has no stable fixed point or cycle to escape from; it has {kinds or 'none'}")
    if len(homes) > MAX_ATTRACTORS:
        raise Refused(f"the range holds {len(homes)} attractors and the limit is {MAX_ATTRACTORS}; name a start")
    return homes


def _barriers(system: System, home: LimitSet, notes: list[str]) -> list[Barrier]:
    exits(system, home)  # refuses if there is none
    found = [
        Barrier(home, way, tuple(path for path in paths if path.action < (1 + MIRROR) * paths[0].action))
        for way, paths in climbs(system, home)
    ]
    if system.dimension <= 2:
        try:
            grid = quasipotential(system, home, method="grid")
            found[0] = replace(found[0], grid=float(grid.barrier), grid_error=float(grid.error))
        except Refused as refusal:
            notes.append(f"No grid check from {describe(system, home)}: {refusal}.")
    return found


def _places(system: System, named: list[Any]) -> tuple[LimitSet, ...]:
    """The fixed points in the range, then any other points that are `named`, then the cycles that are."""
    places: list[LimitSet] = list(fixed_points(system))
    for place in named:
        if isinstance(place, LimitSet) and all(distance_to(system, p, place.position) > SAME_POINT for p in places):
            places.append(place)
    return tuple(sorted(places, key=lambda place: isinstance(place, Cycle)))


def _survey(system: System, homes: list[LimitSet]) -> Survey:
    barriers = []
    notes: list[str] = []
    for home in homes:
        try:
            barriers += _barriers(system, home, notes)
        except Refused as refusal:
            notes.append(f"No barrier from {describe(system, home)}: {refusal}.")
    named = [place for barrier in barriers for place in (barrier.way.saddle, *barrier.way.destinations)]
    return Survey(system, _places(system, [*homes, *named]), tuple(barriers), notes=tuple(notes))


def survey_barriers(system: System, start: Any = None) -> Survey:
    """Fixed points and cycles, which saddles join which attractors, and the barriers and paths between them.

    In 1 or 2 variables the grid quasipotential is set beside the lowest barrier of each attractor. A barrier that
    cannot be had leaves a note.

    Args:
        system: A steady model.
        start: A point in the basin of the one attractor to look at. By default, all those in the range.

    >>> from fusionlib.transitions import load_system
    >>> survey_barriers(load_system("double_well")).to_frame()["barrier"].round(6).tolist()
    [0.5, 0.5]
    """
    return _survey(system, _homes(system, start))


def _escape(survey: Survey, home: LimitSet, until: Any, **options: Any) -> Escape:
    """The mean time from one attractor, with the attractors that it ends at named by their numbers."""
    system = survey.system
    until = transition_end(system, home) if until is None else until
    time = mean_passage_time(system, home, until, eps=survey.eps, **options)
    if isinstance(until, list) and all(place in survey.places for place in until if isinstance(place, LimitSet)):
        numbers = [str(survey.number(place)) for place in until if isinstance(place, LimitSet)]
        label = f"arrival near {' or '.join(numbers)}" if len(numbers) == len(until) else time.until
        time = replace(time, until=label, checks=tuple(replace(check, until=label) for check in time.checks))
    return Escape(home, time)


@working("analysing")
def analyse(
    system: System, *, eps: float = 1.0, start: Any = None, until: Any = None, seed: int = 0, jobs: int = -1
) -> Survey:
    """`survey_barriers`, and the mean time from each attractor, by `mean_passage_time` with its checks.

    Args:
        system: A steady model.
        eps: The noise strength.
        start: A point in the basin of the one attractor to start from. By default, each in the range.
        until: The target, as in `mean_passage_time`. By default, a whole transition. Attractors that lie in it are
            passed over, unless `start` names one.
        seed: For simulation.
        jobs: The number of workers for simulation; −1 takes all cores.

    >>> from fusionlib.transitions import load_system
    >>> analyse(load_system("double_well"), eps=0.25, until="x > 0").to_frame()["value"].round(2).tolist()
    [18.43]
    """
    eps = positive_number(eps, "eps")
    homes = _homes(system, start)
    starts = homes if start is not None or until is None else [h for h in homes if not lies_in(system, h, until)]
    if not starts:
        raise ValueError("every attractor already lies in the target")
    survey = replace(_survey(system, homes), eps=eps)
    escapes = []
    refusals = []
    notes = list(survey.notes)
    for home in starts:
        try:
            escapes.append(_escape(survey, home, until, seed=seed, jobs=jobs))
        except Refused as refusal:
            refusals.append(refusal)
            notes.append(f"No mean time from {survey.number(home)}: {refusal}.")
        else:
            notes += [f"From {survey.number(home)}, by {note}." for note in escapes[-1].time.notes]
    if not escapes and not survey.barriers:
        raise refusals[0]
    return replace(survey, times=tuple(escapes), notes=tuple(notes))
