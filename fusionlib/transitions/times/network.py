"""The wells that orbits can reach before a target, and the share of the time that each holds. `reach` finds them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.dynamics.exits import Exit
from fusionlib.transitions.dynamics.fates import LimitSet, outline
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.ways import Way

NEGLIGIBLE_SHARE = 1e-6  # of the time, with room for the roughness of the rates


@dataclass(eq=False)
class Well:
    """An attractor that orbits can reach before the target.

    Attributes:
        attractor: A stable fixed point or cycle.
        ways: The ways out of it.
        parent: The well from which it was found.
        behind: Whether it lies outside the range, and further from the target than its parent.
        share: Roughly, its share of the mean time. For the last well of a `Tail`, that of the whole tail is added.
    """

    attractor: LimitSet
    ways: list[Way]
    parent: Well | None = None
    behind: bool = False
    share: float = 1.0


class Tail(NamedTuple):
    """An endless chain of wells that leads away from the target. Past `wells[-1]`, all but the first of them repeat.

    Each repeat lies one `shift` further, and holds `ratio` times as many orbits as the one before.
    """

    wells: list[Well]
    shift: Array
    ratio: float


@dataclass
class Reach:
    """The `wells` that orbits can reach, with the start first, and any endless `tails` of them.

    `doubt` says why the picture may be incomplete. Only a method that covers the whole space can then answer.
    """

    system: System
    wells: list[Well]
    tails: list[Tail] = field(default_factory=list)
    doubt: str | None = None

    @property
    def traps(self) -> list[Well]:
        """The wells, other than the start, that hold a share of the time."""
        return [well for well in self.wells[1:] if well.share > NEGLIGIBLE_SHARE]

    def places(self) -> Array:
        """Points (m, d) that a grid must cover: the wells that matter, their saddles, and tails until they fade."""
        wells = [self.wells[0], *self.traps]
        points = [outline(well.attractor) for well in wells]
        for way in (way for well in wells for way in well.ways):
            if isinstance(way.through, Exit) and any(way.end is well.attractor for well in wells):
                points.append(outline(way.through.saddle))
        for tail in self.tails:
            last = tail.wells[-1]
            if last.share > NEGLIGIBLE_SHARE:
                repeats = math.ceil(math.log(NEGLIGIBLE_SHARE / last.share) / math.log(tail.ratio))
                points.append(last.attractor.position + np.arange(1, repeats + 1)[:, None] * tail.shift)
        return np.vstack(points)


def with_tails(reach: Reach, log_times: Array) -> Array:
    """The logarithms of the times spent in the wells, with each tail's geometric sum added to its last well."""
    totals = log_times.copy()
    for tail in reach.tails:
        first, *cell = (reach.wells.index(well) for well in tail.wells)
        log_ratio = log_times[cell[-1]] - log_times[first]
        beyond = np.logaddexp.reduce(log_times[cell]) + log_ratio - math.log(-math.expm1(min(log_ratio, -1e-300)))
        totals[cell[-1]] = np.logaddexp(totals[cell[-1]], beyond)
    return totals
