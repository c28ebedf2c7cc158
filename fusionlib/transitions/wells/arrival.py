"""What counts as close to an attractor: a region well inside its basin, which orbits there soon come to."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtr

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.dynamics.fates import LimitSet, describe, fates, follow, known_places, outline
from fusionlib.transitions.systems.expressions.fields import Field, dot, maximum
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.wells.shapes import frames, radius
from fusionlib.transitions.wells.whitening import offsets_from, whitened

# Lengths are whitened, so that each coordinate fluctuates by √ε.
FEW_VARIABLES = 3  # in more, orbits keep to a shell of radius √(dε), and may never find a smaller ball
LEAST_SHARE = 0.1  # of the way to the next fixed point or cycle,
MOST_SHARE = 0.25  # to which the region reaches
CLEARANCE = 1.5  # the region, enlarged so much, must still lead to the attractor
SHELL = 2  # noise widths by which a cell reaches beyond the typical radius
PROBES = 256
SELDOM = 0.01  # of the time: orbits would take too long to find a region that they visit less


def _lead_to(system: System, place: LimitSet, probes: Array) -> np.ndarray:
    """Which of some points (m, d) lie in an attractor's basin."""
    ends = zip(probes, fates(system, probes), strict=True)
    return np.array([(end or follow(system, probe).end) is place for probe, end in ends], bool)


def _inside_basin(system: System, place: LimitSet, size: float) -> float:
    """A radius, halved until its ball or tube is clear of the basin's rim."""
    centres, axes = zip(*((centre, np.linalg.inv(whiten).T) for centre, whiten in frames(system, place)), strict=True)
    steps = CLEARANCE * np.concatenate([axes, -np.array(axes)], axis=1)
    while not _lead_to(system, place, (np.array(centres)[:, None] + size * steps).reshape(-1, system.dimension)).all():
        size /= 2
    return size


def _require_visited(system: System, place: LimitSet, share: float, eps: float) -> None:
    if share < SELDOM:
        raise Refused(
            f"in {system.dimension} variables and at eps = {eps:g}, orbits seldom come near "
            f"{describe(system, place)}; give a condition, such as '{system.names[0]} > 0'"
        )


def _cell(system: System, place: FixedPoint, neighbours: Sequence[LimitSet], eps: float) -> Field:
    """A ball that holds the whole shell, cut off by a plane on the way to each neighbour and to any other rim."""
    frame = whitened(system, place)
    size = np.sqrt(eps) * (np.sqrt(system.dimension) + SHELL)
    points = np.vstack([outline(other) for other in neighbours] or [np.empty((0, system.dimension))])
    typical = np.sqrt(eps) * np.random.default_rng(0).normal(size=(PROBES, system.dimension))
    outside = CLEARANCE * typical[~_lead_to(system, place, frame.to_physical(CLEARANCE * typical))]
    marks = system.box.difference(points, place.position) @ frame.whiten.T
    planes: list[tuple[Array, float]] = []
    for share, group in ((MOST_SHARE, marks), (1 / CLEARANCE**2, outside)):
        for mark in sorted(group, key=np.linalg.norm):
            length = np.linalg.norm(mark)
            if share * length < size and all(normal @ mark < CLEARANCE * reach for normal, reach in planes):
                planes.append((mark / length, share * length))
    held = np.all([typical @ normal < reach for normal, reach in planes], axis=0)
    _require_visited(system, place, held.mean(), eps)
    offsets = offsets_from(system, place.position)
    cuts = (dot(normal @ frame.whiten, offsets) - reach for normal, reach in planes)
    return maximum([frame.radius - size, *cuts])


def arrival_gap(system: System, place: LimitSet, others: Sequence[LimitSet], eps: float) -> Field:
    """A whitened distance that is negative close to an attractor. The region keeps clear of `others`."""
    neighbours = [other for other in (*others, *known_places(system)) if other is not place]
    distance = radius(system, place)
    room = min((distance(outline(other)).min() for other in neighbours), default=np.inf)
    if room == np.inf:
        room = distance(system.sample(64)).mean()
    typical = np.sqrt((system.dimension - 1) * eps)
    size = _inside_basin(system, place, float(np.clip(typical, LEAST_SHARE * room, MOST_SHARE * room)))
    if system.dimension > FEW_VARIABLES and size < typical:
        if isinstance(place, FixedPoint):
            return _cell(system, place, neighbours, eps)
        _require_visited(system, place, chdtr(system.dimension - 1, size**2 / eps), eps)
    return distance - size
