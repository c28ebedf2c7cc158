"""What the PINN cannot do, refused by name before torch is even imported."""

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.dynamics.exits import find_exits
from fusionlib.transitions.dynamics.fates import LimitSet, describe
from fusionlib.transitions.dynamics.rims import probe_rim
from fusionlib.transitions.landscapes.layers import features_along, features_of, spokes
from fusionlib.transitions.landscapes.result import saddles_of
from fusionlib.transitions.paths.routes import rough_barrier
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered

CLEARLY_HIGHER = 1.05  # than the lowest saddle point: only such a cycle or rim stays clear of the trained region
INSTEAD = "method='grid' takes that in one or two variables, and most_probable_path gives the barrier in more"


@remembered
def barrier_bound(system: System, home: FixedPoint) -> float:
    """What the barrier to a saddle point is at most, by the rough paths. Infinite if they do not say."""
    try:
        return min((rough_barrier(system, home, saddle) for saddle in saddles_of(system, home)), default=np.inf)
    except Refused:
        return np.inf


def admitted_to_pinn(system: System, home: LimitSet, level: float) -> FixedPoint:
    """The attractor, if it is a point with regular noise whose lowest way out is a saddle point, or which has none."""
    if isinstance(home, Cycle):
        raise Refused(
            f"the PINN needs a stable fixed point, and the start leads to {describe(system, home)}; {INSTEAD}"
        )
    if system.periods.any():
        raise Refused(f"the PINN does not take periodic variables; {INSTEAD}")
    ways = find_exits(system, home)
    if level and ways:
        raise Refused("the PINN solves up to the lowest saddle; for another level, use method='grid'")
    saddles = saddles_of(system, home)
    system.precision(home.position)
    if len(saddles) == 1:  # of several, it is not yet known which matters
        system.precision(saddles[0].position)

    cycles = [way.saddle for way in ways if isinstance(way.saddle, Cycle)]
    edges = probe_rim(system, home) if saddles else ()
    if cycles or edges:
        lowest = barrier_bound(system, home)
        for cycle in cycles:
            if not saddles or rough_barrier(system, home, cycle) < CLEARLY_HIGHER * lowest:
                raise Refused(
                    f"the PINN climbs to saddle points, and the way out is {describe(system, cycle)}; {INSTEAD}"
                )
        for edge in edges:
            if CLEARLY_HIGHER * rough_barrier(system, home, edge) < lowest:
                place = system.describe(edge.points[0])
                raise Refused(f"the lowest way out is not a saddle, but the part of the basin's rim near {place}")
    return home


def refuse_thin_features(system: System, home: FixedPoint, region: Array) -> None:
    """The PINN's points would miss a thin feature among those (m, d) of its region, and so would its check."""
    known = features_of(system)
    if not known:
        return
    boxed = [f for f in known if ((f.position >= region.min(axis=0)) & (f.position <= region.max(axis=0))).all()]
    if found := boxed or features_along(system, spokes(home.position, region)):
        raise Refused(
            f"the drift or the noise has a feature only {found[0].width:.1g} of the range wide at "
            f"{system.describe(found[0].position)}, which the PINN cannot resolve; {INSTEAD}"
        )
