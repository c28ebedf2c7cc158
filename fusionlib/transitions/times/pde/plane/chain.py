"""Solve with the generator without losing digits, however rare the passages are.

One node of each well is an anchor. Orbits soon come to an anchor, a target or a wall, so the matrix of the other nodes
is well conditioned. It gives the rates of a small Markov chain on the anchors, which is solved with no subtraction.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from fusionlib.errors import Refused
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.times.pde.plane.generator import Generator
from fusionlib.transitions.times.pde.plane.stencils import REACH

PIVOT_THRESHOLD = 1e-3  # keep to the diagonal unless it is this small: other pivots fill the factors in
TINY = 1e-300  # stands for the rate out of a node that nothing leaves
SMALLEST_PIECE = 48  # nodes: to cut further would cost more than it saves


def _dissected(places: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
    """Some `nodes`, with their `places` (n, 2) on the mesh, in the order of George's nested dissection.

    A band as wide as the stencils' reach cuts them in two, and comes after both halves, which are cut in turn.
    The factors then fill in far less than under SuperLU's own orderings.
    """
    if len(nodes) <= SMALLEST_PIECE:
        return [nodes]
    offsets = places[nodes] - np.median(places[nodes], axis=0).astype(int)
    bands = np.abs(offsets) <= REACH // 2
    axis = bands.sum(axis=0).argmin()
    halves = (nodes[~bands[:, axis] & (side * offsets[:, axis] > 0)] for side in (-1, 1))
    return [*(piece for half in halves for piece in _dissected(places, half)), nodes[bands[:, axis]]]


def _elimination_order(generator: Generator) -> np.ndarray:
    """The numbers of all the nodes. Those along the seam of an angle join its two ends, so they come last."""
    places = np.argwhere(generator.active)
    seam = ((places < REACH) & [axis.span.periodic for axis in generator.mesh.axes]).any(axis=1)
    return np.concatenate([*_dissected(places, np.flatnonzero(~seam)), np.flatnonzero(seam)])


def _stays(rates: Array, exits: Array) -> Array:
    """The mean time (k, k) that a chain spends in each state, from each, by Grassmann, Taksar and Heyman's rule.

    The rate out of a state is always the sum of its `rates` (k, k) to the others and its `exits` (k,).
    """
    count = len(exits)
    table = np.column_stack([rates, exits, np.eye(count)])
    for state in range(count):
        table[state, state] = 0
        table[state] /= table[state, : count + 1].sum() or TINY
        into = table[:, state].copy()
        table[:, state] = 0
        table += np.outer(into, table[state])
    return table[:, count + 1 :]


class Chain:
    """A generator, reduced to its k anchors and its e ends: the targets, and last the walls.

    Args:
        generator: On n nodes.
        wells: A point (m, d) of each attractor. Those on active nodes are the anchors.
        restarts: For each node of the mesh, the number of the well in which an orbit starts afresh if it passes a wall
            there. Unlike reflection, that makes no false trap where the drift points out. By default it is lost.

    Attributes:
        wells: The number of each anchor's well.
        hits: The chance (n, k + e) that each anchor or end is the first that an orbit from a node comes to.
        rates: From each anchor to the others and to the ends, (k, k + e), per unit of time spent on the anchor.
    """

    def __init__(self, generator: Generator, wells: Array, restarts: np.ndarray | None = None) -> None:
        self.generator = generator
        mesh = generator.mesh
        nodes = np.where(mesh.holds(wells), generator.numbers[mesh.nearest(wells)], -1)
        firsts = np.sort(np.unique(nodes, return_index=True)[1])
        self.wells = firsts[nodes[firsts] >= 0]
        self._anchors = nodes[self.wells]
        order = _elimination_order(generator)
        self._others = order[~np.isin(order, self._anchors)]

        columns = np.column_stack([generator.matrix[:, self._anchors].toarray(), generator.arrivals, generator.losses])
        if restarts is not None and len(self.wells):
            anchor = np.argmax(nodes[:, None] == self._anchors, axis=1)[restarts[generator.active]]
            columns[np.arange(len(columns)), anchor] += generator.losses
            columns[:, -1] = 0
        self._factorise()
        self.hits = np.zeros(columns.shape)
        self.hits[self._others] = self._factors.solve(self._scale[:, None] * columns[self._others])
        self.rates = columns[self._anchors] + generator.matrix[self._anchors] @ self.hits
        np.fill_diagonal(self.rates, 0)
        self.hits[self._anchors, np.arange(len(self.wells))] = 1

    def _factorise(self) -> None:
        check_patience()
        inner = self.generator.matrix[self._others][:, self._others]
        self._scale = 1 / np.maximum(np.abs(inner.diagonal()), TINY)
        scaled = (sparse.diags(-self._scale) @ inner).tocsc()
        try:
            self._factors = splu(scaled, "NATURAL", diag_pivot_thresh=PIVOT_THRESHOLD, options={"SymmetricMode": True})
        except RuntimeError as singular:  # SuperLU's word for it
            raise Refused(
                "the PDE is singular: there are places that neither drift nor noise leads out of"
            ) from singular

    @cached_property
    def _anchor_stays(self) -> Array:
        count = len(self.wells)
        return _stays(self.rates[:, :count], self.rates[:, count:].sum(axis=1))

    def _spread(self, at_anchors: Array, starts: Array) -> Array:
        """The time (n,) spent at each node by orbits that set out from the anchors and from `starts` (n,)."""
        sources = starts + at_anchors @ self.generator.matrix[self._anchors]
        times = np.empty(len(starts))
        times[self._others] = self._scale * self._factors.solve(sources[self._others], "T")
        times[self._anchors] = at_anchors
        return times

    def occupation(self, starts: Array) -> Array:
        """The mean time (n,) spent at each node before the end, by an orbit that starts with the chances `starts`."""
        return self._spread(starts @ self.hits[:, : len(self.wells)] @ self._anchor_stays, starts)

    def stationary(self, root: int = 0) -> Array:
        """The share (n,) of a long time that is spent at each node, if all orbits come back to the anchor `root`."""
        others = np.delete(np.arange(len(self.wells)), root)
        stays = _stays(self.rates[np.ix_(others, others)], self.rates[others, root])
        at_anchors = np.insert(self.rates[root, others] @ stays, root, 1)
        times = self._spread(at_anchors / at_anchors.max(), np.zeros(len(self.hits)))
        return times / times.sum()

    def well_times(self, times: Array) -> Array:
        """The `times` (n,) at the nodes, shared among the anchors (k,) that orbits go to from there."""
        return times @ self.hits[:, : len(self.wells)]

    def chances(self) -> Array:
        """The chance (n, e) of each end, from each node."""
        count = len(self.wells)
        return self.hits[:, count:] + self.hits[:, :count] @ (self._anchor_stays @ self.rates[:, count:])

    def fluxes(self, times: Array) -> Array:
        """The passages (k, k + e) from each anchor to the others and the ends, given the `times` (n,) at the nodes."""
        return times[self._anchors, None] * self.rates
