"""Thin features of a field, such as a narrow bump, a steep step or a small target, found from its arithmetic.

Sampling misses whatever is thinner than its spacing. But a thin feature is written with some part that passes through
zero in it, like x − a in exp(−((x − a)/w)²) or in abs(x − a) < w, and that part is smooth enough to bisect. So a
feature is found however thin it is, down to `THINNEST`, and then its width is measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusionlib.transitions.systems.bisection import bisect
from fusionlib.transitions.systems.expressions.fields import Field, compiled, minimum, parts
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered

# Lengths are in units of the range.
THINNEST = 1e-10  # a thinner feature counts as a jump
THIN = 0.01  # every solver's first sampling sees what is wider
JUMP = 1e-9  # an integrator crosses what is thinner in one step
FAINT = 1e-4  # of a field's size around it: a lower feature changes no answer
ROUND_OFF = 1e-13  # of its size elsewhere in the range
HALVINGS = 40
MAX_CHANGES = 2000  # changes of sign that are bisected in one call; of more, an even selection
CHORDS = 16  # across the range along each axis, for a survey of two or more variables
SEGMENTS = 128  # of each chord


@dataclass(frozen=True, eq=False)
class Feature:
    """A place where a field changes within a short `width`, measured along `direction`.

    `width` is in units of the range, and `direction` is one range long, so `position + width * direction` lies on
    the feature's shoulder. `place` says where it is on the polyline that was searched, as a fractional index.
    """

    position: Array
    direction: Array
    width: float
    place: float


@np.errstate(all="ignore")
def suspects(fields: Sequence[Field], lines: Array) -> tuple[np.ndarray, Array]:
    """Where some part of the fields changes sign on polylines (m, n, d): the line's number, and a fractional index."""
    inner = parts(fields)
    if not inner:
        return np.zeros(0, int), np.zeros(0)
    values = compiled(inner)
    signs = values(lines) > 0
    changes = np.argwhere(signs[:, 1:] != signs[:, :-1])
    line, segment, part = changes[:: 1 + len(changes) // MAX_CHANGES].T
    first = lines[line, segment]
    step = lines[line, segment + 1] - first

    def changed(shares: Array) -> np.ndarray:
        now = values(first + shares[:, None] * step)[np.arange(len(part)), part] > 0
        return now != signs[line, segment, part]

    places = segment + bisect(changed, np.zeros(len(part)), np.ones(len(part)), HALVINGS)
    found = np.unique(np.column_stack([line, places]), axis=0)
    return found[:, 0].astype(int), found[:, 1]


def points_at(lines: Array, line: np.ndarray, places: Array) -> Array:
    """The points of polylines (m, n, d) at some fractional indices."""
    segment = np.minimum(places.astype(int), lines.shape[1] - 2)
    first = lines[line, segment]
    return first + (places - segment)[:, None] * (lines[line, segment + 1] - first)


def first_entries(gap: Field, lines: Array) -> Array:
    """The fractional index at which each polyline (m, n, d) first has gap ≤ 0, however briefly; infinite if never."""
    inside = gap(lines) <= 0
    entries = np.where(inside.any(axis=1), inside.argmax(axis=1), np.inf)
    line, places = suspects([gap], lines)
    # A sliver such as a < x < b lies between two suspects.
    between = line[1:] == line[:-1]
    places = np.append(places, (places[1:] + places[:-1])[between] / 2)
    line = np.append(line, line[1:][between])
    within = gap(points_at(lines, line, places)) <= 0
    np.minimum.at(entries, line[within], places[within])
    line = np.flatnonzero(np.isfinite(entries) & (entries > 0))
    before = np.ceil(entries[line]) - 1
    entries[line] = bisect(lambda middle: gap(points_at(lines, line, middle)) <= 0, before, entries[line], HALVINGS)
    return entries


@np.errstate(all="ignore")
def _widths(system: System, fields: Sequence[Field], positions: Array, directions: Array) -> Array:
    """The width of the thinnest feature of any field at each position; infinite where there is none.

    Second differences of a smooth field grow as the square of their step, and at a kink in proportion to it. Across a
    bump or a step they stop growing, once they span it.
    """
    steps = THINNEST * 2.0 ** np.arange(np.ceil(np.log2(8 * THIN / THINNEST)))
    offsets = steps[:, None, None] * directions
    function = compiled([field for field in fields if field.constant is None])  # most entries of σ are constant
    ahead = function(positions + offsets)
    behind = function(positions - offsets)
    even = np.abs(ahead + behind - 2 * function(positions))[:-1]
    odd = np.abs(2 * (ahead - behind)[:-1] - (ahead - behind)[1:])
    bend = np.maximum.accumulate(np.nan_to_num(np.maximum(even, odd)))
    size = np.nan_to_num(np.maximum(np.abs(ahead), np.abs(behind))).max(axis=0)
    # Along a line on which a field vanishes, its size there is no measure of its round-off.
    typical = np.median(np.nan_to_num(np.abs(function(system.sample(CHORDS))), posinf=0), axis=0)
    least = np.maximum(FAINT * size, ROUND_OFF * typical)
    spanned = ((bend[2:] < 2 * bend[:-2]) & (bend[:-2] > least)).any(axis=-1)
    return np.where(spanned.any(axis=0), steps[spanned.argmax(axis=0)], np.inf)


def features_on(system: System, fields: Sequence[Field], lines: Array) -> list[Feature]:
    """The features of some fields that are thinner than `THIN`, on polylines (m, n, d), in order along each."""
    line, places = suspects(fields, lines)
    if not len(line):
        return []
    positions = points_at(lines, line, places)
    steps = np.diff(lines, axis=1)[line, np.minimum(places.astype(int), lines.shape[1] - 2)]
    directions = steps / system.box.length(steps)[:, None]
    widths = _widths(system, fields, positions, directions)
    thin = np.flatnonzero(widths < THIN)
    return [Feature(positions[k], directions[k], float(widths[k]), float(places[k])) for k in thin]


def coefficients(system: System) -> list[Field]:
    """The fields that make up a model's drift and noise."""
    return [*system.drift_fields, *(entry for row in system.noise_fields for entry in row)]


def chords(system: System) -> Array:
    """Polylines (m, n, d) along each axis, which cross the range and half as far again on each side."""
    box = system.box
    shares = np.linspace(-1, 1, SEGMENTS + 1) + 1e-3 / np.pi  # off the round numbers at which features tend to lie
    lines = []
    for axis in range(system.dimension):
        through = box.sample(1 if system.dimension == 1 else CHORDS, seed=axis)
        line = np.repeat(through[:, None], len(shares), axis=1)
        line[..., axis] = box.centre[axis] + shares * box.width[axis]
        lines.append(line)
    return np.concatenate(lines)


@remembered
def thin_features(system: System) -> tuple[Feature, ...]:
    """The thin features of the drift and the noise that the `chords` meet. Each `direction` is an axis."""
    return tuple(features_on(system, coefficients(system), chords(system)))


def gauge(fields: Sequence[Field], feature: Feature) -> tuple[Field, float] | None:
    """The simplest part of the fields that changes sign in a feature, and the feature's width in that part's units."""
    inner = parts(fields)
    before, after = compiled(inner)(feature.position + np.outer([-1, 1], feature.width * feature.direction))
    for part in np.flatnonzero((before > 0) != (after > 0)):
        return inner[part], abs(after[part] - before[part]) * max(0.5, JUMP / feature.width)
    return None


@remembered
def longest_step(system: System) -> Field:
    """The time in which the drift covers half the way to the nearest thin feature, or half of its width."""
    widths: dict[Field, float] = {}
    for part, width in filter(None, (gauge(coefficients(system), feature) for feature in thin_features(system))):
        widths[part] = min(width, widths.get(part, np.inf))
    steps = [(abs(part) + width) / (2 * abs(part.along(system.drift_fields))) for part, width in widths.items()]
    return minimum(steps) if steps else system.constant(np.inf)
