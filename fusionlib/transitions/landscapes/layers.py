"""The thin features of a model's drift and noise, in the forms that the solvers for V need."""

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.systems.expressions.fields import Field, compiled, parts
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import (
    THINNEST,
    Feature,
    chords,
    coefficients,
    features_on,
    points_at,
    suspects,
    thin_features,
)
from fusionlib.transitions.systems.system import System, remembered

CROSSINGS = 32  # chords that are laid across those along each axis
JUMP = 4 * THINNEST  # a feature this thin is a discontinuity
CENTRED = 1e-3  # of a part's change over a feature's width: with a smaller value, the part vanishes there
MOST_LAYERS = 24  # each costs every ray two logarithms a step
SPOKES = 64  # lines across a well, and points on each, along which features are sought


def features_along(system: System, lines: Array) -> list[Feature]:
    """The thin features of the drift and the noise on polylines (m, n, d)."""
    return features_on(system, coefficients(system), lines)


@remembered
def features_of(system: System) -> tuple[Feature, ...]:
    """Thin layers, and also small spots, which lie where two parts of the arithmetic vanish together."""
    found = list(thin_features(system))
    if system.dimension == 2:
        first, second = np.split(chords(system), 2)
        line, places = suspects(coefficients(system), first)
        offsets = np.unique(np.round(points_at(first, line, places)[:, 0] / system.width[0], 9), return_counts=True)
        # A part that depends on the first variable alone vanishes at the same value on every chord.
        shared = offsets[0][offsets[1] >= len(first)][:CROSSINGS]
        crossing = np.repeat(second[:1], len(shared), axis=0)
        crossing[..., 0] = shared[:, None] * system.width[0]
        found += features_along(system, crossing) if len(shared) else []
    return tuple(found)


@np.errstate(all="ignore")
def depths(system: System) -> list[Field]:
    """For each thin layer, a field that changes by about 1 across its core, and as the log of the distance outside.

    It is asinh(f/w), where f is a part of the arithmetic that vanishes in the layer, and changes by w over its width.
    """
    features = [feature for feature in features_of(system) if feature.width > JUMP]
    if not features:
        return []
    inner = parts(coefficients(system))
    values = compiled(inner)
    positions = np.array([feature.position for feature in features])
    here = values(positions)
    widths = np.array([feature.width for feature in features])[:, None, None]
    steps = widths * np.diag(system.width)
    ahead = values(positions[:, None] + steps)
    behind = values(positions[:, None] - steps)
    further = values(positions[:, None] + 8 * steps)
    # The part must pass through zero and go on, as x − a does, and (x − a)² or tanh((x − a)/w) do not.
    straight = (ahead * behind < 0) & (np.abs(further) > 4 * np.abs(ahead))
    changes = np.where(straight, np.abs(ahead), 0).max(axis=1)
    changes = np.where(np.abs(here) < CENTRED * changes, changes, np.inf)
    # Multiples of one part would give the same field.
    _, distinct = np.unique(np.round(values(system.sample(4)) / changes.min(axis=0), 3), axis=1, return_index=True)
    fields = []
    for k in sorted(k for k in distinct if np.isfinite(changes[:, k]).any()):
        ratio = inner[k] / float(changes[:, k].min())
        fields.append(ratio.apply("sign") * (abs(ratio) + (ratio * ratio + 1).sqrt()).apply("log"))
    if len(fields) > MOST_LAYERS:
        raise Refused(f"the drift and the noise have {len(fields)} thin features, past the limit of {MOST_LAYERS}")
    return fields


def spokes(centre: Array, region: Array) -> Array:
    """Straight polylines (m, n, d) from `centre` to some of a region's points (k, d), the outermost included."""
    ends = np.vstack(
        [region[:: 1 + len(region) // SPOKES], region[region.argmin(axis=0)], region[region.argmax(axis=0)]]
    )
    return centre + np.linspace(0, 1, SPOKES)[:, None] * (ends[:, None] - centre)


def refuse_jumps(system: System, region: Array) -> None:
    """Rays would have to be bent at a discontinuity, so refuse one among the points (m, 2) that they have passed."""
    if any(feature.width <= JUMP for feature in features_of(system)):
        for feature in features_along(system, spokes(region[0], region)):
            if feature.width <= JUMP:
                raise Refused(
                    f"the drift or the noise jumps at {system.describe(feature.position)}, which the grid's rays "
                    "cannot cross; write it as a steep tanh"
                )
