"""The part of a well on which the PINN is trained: the cells of a lattice where V is below some level.

Every optimal path into such a set comes from inside it, so the Hamilton–Jacobi equation needs no boundary condition.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.integrate import LSODA
from scipy.spatial import KDTree

from fusionlib.results import Frozen
from fusionlib.transitions.dynamics.exits import find_exits
from fusionlib.transitions.landscapes.admission import barrier_bound
from fusionlib.transitions.landscapes.pinn.network import Network
from fusionlib.transitions.landscapes.pinn.scaling import Scaling
from fusionlib.transitions.landscapes.result import FARTHEST, NotConverged
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.wells.whitening import Whitened

CELLS = {1: 200, 2: 1500, 3: 3000}  # in a region, by the number of variables
FEWEST_CELLS = 20  # a region with fewer has collapsed
SPARSEST = 1000  # lattice nodes for each cell, past which a region is only scattered pieces
JITTER = 0.4  # of a sample about its cell's centre, in cells: enough to hide the lattice
SLACK = 0.8  # in cells: a node this near an old centre counts as inside the old region

MOST_GROWTH = 1.25  # of the volume in one stage, since V beyond the region is only extrapolated
LEAST_RISE = 1.04  # of the top in one stage, so that one low spot on the edge cannot stall it
EDGE_QUANTILE = 0.05  # stands for the least V on the edge, and is steadier

CLEAR_OF_THE_RIM = 0.7  # of the barrier: a lower region is inside the basin, so its points need not be followed
DRIFT_TIME = 4  # e-foldings of the slowest saddle, after which a point has shown its side
DRIFT_STEPS = 2000  # bounds the work on a stiff model
DRIFT_ACCURACY = 1e-3  # as a share of the well's size: only the side matters
DRIFT_LIMIT = 8  # the radius at which orbits are halted, before they can blow up
MIRRORED = 0.5  # the length of a saddle's descent that is straight enough to mirror


@dataclass(frozen=True, eq=False)
class Region(Frozen):
    """The centres `x` (n, d) of cells where V < `top`, and the `volume` of one cell."""

    x: Array
    volume: float
    top: float

    def side(self, scaling: Scaling) -> float:
        """The length of a cell."""
        return float(self.volume / np.linalg.det(scaling.spread)) ** (1 / self.x.shape[1])

    def gaps(self, scaling: Scaling, x: Array, limit: float = np.inf) -> Array:
        """The distance from each point to the nearest centre; infinite beyond `limit`."""
        gaps, _ = KDTree(self.x @ scaling.shrink).query(x @ scaling.shrink, distance_upper_bound=limit)
        return gaps

    def sample(self, scaling: Scaling, count: int, random: np.random.Generator) -> Array:
        """Points (count, d) spread evenly over the cells, and a little beyond them."""
        x = np.resize(random.permutation(self.x), (count, self.x.shape[1]))
        return x + JITTER * self.side(scaling) * random.normal(size=x.shape) @ scaling.spread

    def recut(
        self,
        frame: Whitened,
        network: Network,
        random: np.random.Generator,
        *,
        ceiling: float,
        reach: float,
        grow: bool = False,
    ) -> Region:
        """The cells of a fresh lattice, within `reach` of these, that have V < `ceiling` and join the attractor.

        With `grow`, the ceiling is lowered to what one stage of training can be trusted with.
        """
        scaling = network.scaling
        d = self.x.shape[1]
        volume = self.volume * len(self.x) / CELLS[d]
        side = replace(self, volume=volume).side(scaling)
        lattice = self._lattice(scaling, side, reach, random)
        x = lattice.reshape(-1, d)

        gaps = self.gaps(scaling, x, limit=reach + SLACK * max(side, self.side(scaling)))
        near = np.isfinite(gaps)
        values = np.full(len(x), np.inf)
        values[near] = network.values(x[near])
        inside = values < ceiling
        if not (grow and ceiling < CLEAR_OF_THE_RIM * barrier_bound(frame.system, frame.home) < np.inf):
            inside[inside] = self._in_basin(frame, scaling, x[inside])
        values[~inside] = np.inf

        if grow:  # lowest V first, and no higher than V at the edge of reach
            by_volume = np.quantile(values, min(1, MOST_GROWTH * CELLS[d] / len(x)), method="lower")
            edge = near & (gaps > gaps[near].max() - side)
            by_reach = np.quantile(values[edge], EDGE_QUANTILE, method="lower")
            ceiling = min(ceiling, by_volume, max(LEAST_RISE * self.top, by_reach))
        pieces, _ = ndimage.label((values < ceiling).reshape(lattice.shape[:-1]), np.ones((3,) * d))
        pieces = pieces.ravel()
        kept = (pieces == pieces[np.argmin(values)]) & (pieces > 0)
        if kept.sum() < FEWEST_CELLS:
            raise NotConverged("its region has collapsed")
        return Region(x[kept], volume, float(ceiling))

    def _lattice(self, scaling: Scaling, side: float, reach: float, random: np.random.Generator) -> Array:
        """Nodes (n₁, …, d) that cover the region and `reach` around it. A random shift varies them from cut to cut."""
        scaled = self.x @ scaling.shrink
        d = scaled.shape[1]
        corner = scaled.min(axis=0) - reach - side * (1 + random.random(d))
        shape = ((scaled.max(axis=0) + reach - corner) / side).astype(int) + 2
        if shape.prod() > SPARSEST * CELLS[d]:
            raise NotConverged("its region has fallen apart")
        indices = np.indices(tuple(shape)).reshape(d, -1).T
        return ((corner + side * indices) @ scaling.spread).reshape(*shape, d)

    def _in_basin(self, frame: Whitened, scaling: Scaling, x: Array) -> np.ndarray:
        """Which points, all near the region, the drift does not carry away over a saddle."""
        ways = find_exits(frame.system, frame.home)
        if not ways or not len(x):
            return frame.system.distance(frame.to_physical(x), frame.home.position) < FARTHEST
        inner = [self.x]
        outer = []
        for way in ways:
            saddle = frame.from_physical(way.saddle.position)
            away = frame.from_physical(np.vstack([orbit.points for orbit in way.descents]))
            outer.append(away)
            # The descent's mirror image stands for the basin where the region has not reached the saddle yet.
            inner.append(2 * saddle - away[scaling.radius(away, saddle) < MIRRORED])
        duration = DRIFT_TIME / min(way.saddle.eigenvalues[-1].real for way in ways)
        ends = self._drifted(frame, scaling, x, duration)
        _, nearest = KDTree(np.vstack(inner + outer) @ scaling.shrink).query(ends @ scaling.shrink)
        return nearest < sum(map(len, inner))

    def _drifted(self, frame: Whitened, scaling: Scaling, x: Array, duration: float) -> Array:
        """Where the drift takes points (n, d) in `duration`."""
        d = x.shape[1]

        def drift(_: float, state: Array) -> Array:
            points = state.reshape(-1, d)
            brake = np.clip(DRIFT_LIMIT - scaling.radius(points), 0, 1)
            return np.nan_to_num(frame.drift(points) * brake[:, None]).ravel()

        atol = DRIFT_ACCURACY * np.sqrt(self.top)
        solver = LSODA(drift, 0, x.ravel(), duration, atol=atol, lband=d - 1, uband=d - 1)
        for _ in range(DRIFT_STEPS):
            if solver.status != "running":
                break
            solver.step()
        return solver.y.reshape(-1, d)
