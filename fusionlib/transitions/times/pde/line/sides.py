"""What lies to one side of a point: a target, an edge of the model, or a tail without end.

The walk goes outwards in stretches that double in length, or that halve the distance to an edge. What remains beyond
the last is summed as a power of the distance, or as a geometric series if the model repeats. Whether those sums
converge is Feller's test.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from fusionlib.errors import Refused
from fusionlib.transitions.systems.bisection import bisect
from fusionlib.transitions.systems.expressions.fields import Field
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import first_entries, points_at
from fusionlib.transitions.times.pde.line.cells import FAR, LAST_BIT, MAX_CELLS, Line, subdivided

DOUBLINGS = 40  # the walk ends 1e12 ranges away
APPROACHES = 27  # or 1e-8 of the way from an edge, where the distance still has half its digits
DECIDED = 1e9  # a change of Φ after which nothing further out can matter
FADED = 50  # a change of Φ that is enough if the model is too intricate to follow further
LEVEL = 1e-5  # an exponent nearer to zero than this is zero
REPEATS = 1e-8  # relative change of the model over whole periods
MAX_WELLS = 16  # in one period
PERIOD_PARTS = 64  # of each cell of the period that is summed, which leaves an error below `PERIOD_ERROR`
PERIOD_ERROR = 2e-6


class Ending(Enum):
    """What becomes of orbits on one side."""

    ARRIVE = auto()
    RETURN = auto()  # in a finite mean time
    LINGER = auto()  # they return, but the mean time of that is infinite
    LOST = auto()  # some never return
    UNKNOWN = auto()  # some come to a place past which they cannot be followed


class Integrals(NamedTuple):
    """The logarithms of ∫ s, of ∫ m, and of ∫ s ∫ m with the inner integral taken from the start."""

    scale: float = -math.inf
    mass: float = -math.inf
    nested: float = -math.inf


NOTHING = Integrals()


@dataclass(frozen=True)
class Side:
    """The `nodes` from a start outwards, and the `ending` there, with its `cause` in words.

    `rest` holds the integrals beyond the last node, and `other_rest` a second estimate, which shows their error.
    """

    line: Line
    nodes: Array
    ending: Ending
    cause: str = ""
    rest: Integrals = NOTHING
    other_rest: Integrals = NOTHING

    def integrals(self, parts: int = 1) -> Integrals:
        """The integrals over the whole side, with each cell cut into `parts`."""
        cells = self.line.cells(subdivided(self.nodes, parts))
        mass = float(logsumexp(cells.masses))
        nested = cells.nested()
        if self.ending is Ending.ARRIVE:
            nested = float(logsumexp([nested, mass + self.rest.scale, self.rest.nested]))
        scale = np.logaddexp(logsumexp(cells.scales), self.rest.scale)
        return Integrals(scale, np.logaddexp(mass, self.rest.mass), nested)

    def with_other_rest(self) -> Side:
        """The side with the second estimate of what lies beyond its nodes."""
        return replace(self, rest=self.other_rest)

    def up_to_crest(self) -> Side:
        """The side with a wall where orbits are rarest, for when almost none are lost beyond it."""
        crest = max(1, int(self.line.cells(self.nodes).heights.argmin()))
        return Side(self.line, self.nodes[: crest + 1], Ending.RETURN)


def first_arrival(line: Line, gap: Field, start: float, direction: int) -> float | None:
    """The nearest place in a direction, ±1, where gap ≤ 0, however briefly."""
    lengths = np.append(np.linspace(0, 4, 1024, endpoint=False), np.geomspace(4, 2.0**DOUBLINGS, 1024))
    polyline = (start + direction * line.system.width[0] * lengths)[None, :, None]
    entries = first_entries(gap, polyline)
    return float(points_at(polyline, np.zeros(1, int), entries)[0, 0]) if np.isfinite(entries[0]) else None


def _period(line: Line, nodes: Array) -> float | None:
    """The shift, in the direction of the nodes, after which the model repeats for ever, if they show one."""
    positive = line.drift(nodes) > 0
    before = np.flatnonzero(positive[1:] & ~positive[:-1])[: MAX_WELLS + 1]
    if len(before) < 2:
        return None
    zeros = bisect(lambda x: line.drift(x) > 0, nodes[before], nodes[before + 1], LAST_BIT)
    tried = nodes[:: 1 + len(nodes) // 64]
    for shift in zeros[1:] - zeros[0]:
        later = tried + shift * np.array([[1], [7], [1000]])
        functions = (line.drift, line.diffusion)
        if all(np.abs(f(later) - f(tried)).max() <= REPEATS * np.abs(f(tried)).max() for f in functions):
            return float(shift)
    return None


def _power_rest(distances: Array, heights: Array, diffusion: Array) -> tuple[Integrals, float]:
    """The integrals beyond the second of two places, as powers of their `distances`, and the exponent of ∫ s."""
    scales = np.log(distances) - heights
    masses = np.log(distances) + heights - np.log(diffusion)
    span = abs(math.log(distances[1] / distances[0]))
    scale_decay = float(scales[0] - scales[1]) / span
    mass_decay = float(masses[0] - masses[1]) / span
    # The time to cross what is left is d²/D by diffusion, and less by the factor `scale_decay` if the drift helps.
    crossings = 2 * np.log(distances) - np.log(diffusion)
    time_decay = float(crossings[0] - crossings[1]) / span

    def summed(last: float, decay: float) -> float:
        return last - math.log(decay) if decay > LEVEL else math.inf

    scale = summed(scales[1], scale_decay)
    nested = summed(summed(crossings[1], scale_decay), time_decay)
    return Integrals(scale, summed(masses[1], mass_decay), nested), scale_decay


class _Walk:
    """Builds a `Side`, one stretch at a time."""

    def __init__(self, line: Line, start: float, direction: int, arrival: float | None) -> None:
        self.line = line
        self.direction = direction
        self.arrival = arrival
        self.stretches = [np.array([start])]
        self.ends = [start]
        self.heights = [0.0]  # Φ at the ends

    def _extend(self, end: float) -> bool:
        """Add a stretch, unless the cells run out."""
        nodes = self.line.nodes(self.ends[-1], end)
        if nodes is None or sum(map(len, self.stretches)) > MAX_CELLS:
            return False
        self.stretches.append(nodes[1:])
        self.ends.append(end)
        self.heights.append(self.heights[-1] + float(self.line.cells(nodes).rise.sum()))
        return True

    def _side(self, ending: Ending, cause: str = "", *rests: Integrals) -> Side:
        return Side(self.line, np.concatenate(self.stretches), ending, cause, *rests)

    @property
    def _heading(self) -> str:
        return f"towards {self.line.system.names[0]} = {'+' if self.direction > 0 else '−'}∞"

    def _is_decided(self) -> bool:
        return self.heights[-1] < -DECIDED or (self.heights[-1] > DECIDED and self.arrival is None)

    def _cut_short(self, cause: str) -> Side:
        """The side as far as it has come, if Φ has changed so much that the rest is clear."""
        if self.heights[-1] < min(self.heights[:-1], default=0) - FADED:
            return self._side(Ending.RETURN, "", Integrals(scale=math.inf), Integrals(scale=math.inf))
        if self.heights[-1] > max(self.heights[:-1], default=0) + FADED and self.arrival is None:
            return self._side(Ending.LOST, cause)
        raise Refused(
            f"the model varies too finely to be integrated past {self.line.describe(self.ends[-1])} "
            f"within {MAX_CELLS:,} cells, and orbits may go further"
        )

    def _rests(self, origin: float, count: int) -> tuple[Integrals, Integrals, float]:
        """Two estimates of the rest, as powers of the distance from `origin`, from the last `count` stretches."""
        estimates = []
        for earlier in (-2, -count // 3):
            places = np.array(self.ends)[[earlier, -1]]
            heights = np.array(self.heights)[[earlier, -1]]
            estimates.append(_power_rest(np.abs(places - origin), heights, self.line.diffusion(places)))
        return estimates[0][0], estimates[1][0], estimates[0][1]

    def _tail(self, rest: Integrals, other: Integrals, lingering: str) -> Side:
        if rest.scale < math.inf:
            return self._side(Ending.LOST, f"orbits run away {self._heading}", rest, other)
        return self._side(Ending.RETURN if rest.mass < math.inf else Ending.LINGER, lingering, rest, other)

    def _chain(self, period: np.ndarray) -> Side:
        """The side that goes on for ever with copies of the cells between the nodes of one `period`."""
        cells = self.line.cells(subdivided(period, PERIOD_PARTS))
        rise = float(cells.rise.sum())
        rest = Integrals(math.inf, math.inf)
        if abs(rise) > REPEATS * np.abs(cells.rise).sum():
            copies = -math.log(-math.expm1(-abs(rise)))
            if rise > 0:
                rest = rest._replace(scale=logsumexp(cells.scales) - self.heights[-1] + copies)
            else:
                rest = rest._replace(mass=logsumexp(cells.masses) + self.heights[-1] + copies)
        other = rest._replace(mass=rest.mass + PERIOD_ERROR)
        return self._tail(rest, other, f"the wells go on for ever {self._heading}, and do not rise")

    def _approach(self, edge: float) -> Side:
        """The side that ends where the noise vanishes or the model does."""
        line = self.line
        place = line.describe(edge)
        sticks = f"orbits are drawn to {place}, where the noise vanishes or the model ends, and never come back"
        if self.arrival is not None and self.direction * (self.arrival - edge) > FAR * abs(edge - self.ends[0]):
            beyond = edge + FAR * (edge - self.ends[0])
            passes = bool(self.direction * line.drift(edge) > abs(line.drift(beyond)) / 2)
            self.arrival = None
        else:
            passes = False
        for distance in (edge - self.ends[-1]) * 0.5 ** np.arange(1, APPROACHES + 1):
            if self._is_decided() or not self._extend(edge - distance):
                side = self._cut_short(sticks)
                break
        else:
            side = self._at_edge(edge, sticks)
        if passes and side.ending is Ending.LOST:
            cause = f"the drift carries orbits through {place}, where the noise vanishes"
            return replace(side, ending=Ending.UNKNOWN, cause=cause)
        if side.ending is Ending.RETURN and side.rest.scale == math.inf:
            return replace(side, cause=f"orbits never reach {place}, where the noise vanishes or the drift repels them")
        return side

    def _at_edge(self, edge: float, sticks: str) -> Side:
        line = self.line
        place = line.describe(edge)
        rest, other, scale_decay = self._rests(edge, APPROACHES)
        if rest.scale == math.inf:
            return self._tail(rest, other, f"orbits linger ever longer near {place}, which they never reach")
        if self.arrival is not None:
            # A drift that stays finite where the noise vanishes carries orbits to the edge, whatever the noise does.
            speeds = self.direction * line.drift(np.array(self.ends[-2:]))
            if rest.nested == math.inf and 0 < speeds[0] < 2 * (1 - LEVEL) * speeds[1]:
                left = math.log(abs(edge - self.ends[-1]) / speeds[1]) - math.log(1 - math.log2(speeds[0] / speeds[1]))
                rest = other = rest._replace(nested=left)
            if rest.nested < math.inf:
                return self._side(Ending.ARRIVE, "", rest, other)
            return self._side(Ending.LOST, f"orbits come ever nearer to {place}, but never reach it", rest, other)
        if rest.mass == math.inf:
            return self._side(Ending.LOST, sticks, rest, other)
        fading = line.diffusion(self.ends[-1]) < (1 - LEVEL) * line.diffusion(self.ends[-2])
        if fading and scale_decay < 1 - LEVEL:  # orbits touch the edge, and the drift takes them back
            return self._side(Ending.RETURN, "", rest, other)
        return self._side(Ending.UNKNOWN, f"orbits reach {place}, where the model ends or is singular", rest, other)

    def outwards(self) -> Side:
        start = self.ends[0]
        runs_away = f"orbits run away {self._heading}"
        for doubling in range(DOUBLINGS + 1):
            end = start + self.direction * self.line.system.width[0] * 2.0**doubling
            # An edge at the very end of a stretch must be seen from that stretch.
            margin = FAR * (end - start)
            if self.arrival is not None and self.direction * (end + margin - self.arrival) >= 0:
                end = self.arrival
                margin = FAR * (end - start)
            if (edge := self.line.edge(self.ends[-1], end + margin)) is not None:
                return self._approach(edge)
            if not self._extend(end):
                return self._cut_short(runs_away)
            if end == self.arrival:
                return self._side(Ending.ARRIVE)
            if self._is_decided():
                return self._cut_short(runs_away)
            shift = _period(self.line, self.stretches[-1]) if self.arrival is None and doubling > 1 else None
            if shift and (period := self.line.nodes(end, end + shift)) is not None:
                return self._chain(period)
        rest, other, _ = self._rests(start, DOUBLINGS)
        return self._tail(rest, other, f"the drift is too weak to bring orbits back from far {self._heading}")


def side_of(line: Line, start: float, direction: int, arrival: float | None = None) -> Side:
    """All that lies in a `direction`, ±1, from a point where the model is regular, up to any place of `arrival`."""
    return _Walk(line, start, direction, arrival).outwards()
