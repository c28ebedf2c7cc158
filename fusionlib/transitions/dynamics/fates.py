"""Where the drift leads: to a fixed point, to a cycle, or to neither."""

from dataclasses import dataclass

import numpy as np

from fusionlib.results import Frozen
from fusionlib.transitions.dynamics import flow
from fusionlib.transitions.dynamics.cycles import Cycle, close_orbit
from fusionlib.transitions.dynamics.equilibria import (
    FixedPoint,
    known_fixed_point,
    nearby_fixed_points,
    newton,
    positions,
    typical_rate,
)
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System, remembered

LimitSet = FixedPoint | Cycle
End = LimitSet | str  # where an orbit ends, or one of these phrases:
DIVERGES = "runs away without bound"
LEAVES = "leaves the region where the model is finite"
WANDERS = "wanders on a chaotic or quasi-periodic attractor"
CIRCLES = "circles for ever on an orbit that neither attracts nor repels"
LINKED = "passes round a loop of saddles"

CAPTURED = 1e-4  # of the room around an attractor: this near, an orbit has arrived
ON_SADDLE = 1e-8  # the same for a saddle, which an orbit may pass closely without ending there
ROUGHLY_CAPTURED = 3e-3  # the same for many orbits at once, whose ends alone are wanted
DOUBLINGS = 40  # of the time that an orbit is followed for
MAX_STEPS = 60_000  # of one orbit: some thousand turns
BATCH_STEPS = 3000  # of each of many orbits, at a time
PATIENCE = 400  # steps after which such an orbit should have arrived
APPROACHING = 0.2  # of the room around an attractor: an orbit this near is given longer
CLOSING = 0.7  # the most that remains of such an orbit's distance, from one half of its time to the next


@dataclass(frozen=True, eq=False)
class Orbit(Frozen):
    """A noise-free orbit's `points` (n, d) at `times` (n,), and its `end`."""

    times: Array
    points: Array
    end: End

    def fate(self, system: System) -> str:
        """What becomes of the orbit, in words."""
        return self.end if isinstance(self.end, str) else f"ends at {describe(system, self.end)}"


def describe(system: System, place: LimitSet) -> str:
    """A fixed point or a cycle in words, for messages."""
    if isinstance(place, Cycle):
        return f"the {place.kind} through {system.describe(place.position)}"
    return f"the {place.kind} fixed point {system.describe(place.position)}"


def is_attractor(end: End | None) -> bool:
    """Whether an orbit ends on a stable fixed point or a stable cycle."""
    return isinstance(end, LimitSet) and end.stable


def outline(place: LimitSet) -> Array:
    """The points (n, d) of a cycle, or the one of a fixed point."""
    return place.points if isinstance(place, Cycle) else place.position[None]


def distance_to(system: System, place: LimitSet, points: Array) -> Array:
    """The distance (...,) of points (..., d) from a fixed point or a cycle, in units of the range."""
    return place.distance(points) if isinstance(place, Cycle) else system.distance(points, place.position)


@remembered
def known_cycles(system: System) -> list[Cycle]:
    """The cycles, stable or not, that any solver has come upon."""
    return []


def known_places(system: System) -> list[LimitSet]:
    """The fixed points that are known, then the cycles."""
    return [*nearby_fixed_points(system), *known_cycles(system)]


def known_cycle(system: System, cycle: Cycle) -> Cycle:
    """The known cycle that is this one. If it is new, every solver knows it from now on."""
    for other in known_cycles(system):
        if abs(other.period / cycle.period - 1) < 1e-5 and other.distance(cycle.position) < CAPTURED * cycle.size:
            return other
    known_cycles(system).append(cycle)
    return cycle


def spacing(system: System, place: LimitSet) -> float:
    """The room around a fixed point or a cycle: the distance to the next one in units of the range, but at most 1."""
    return _spacing(system, place, len(nearby_fixed_points(system)) + len(known_cycles(system)))


@remembered
def _spacing(system: System, place: LimitSet, known: int) -> float:
    """`known` makes sure that this is worked out again when more becomes known."""
    gaps = distance_to(system, place, positions(system, nearby_fixed_points(system)))
    room = float(gaps[gaps > SAME_POINT].min(initial=place.size if isinstance(place, Cycle) else 1.0))
    for cycle in known_cycles(system):
        if (gap := float(cycle.distance(place.position))) > SAME_POINT:
            room = min(room, gap)
    return min(room, 1.0)


def _first_duration(system: System) -> float:
    """A time in which something happens, yet not too much."""
    rates = [np.abs(point.eigenvalues).max() for point in nearby_fixed_points(system)]
    return 4 / max(typical_rate(system), min(rates, default=0.0))


def _capture(system: System, points: Array, backward: bool) -> tuple[int, LimitSet] | None:
    """The first of an orbit's points that has arrived at a known fixed point or stable cycle, and which that is."""
    known = nearby_fixed_points(system)
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    offsets = np.abs(system.box.difference(positions(system, known), middle))
    passed = (offsets <= np.ptp(points, axis=0) / 2 + CAPTURED * system.width).all(axis=1)
    arrivals: list[tuple[int, LimitSet]] = []
    for point in (known[k] for k in np.flatnonzero(passed)):
        sink = point.index == backward * system.dimension and point.kind != "non-hyperbolic"
        radius = max((CAPTURED if sink else ON_SADDLE) * spacing(system, point), 10 * flow.PRECISE)
        if (near := system.distance(points, point.position) < radius).any():
            arrivals.append((int(near.argmax()), point))
    for cycle in known_cycles(system):
        # An orbit in an invariant plane can end on a saddle cycle, and one in reverse on an unstable one.
        radius = (CAPTURED if cycle.stable and not backward else 100 * ON_SADDLE) * cycle.size
        if cycle.distance(points[-1]) < radius:
            stride = 1 + len(points) // 200
            near = np.append(cycle.distance(points[::stride]) < radius, True)
            arrivals.append((min(stride * int(near.argmax()), len(points) - 1), cycle))
    return min(arrivals, key=lambda arrival: arrival[0], default=None)


@np.errstate(all="ignore")
def follow(system: System, start: Array, *, backward: bool = False) -> Orbit:
    """Follow the drift from `start` until it is clear where it leads. What it ends on becomes known."""
    times = np.zeros(1)
    points = start[None]
    duration = _first_duration(system)
    for _ in range(DOUBLINGS):
        check_patience()
        piece = flow.trace(system, points[-1], -duration if backward else duration)
        begun = len(times) - 1
        times = np.append(times, times[-1] + np.abs(piece.times[1:]))
        points = np.vstack([points, piece.points[1:]])
        arrival = _capture(system, piece.points, backward)
        if arrival is None and piece.outcome in (flow.RAN_AWAY, flow.UNDEFINED):
            return Orbit(times, points, DIVERGES if piece.outcome == flow.RAN_AWAY else LEAVES)
        if arrival is None and piece.outcome == flow.UNFINISHED and not system.box.holds(points[-1], flow.OUTSIDE):
            return Orbit(times, points, DIVERGES)  # it grows ever stiffer, and would never get far enough to be sure
        if arrival is None and not _closing_in(system, piece.points):
            found = _discover(system, times, points, backward)
            if isinstance(found, Cycle) and found.kind == "non-hyperbolic cycle":
                return Orbit(times, points, CIRCLES)
            arrival = _capture(system, piece.points, backward) if found else None
        if arrival:
            last = begun + arrival[0] + 1
            return Orbit(times[:last], points[:last], arrival[1])
        if len(times) > MAX_STEPS:
            break
        duration *= 2
    return Orbit(times, points, _late_fate(system, points))


def _closing_in(system: System, points: Array) -> bool:
    """Whether a piece of an orbit is plainly on its way to a known attractor."""
    sampled = points[:: 1 + len(points) // 64]
    halves = (np.array_split(distance_to(system, place, sampled), 2) for place in _known_attractors(system))
    return len(sampled) > 1 and any(later.max() < CLOSING * earlier.max() for earlier, later in halves)


def _discover(system: System, times: Array, points: Array, backward: bool) -> LimitSet | None:
    """A fixed point or a cycle that an orbit has come close to, which may have been unknown."""
    if system.box.length(system.zeros.step(points[-1:])[0] * system.width) < CAPTURED:
        zero = newton(system, points[-1:])[0]
        return known_fixed_point(system, zero) if np.isfinite(zero).all() else None
    if any(cycle.distance(points[-1]) < ROUGHLY_CAPTURED * cycle.size for cycle in known_cycles(system)):
        return None
    late = slice(len(points) // 2, None)
    cycle = close_orbit(system, *((-times[late][::-1], points[late][::-1]) if backward else (times, points)))
    if cycle is None or cycle.kind == "non-hyperbolic cycle":
        return cycle
    # A chaotic orbit passes countless unstable cycles, which are of no use to know.
    settled = cycle.distance(points[-1]) < 100 * ON_SADDLE * cycle.size
    return known_cycle(system, cycle) if cycle.stable or settled else None


def _late_fate(system: System, points: Array) -> End:
    """Judge an orbit that has arrived nowhere by its second half: it may be closing in slowly."""
    late = points[len(points) // 2 :]
    zero = newton(system, late[-1:])[0]
    candidates: list[LimitSet] = [known_fixed_point(system, zero)] if np.isfinite(zero).all() else []
    for place in (*candidates, *known_cycles(system)):
        gaps = distance_to(system, place, late[:: 1 + len(late) // 2000])
        earlier, later = (half.max() for half in np.array_split(gaps, 2))
        if (place.stable or "non-hyperbolic" in place.kind) and (later < 0.95 * earlier or later < SAME_POINT):
            return place
    receding = system.distance(late[:: 1 + len(late) // 8], points[0])
    return DIVERGES if (np.diff(receding) > 0).all() or not system.box.holds(late, flow.OUTSIDE).any() else WANDERS


def _known_attractors(system: System) -> list[LimitSet]:
    return list(filter(is_attractor, known_places(system)))


def _closeness(system: System, points: Array) -> tuple[Array, list[LimitSet]]:
    """For points (m, d): the nearest known attractor, and the distance to it as a share of the room around it."""
    places = _known_attractors(system)
    if not places:
        return np.full(len(points), np.inf), []
    shares = np.array([distance_to(system, place, points) / spacing(system, place) for place in places])
    return shares.min(axis=0), [places[k] for k in shares.argmin(axis=0)]


@np.errstate(all="ignore")
def fates(system: System, starts: Array, max_steps: int = MAX_STEPS // 2) -> list[End | None]:
    """Where the drift leads from each of many points (m, d); None where `max_steps` are too few to tell."""
    ends: list[End | None] = [None] * len(starts)
    points = np.array(starts)
    waiting = np.arange(len(starts))
    duration = 2 * _first_duration(system)
    steps = 0
    patience = PATIENCE
    for _ in range(DOUBLINGS):
        check_patience()
        moved = flow.advance(system, points[waiting], duration, max_steps=BATCH_STEPS)
        points[waiting] = moved.points
        steps += moved.steps.max()
        shares, nearest = _closeness(system, moved.points)
        # An orbit that runs away may grow ever stiffer, and then never gets far enough to be sure.
        stuck_outside = (moved.outcomes == flow.UNFINISHED) & ~system.box.holds(moved.points, margin=flow.OUTSIDE)
        for k, orbit in enumerate(waiting):
            if moved.outcomes[k] == flow.RAN_AWAY or stuck_outside[k]:
                ends[orbit] = DIVERGES
            elif moved.outcomes[k] == flow.UNDEFINED:
                ends[orbit] = LEAVES
            elif shares[k] < ROUGHLY_CAPTURED:
                ends[orbit] = nearest[k]
        undecided = np.array([ends[orbit] is None for orbit in waiting])
        # Orbits that stay far from all that is known may be heading for something new. One of them will show what.
        if undecided.any() and steps > patience * (1 if shares[undecided].max() > APPROACHING else 10):
            straggler = np.flatnonzero(undecided)[shares[undecided].argmax()]
            known = _known_attractors(system)
            end = follow(system, moved.points[straggler]).end
            ends[waiting[straggler]] = end
            undecided[straggler] = False
            if end in (WANDERS, CIRCLES):
                break
            if end in known or not is_attractor(end):
                patience = 4 * steps
        waiting = waiting[undecided]
        if not len(waiting) or steps > max_steps:
            break
        duration *= 2 if moved.steps.max() < BATCH_STEPS / 4 else 1
    return ends
