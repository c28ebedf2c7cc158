"""The compiled sums behind Newton's step: over the Gauss points of each element, and then over the elements.

An element's unknowns are the d coordinates of each of its nodes in turn. Neighbours share one node.
"""

import numpy as np

from fusionlib.compiling import jit
from fusionlib.transitions.paths.solver.curves import SLOPES, VALUES
from fusionlib.transitions.systems.expressions.tape import Array


@jit(fastmath={"contract"})
def residual_maps(halves: Array, weights: Array, precision: Array, h_px: Array) -> tuple[Array, Array]:
    """An `Expansion`'s `linearised` and `weighted`, for elements that last twice `halves`."""
    count, points, d, _ = h_px.shape
    nodes = VALUES.shape[1]
    linearised = np.empty((count, points * d, nodes * d))
    weighted = np.zeros_like(linearised)
    for e, q in np.ndindex(count, points):
        for i in range(d):
            for node in range(nodes):
                for j in range(d):
                    linearised[e, q * d + i, node * d + j] = -VALUES[q, node] * h_px[e, q, i, j]
                linearised[e, q * d + i, node * d + i] += SLOPES[q, node] / halves[e]
        for i in range(d):
            for j in range(d):
                factor = weights[e, q] * precision[e, q, i, j]
                for column in range(nodes * d if factor else 0):
                    weighted[e, q * d + i, column] += factor * linearised[e, q * d + j, column]
    return linearised, weighted


@jit()
def summed(vectors: Array, d: int) -> Array:
    """The elements' `vectors`, added up along the curve."""
    count, size = vectors.shape
    total = np.zeros(count * (size - d) + d)
    for e in range(count):
        for i in range(size):
            total[e * (size - d) + i] += vectors[e, i]
    return total


@jit()
def banded(matrices: Array, d: int) -> Array:
    """The elements' symmetric `matrices`, added up along the curve, in LAPACK's lower banded form."""
    count, size, _ = matrices.shape
    columns = np.zeros((count * (size - d) + d, size))
    for e in range(count):
        for j in range(size):
            for i in range(j, size):
                columns[e * (size - d) + j, i - j] += matrices[e, i, j]
    return columns.T
