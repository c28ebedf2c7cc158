"""Many small linear systems at once. With two or three unknowns, LAPACK's calls would cost ten times the arithmetic."""

import numpy as np

from fusionlib.compiling import jit
from fusionlib.transitions.systems.expressions.tape import Array


@jit()
def solved(matrices: Array, right: Array, for_zero: float) -> Array:
    """A⁻¹B (m, d, k) for `matrices` A (m, d, d) and `right` sides B (m, d, k), by Gauss–Jordan with partial pivoting.

    An entry of A that is not finite counts as zero, and a pivot of zero is replaced by `for_zero`.
    """
    count, d, sides = right.shape
    solutions = np.empty_like(right)
    table = np.empty((d, d + sides))
    for k in range(count):
        for i in range(d):
            for j in range(d):
                table[i, j] = matrices[k, i, j] if np.isfinite(matrices[k, i, j]) else 0.0
            for j in range(sides):
                table[i, d + j] = right[k, i, j]
        for i in range(d):
            pivot = i
            for row in range(i + 1, d):
                if abs(table[row, i]) > abs(table[pivot, i]):
                    pivot = row
            for j in range(i, d + sides):
                table[i, j], table[pivot, j] = table[pivot, j], table[i, j]
            table[i, i] = table[i, i] or for_zero
            for row in range(d):
                if row != i:
                    factor = table[row, i] / table[i, i]
                    for j in range(i + 1, d + sides):
                        table[row, j] -= factor * table[i, j]
        for i in range(d):
            for j in range(sides):
                solutions[k, i, j] = table[i, d + j] / table[i, i]
    return solutions


@jit()
def inverted(matrices: Array, units: Array) -> Array:
    """The inverses of `matrices` (m, d, d), with pivots chosen as if each row were in its `units`. NaN if singular."""
    scaled = np.empty_like(matrices)
    identities = np.empty_like(matrices)
    for k, i, j in np.ndindex(matrices.shape):
        scaled[k, i, j] = matrices[k, i, j] / units[i]
        identities[k, i, j] = (i == j) / units[i]
    return solved(scaled, identities, np.nan)
