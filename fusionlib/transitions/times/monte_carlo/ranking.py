"""The score by which splitting ranks its runs.

It is V, extrapolated from the nearby part of a most probable path, less a penalty for straying from that path.
From or through a cycle, where there may be a whole family of such paths, it is the whitened distance from the
attractor, which counts for more on the side of a threshold. It sets only the cost: a poor score widens the interval but
does not move the mean.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.dynamics.exits import Exit
from fusionlib.transitions.dynamics.fates import LimitSet, outline
from fusionlib.transitions.paths.path import Path
from fusionlib.transitions.paths.routes import rough_barrier, rough_threshold_barrier, saddle_paths, threshold_paths
from fusionlib.transitions.systems.expressions.fields import Field, dot, maximum
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.ways import Way
from fusionlib.transitions.wells.shapes import radius
from fusionlib.transitions.wells.whitening import Whitened, offsets_from, whitened

STRAYING = 0.3  # the penalty: at 1 the runs that stray, yet arrive, are too few; at 0 too many stray for nothing
STATIONS = np.linspace(0.02, 0.999, 24)  # shares of a path's length at which V is expanded; each adds to a step's cost
CLEARLY_LOWER = 0.999  # of the lowest barrier; a path to the threshold that costs more goes over the saddle
LEAST_VARIANCE = 1e-9  # of the linear theory's: less means that none was measured
SHARPNESS = 100  # r²/2V at the end of a path, at least: the nearest station then wins, even in a flat well
RIVAL = 12  # in units of ε: a route that costs this much more than the best carries nothing


class Ranking(NamedTuple):
    """The `score`, whether it is `guided` by paths, and the least action on the way, which is NaN if unknown."""

    score: Field
    guided: bool
    barrier: float


def _barriers(system: System, home: LimitSet, ways: Sequence[Way], threshold: Field | None) -> list[float]:
    """Roughly, the action to each way and then to the threshold; NaN where it is unknown."""
    barriers = [math.nan] * (len(ways) + 1)
    for number, way in enumerate(ways):
        with suppress(Refused):  # a model can be simulated although no path is found in it
            barriers[number] = rough_barrier(system, home, way.rim)
    with suppress(Refused):
        barriers[-1] = rough_threshold_barrier(system, home, threshold) if threshold else math.inf
    return barriers


def _guiding_paths(system: System, home: FixedPoint, ways: Sequence[Way], threshold: Field | None) -> list[Path]:
    """The most probable paths through some ways, and to the threshold if that is cheaper. None unless all are known."""
    paths: list[Path] = []
    try:
        for way in ways:
            if not (isinstance(way.through, Exit) and isinstance(way.through.saddle, FixedPoint)):
                return []  # a cycle or an edge may be crossed anywhere along its length
            paths += saddle_paths(system, home, way.through.saddle)
        if threshold:
            paths += threshold_paths(system, home, threshold)
    except Refused:
        return []
    return paths


def _frame(system: System, home: FixedPoint, covariance: Array) -> Whitened:
    """Coordinates in units of a measured `covariance`. In a flat well the linear theory's is far too wide."""
    linear = whitened(system, home)
    variances, axes = np.linalg.eigh(linear.whiten @ covariance @ linear.whiten.T)
    variances = np.where(
        (variances < LEAST_VARIANCE) | (np.abs(np.log2(np.abs(variances) + LEAST_VARIANCE)) < 1), 1, variances
    )
    return Whitened(system, home, (axes / np.sqrt(variances)).T @ linear.whiten)


def _score_along(paths: Sequence[Path], frame: Whitened) -> Field:
    """In whitened z, a quadratic about a station c is a plane less |z|²/2, so planes are all that is needed.

    −|z − c|²/2 has the plane c·z − |c|²/2. The value's plane adds V(c) + ∇V(c)·(z − c) to that.
    """
    nearness_planes = []
    value_planes = []
    sharpness = max(
        1,
        *(2 * SHARPNESS * path.action / np.sum(frame.from_physical(path.points) ** 2, axis=1).max() for path in paths),
    )
    for path in paths:
        centres = frame.from_physical(path.points)
        length = np.append(0, np.cumsum(np.linalg.norm(np.diff(centres, axis=0), axis=1)))
        for k in np.searchsorted(length, STATIONS * length[-1]):
            centre = centres[k]
            slope = path.momenta[k] @ frame.colour
            plane = sharpness * np.append(-centre @ centre / 2, centre)
            nearness_planes.append(plane)
            value_planes.append(plane + np.append(path.running_action[k] - slope @ centre, slope))
    # An angle is cut where it is furthest from the paths.
    points = np.vstack([path.points for path in paths])
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    offsets = offsets_from(frame.system, middle)
    z = [dot(row, offsets) + shift for row, shift in zip(frame.whiten, frame.from_physical(middle), strict=True)]
    inputs = [frame.system.constant(1), *z]
    value = maximum(dot(plane, inputs) for plane in value_planes)
    nearness = maximum(dot(plane, inputs) for plane in nearness_planes)
    straying = dot(z, z) / 2 - nearness / sharpness  # half the squared distance to the nearest station
    return value - nearness - STRAYING * straying


def _leaning(distance: Field, home: LimitSet, threshold: Field | None) -> Field:
    """A distance from home, doubled at a threshold. Else runs would be spent on the side where V rises more slowly."""
    if not threshold:
        return distance
    remaining = threshold.apply("max", 0) / float(threshold(outline(home)).mean())
    return 2 * distance / (remaining + 1)


def ranking(
    system: System, home: LimitSet, covariance: Array, ways: Sequence[Way], threshold: Field | None, eps: float
) -> Ranking:
    """How to rank runs from `home` through some `ways`, or to where the field `threshold` is not positive."""
    if not isinstance(home, FixedPoint):
        return Ranking(_leaning(radius(system, home), home, threshold), guided=False, barrier=math.nan)
    *barriers, direct = _barriers(system, home, ways, threshold)
    lowest = float(np.fmin.reduce([*barriers, direct]))
    rivals = [way for way, barrier in zip(ways, barriers, strict=True) if not barrier > lowest + RIVAL * eps]
    if direct > CLEARLY_LOWER * np.fmin.reduce([*barriers, math.inf]):
        threshold = None
    frame = _frame(system, home, covariance)
    if paths := _guiding_paths(system, home, rivals, threshold):
        return Ranking(_score_along(paths, frame), guided=True, barrier=lowest)
    known = not np.isnan([*barriers, direct]).any()
    return Ranking(_leaning(frame.radius, home, threshold), guided=False, barrier=lowest if known else math.nan)
