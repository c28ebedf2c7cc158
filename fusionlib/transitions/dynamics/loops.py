"""A closed curve through points with known velocities, by Hermite's cubics: where it is, and when it is nearest.

These are compiled, since following orbits asks for one point at a time, thousands of times.
"""

from typing import NamedTuple

import numpy as np

from fusionlib.compiling import jit
from fusionlib.transitions.systems.expressions.tape import Array

SLIDES = 3  # along the tangent, from the nearest of the points that are tried


class Loop(NamedTuple):
    """The `points` and `velocities` (n, d) at `times` (n,) from 0 to the period, and the box's sides (d,)."""

    times: Array
    points: Array
    velocities: Array
    width: Array
    periodic: np.ndarray


@jit()
def _interpolate(loop: Loop, phase: float, point: Array, velocity: Array) -> None:
    """Fill in the `point` and the `velocity` at a time within one circuit."""
    k = np.searchsorted(loop.times[1:-1], phase)
    span = loop.times[k + 1] - loop.times[k]
    s = (phase - loop.times[k]) / span
    for i in range(len(point)):
        mean = (loop.points[k + 1, i] - loop.points[k, i]) / span
        first = loop.velocities[k, i]
        cubic = first + loop.velocities[k + 1, i] - 2 * mean
        square = mean - first - cubic
        point[i] = loop.points[k, i] + span * s * (first + s * (square + s * cubic))
        velocity[i] = first + s * (2 * square + 3 * s * cubic)


@jit()
def points_at(loop: Loop, phases: Array) -> Array:
    """The points (m, d) at times (m,) within one circuit."""
    points = np.empty((len(phases), len(loop.width)))
    velocity = np.empty(len(loop.width))
    for k in range(len(phases)):
        _interpolate(loop, phases[k], points[k], velocity)
    return points


@jit(inline="always")
def _short_way(offset: float, periodic: bool) -> float:
    return offset - np.rint(offset) if periodic else offset


@jit()
def nearest_phases(loop: Loop, targets: Array, stride: int) -> Array:
    """The times (m,) at which the loop is nearest to some `targets` (m, d). One point in `stride` is tried first."""
    times, points, _, width, periodic = loop
    phases = np.zeros(len(targets))
    point = np.empty(len(width))
    velocity = np.empty(len(width))
    longest = 0.0
    for k in range(stride, len(times), stride):
        longest = max(longest, times[k] - times[k - stride])
    for m in range(len(targets)):
        least = np.inf
        for k in range(0, len(times), stride):
            square = 0.0
            for i in range(len(width)):
                square += _short_way((targets[m, i] - points[k, i]) / width[i], periodic[i]) ** 2
            if square < least:
                least = square
                phases[m] = times[k]
        for _ in range(SLIDES):
            _interpolate(loop, phases[m], point, velocity)
            along = speed = 0.0
            for i in range(len(width)):
                along += _short_way((targets[m, i] - point[i]) / width[i], periodic[i]) * velocity[i] / width[i]
                speed += (velocity[i] / width[i]) ** 2
            phases[m] = (phases[m] + min(max(along / speed, -longest), longest)) % times[-1]
    return phases
