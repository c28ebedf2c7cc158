"""How firmly a path is a minimum of the action."""

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cholesky_banded
from scipy.sparse.linalg import eigsh

from fusionlib.transitions.paths.minima import Minimum
from fusionlib.transitions.paths.solver.action import Trial
from fusionlib.transitions.paths.solver.assembly import banded
from fusionlib.transitions.paths.solver.curves import node_times
from fusionlib.transitions.paths.solver.ends import well_units
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System, remembered

SLACK = 2e-3  # of relative curvature, by which the free shift in time may come out negative
BELOW_ZERO = -0.05  # the relative curvature near which modes are sought; at 0 the shift in time is singular
LIKE_A_SHIFT = 0.6  # cosine between a mode and the path's velocity


def _hessians(path: Minimum) -> tuple[Array, Array]:
    """The action's Hessian and Gauss–Newton's part of it, in LAPACK's lower banded form."""
    expansion = Trial(path.problem, path.curve).expansion
    d = path.problem.system.dimension
    positive = banded(expansion.positive, d)
    return positive + banded(expansion.rest, d), positive


def is_minimum(path: Minimum) -> bool:
    """Whether no small change lowers the action. A symmetric path is stationary even where a curved one is cheaper."""
    whole, positive = _hessians(path)
    try:
        cholesky_banded(whole + SLACK * positive, lower=True)
    except LinAlgError:
        return False
    return True


@remembered
def stiffness(system: System, path: Minimum) -> float:
    """The action's least curvature at a path, as a share of what it would be if the model were linear.

    It is 1 for a linear model, 0 where paths bifurcate, and negative for a path that is not a minimum.
    """
    whole, positive = _hessians(path)
    scale = sparse.diags(positive[0] ** -0.5)

    def unpacked(band: Array) -> sparse.spmatrix:
        lower = sparse.dia_matrix((band, -np.arange(len(band))), shape=2 * band.shape[1:])
        return (scale @ (lower + sparse.triu(lower.T, 1)) @ scale).tocsc()

    start = np.random.default_rng(0).normal(size=positive.shape[1])
    curvatures, modes = eigsh(unpacked(whole), 2, unpacked(positive), sigma=BELOW_ZERO, v0=start, tol=1e-4)

    # Shifting a path in time costs little or nothing, and is no bifurcation.
    times = node_times(path.curve.knots)
    shapes = np.array([path.curve(times, 1), *(scale @ modes).T.reshape(2, len(times), -1)])
    shapes = shapes @ well_units(system, path.problem.home).T * np.sqrt(np.gradient(times))[:, None]
    shapes /= np.linalg.norm(shapes, axis=(1, 2), keepdims=True)
    likeness = np.abs(np.sum(shapes[1:] * shapes[0], axis=(1, 2)))
    return float(curvatures[likeness.argmin()] if likeness.max() > LIKE_A_SHIFT else curvatures.min())
