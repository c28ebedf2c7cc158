"""How a run closes in on a target: its distance, the step that cannot jump over it, and edges that are never reached.

A condition is a tree of "or" (min) and "and" (max) over faces. Each face is measured on its own, since their units
need not agree.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Infinite, Refused
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.simulation.pacing import CAUTION, SHORTEST, TINY, Pace, variance_of
from fusionlib.transitions.systems.expressions.fields import Field, compiled, dot, maximum, minimum
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import chords, features_on, first_entries, gauge, points_at
from fusionlib.transitions.systems.system import System, remembered
from fusionlib.transitions.wells.arrival import FEW_VARIABLES
from fusionlib.transitions.wells.targets import Target, known_target

FAR = 1e100  # the distance of a face that noise does not move, in units of its gap
# Of the longest step: the shortest with which the drift closes in on a flat face, and on one that may be thin.
FLAT_APPROACH = 0.01
THIN_APPROACH = 1e-7
OFFSETS = (1e-6, 1e-9)  # from an edge, in units of the range, at which Feller's test is taken
MARGINAL = 1e-3  # in Feller's exponent, whose critical value counts as out of reach


class Approach(NamedTuple):
    """The `distance` to a target in units of the noise in a unit of time, and the `step` that is safe near it."""

    distance: Field
    step: Field


def alternatives(gap: Field) -> list[Field]:
    """The parts of a condition that "or" joins."""
    return [face for part in gap.operands("min") for face in alternatives(part)] or [gap]


def _over_faces(gap: Field, measure: Callable[[Field], Field]) -> Field:
    """A condition's tree, with a measure of each face in place of its gap."""
    for operation, join in (("min", minimum), ("max", maximum)):
        if branches := gap.operands(operation):
            return join(_over_faces(branch, measure) for branch in branches)
    return measure(gap)


def _is_flat(face: Field) -> bool:
    return all(slope.constant is not None for slope in face.partials())


def may_be_thin(goal: Target) -> bool:
    """Whether a step with both ends outside a target might pass right through it."""
    return not goal.attractors and not all(map(_is_flat, alternatives(goal.gap)))


def _bend(system: System, face: Field) -> Field:
    """The derivative of a face's variance by its gap, in the direction in which noise moves it."""
    kicks = [face.along(column) for column in system.noise_columns]
    variance = dot(kicks, kicks)
    return variance.along([dot(row, kicks) for row in system.noise_fields]) / (variance + TINY)


def _distance(system: System, face: Field, eps: float) -> Field:
    """It is taken to second order: at first order, x² > 1 and |x| > 1 would give different times."""
    variance = variance_of(system, face)
    if variance.constant == 0 or eps == 0:
        return face * FAR
    if variance.constant is not None:
        return face * (1 / math.sqrt(eps * variance.constant))
    slope_at_edge = (variance - face * _bend(system, face)).sqrt()
    return face * (2 / math.sqrt(eps)) / (variance.sqrt() + slope_at_edge)


def _closing_time(system: System, face: Field) -> Field:
    """Half the time in which the drift could close the gap, with the gap's sign."""
    speed = face.along(system.drift_fields)
    return face / (2 * abs(speed) + TINY)


def _safe_step(system: System, part: Field, eps: float, pace: Pace) -> Field:
    """The step near one alternative of a condition."""
    variance = variance_of(system, part)
    flat = _is_flat(part)
    if flat and eps > 0 and variance.constant:  # the test of a Brownian bridge is then exact
        return system.constant(pace.longest)

    def by_noise(face: Field) -> Field:
        distance = _distance(system, face, eps)
        return CAUTION * distance * abs(distance)

    noise_step = _over_faces(part, by_noise) + SHORTEST * pace.longest
    if flat and eps > 0 and variance.constant is None:  # it is exact for a step over which the noise hardly changes
        steady_noise = pace.share * variance / (eps * _bend(system, part) ** 2 + TINY)
        noise_step = noise_step.apply("max", steady_noise)
    least = (FLAT_APPROACH if flat else THIN_APPROACH) * pace.longest
    return noise_step.apply("min", _over_faces(part, lambda face: _closing_time(system, face)) + least)


@remembered
def _hidden_faces(system: System, gap: Field) -> list[Field]:
    """Slabs round the thin features of a gap. One such as exp(−(x/w)²) > ½ gives no warning from afar."""
    if all(map(_is_flat, alternatives(gap))):
        return []
    found = dict(filter(None, (gauge([gap], feature) for feature in features_on(system, [gap], chords(system)))))
    return [abs(part) + width for part, width in found.items()]


def approach(system: System, goal: Target, eps: float, pace: Pace) -> Approach:
    """The distance to a target, and the step that keeps a run from jumping over any part of it."""
    longest = system.constant(pace.longest)
    many = system.dimension > FEW_VARIABLES
    if rates := [place.slowest_rate for place in goal.attractors if many or isinstance(place, Cycle)]:
        # Such a whitened radius is dear to differentiate, but on average its variance is about twice this rate.
        return Approach(goal.gap * (1 / math.sqrt(2 * eps * min(rates))), longest)
    if goal.attractors:  # whose surroundings are never thin, and whose gap is a distance already
        return Approach(
            _over_faces(goal.gap, lambda face: face / (eps * variance_of(system, face) + TINY).sqrt()), longest
        )
    distance = _over_faces(goal.gap, lambda face: _distance(system, face, eps))
    faces = [*alternatives(goal.gap), *_hidden_faces(system, goal.gap)]
    return Approach(distance, minimum(_safe_step(system, face, eps, pace) for face in faces))


@np.errstate(all="ignore")
def onto_edge(system: System, goal: Target, points: Array) -> Array:
    """Move points of arrival (m, d) onto the edge. Where a Brownian bridge touched it, the step's chord did not."""
    faces = [goal.gap] if goal.attractors else alternatives(goal.gap)
    gaps = np.array([face(points) for face in faces])
    normals = np.array([face.gradient(points) for face in faces])
    distances = np.abs(gaps) / np.linalg.norm(normals * system.width, axis=-1)
    nearest = np.nan_to_num(distances, nan=np.inf).argmin(axis=0), np.arange(len(points))
    pushes = np.einsum("mij,mj->mi", system.diffusion(points), normals[nearest])
    moves = pushes * (gaps[nearest] / np.sum(pushes * normals[nearest], axis=1))[:, None]
    return points - np.where(np.isfinite(moves), moves, 0)  # an edge that noise does not move was met by the chord


@np.errstate(all="ignore")
def _is_out_of_reach(system: System, face: Field, eps: float) -> bool:
    """Feller's test, at the points of a face's edge that lie on chords of the range."""
    variance = eps * variance_of(system, face)
    drift = face.along(system.drift_fields)
    if variance.constant is not None:  # without noise, steps shorten near the edge and do not overshoot it
        return False
    lines = chords(system)
    lines = np.concatenate([lines, lines[:, ::-1]])
    entries = first_entries(face, lines)
    hits = np.flatnonzero(np.isfinite(entries) & (entries > 0))
    if not len(hits):
        return False
    outward = lines[hits, 0] - lines[hits, 1]
    outward /= system.box.length(outward)[:, None]
    points = points_at(lines, hits, entries[hits]) + np.multiply.outer(OFFSETS, outward)
    # Itô's drift of the gap, from Stratonovich's.
    curving = reduce(Field.__add__, (face.along(column).along(column) for column in system.noise_columns))
    drift += eps * (face.along(system.noise_drift("stratonovich")) + curving / 2)
    gaps, drifts, variances = compiled([field.with_floored_roots() for field in (face, drift, variance)])(points).T
    closing_rates = variances / gaps**2 + np.abs(drifts) / gaps
    endless = closing_rates[:, 1] < 2 * closing_rates[:, 0]  # each halving of the gap takes as long
    repelled = 2 * drifts[:, 1] * gaps[:, 1] >= (1 - MARGINAL) * variances[:, 1]
    barred = endless | repelled
    fading = variances[:, 1] < variances[:, 0] / 2
    if (barred & fading).any() and not barred.all():
        place = system.describe(points[1, np.argmax(barred & fading)].round(6))
        raise Refused(
            f"the noise vanishes at {place}, on a part of the target's edge that is never reached, but that a time "
            "step would overshoot; leave that part out of the condition"
        )
    return bool(barred.all())


def reachable(system: System, goal: Target, eps: float) -> Target | None:
    """The target without the faces that orbits never reach, as 0 under noise like √x. None if nothing is left."""
    if goal.attractors:
        return goal
    faces = [face for face in alternatives(goal.gap) if not _is_out_of_reach(system, face, eps)]
    return known_target(system, minimum(faces), goal.description) if faces else None


def require_reachable(system: System, goal: Target, eps: float) -> Target:
    """The same, for a passage that must end."""
    if found := reachable(system, goal, eps):
        return found
    raise Infinite(
        f"the mean time is infinite: orbits never reach {goal.description}, since the noise vanishes on its edge "
        "and the drift does not carry them across"
    )
