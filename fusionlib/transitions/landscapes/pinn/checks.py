"""The PINN's check on itself: V against the action along its own paths. It gives the errors, and where V is solved."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.landscapes.pinn.descent import ACCURACY, STRAY, TrainedWell
from fusionlib.transitions.landscapes.pinn.region import Region
from fusionlib.transitions.landscapes.result import saddles_of
from fusionlib.transitions.systems.expressions.tape import Array

CHECKED_POINTS = 600  # enough to meet a fault that covers a hundredth of the well
CHECKED_BELOW = 0.99  # of the top: from higher up, a path may rightly lead back to the saddle instead
LEAST_ERROR = 2 * ACCURACY  # relative: the check cannot see less

RIM = 0.98  # of the top: above this, a point gets a value only if its own path bears it out
AGREEMENT = 0.005  # of the top: how near that path's action has to be
RIM_FLOOR = 0.9  # of the top: the path need go no lower, since the errors cover V there
RIM_ACCURACY = 3e-4  # of its integration: well within the agreement

INSIDE_CELL = 0.6  # in cells from the nearest centre: a point further out is on the rim too
BEYOND_CELL = 2  # and one this far out has no value
SADDLE_MET = 0.6  # the gap within which the region has met a saddle
TIP = 0.3  # the length of the well's tip at such a saddle, which is narrower than a cell
AT_SADDLE = 0.02  # nearer than this, no path can start


class Estimate(NamedTuple):
    """What the check measures. `relative` is the error that is held against the tolerance."""

    relative: float
    field_error: float
    height: float = np.inf  # the action along the best path to the saddle
    error: float = np.nan


def estimate(well: TrainedWell, random: np.random.Generator) -> Estimate:
    """Measure the barrier and the errors, by paths from random cells and from around the saddle."""
    cells = well.region.x
    top = well.region.top
    ends = random.choice(cells[well.network.values(cells) < CHECKED_BELOW * top], CHECKED_POINTS)
    values = well.network.values(ends)
    approaches = well.approaches(well.frame.from_physical(well.saddle.position)) if well.saddle else None
    actions = well.descend(np.vstack([ends, approaches.starts]) if approaches else ends).actions
    misses = np.minimum(np.abs(actions[:CHECKED_POINTS] - values), STRAY * top)
    field_error = float(np.linalg.norm(misses) / np.linalg.norm(values))
    if approaches is None:
        return Estimate(relative=field_error, field_error=field_error)
    height = float(np.min(actions[CHECKED_POINTS:] + approaches.hops))
    relative = max(abs(height / top - 1), field_error, LEAST_ERROR)
    return Estimate(relative=relative, field_error=field_error, height=height, error=relative * top)


def trimmed(well: TrainedWell, cells: Region) -> TrainedWell:
    """The well with `cells` for its region, less those high or new ones where V is not borne out."""
    scaling = well.network.scaling
    values = well.network.values(cells.x)
    high = values > RIM * min(well.region.top, values.max())
    new = well.region.gaps(scaling, cells.x) > well.region.side(scaling)
    sound = ~(high | new)
    sound[high | new] = _borne_out(well, cells.x[high | new])
    return replace(well, region=Region(cells.x[sound], cells.volume, well.region.top))


def solved(well: TrainedWell, x: Array, values: Array, level: float) -> np.ndarray:
    """At which points (n, d) the network's `values` (n,) can be trusted, up to `level`."""
    scaling = well.network.scaling
    side = well.region.side(scaling)
    gaps = well.region.gaps(scaling, x, limit=BEYOND_CELL * side)
    trusted = np.isfinite(gaps)
    at_saddle = np.zeros(len(x), bool)
    for saddle in saddles_of(well.frame.system, well.frame.home):
        place = well.frame.from_physical(saddle.position)
        if well.region.gaps(scaling, place) < SADDLE_MET:
            trusted |= scaling.radius(x, place) < TIP
            at_saddle |= scaling.radius(x, place) < AT_SADDLE
    trusted &= values <= level
    rim = trusted & ~at_saddle & ((values > RIM * well.region.top) | (gaps > INSIDE_CELL * side))
    trusted[rim] = _borne_out(well, x[rim])
    return trusted


def _borne_out(well: TrainedWell, x: Array) -> np.ndarray:
    """Where the action along the network's own path agrees with its V.

    On the rim of the well it may not: V = constant solves the equation too, so above the barrier the network may
    level off, and over a saddle it runs down into the next well.
    """
    if not len(x):
        return np.zeros(0, bool)
    actions = well.descend(x, floor=RIM_FLOOR, accuracy=RIM_ACCURACY).actions
    return np.abs(actions - well.network.values(x)) < AGREEMENT * well.region.top
