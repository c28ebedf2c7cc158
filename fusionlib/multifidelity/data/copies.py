"""Which points are the same run, though one file may hold fewer digits of it than another."""

import numpy as np

_REACH = 0.008  # of an input's range. Points further apart are two runs, as 0.4 and 0.41 are on a grid of 101 values.
_NEIGHBOURS = 4  # the nearest that are tried
_SINGLE_PRECISION = 2e-7


def copies(x: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """For each row of `x` (m, d), the number of a row of `runs` (n, d) that equals it but for rounding, or else −1.

    >>> copies(np.array([[0.12345], [0.126], [0.3]]), np.array([[0.0], [0.12], [1.0]]))
    array([ 1, -1, -1])
    """
    from scipy.spatial import KDTree  # slow to import

    found = np.full(len(x), -1)
    if not len(x) or not len(runs):
        return found
    both = np.vstack([x, runs])
    reach = _REACH * np.ptp(both, axis=0) + _SINGLE_PRECISION * np.abs(both).max(0)
    reach[reach == 0] = 1
    _, nearest = KDTree(runs / reach).query(x / reach, k=_NEIGHBOURS, p=np.inf, distance_upper_bound=1)
    for row, rank in np.argwhere(nearest < len(runs)):
        run = nearest[row, rank]
        if found[row] < 0 and all(map(_same_but_for_rounding, x[row], runs[run], strict=True)):
            found[row] = run
    return found


def _same_but_for_rounding(first: float, second: float) -> bool:
    slack = _SINGLE_PRECISION * abs(first)
    gap = abs(first - second)
    return gap <= slack or gap <= max(_last_digit(first), _last_digit(second)) / 2 + slack


def _last_digit(value: float) -> float:
    """The worth of the last digit that a number needs: 0.01 for 0.12, and 1e18 for 2.5e19."""
    digits, exponent = np.format_float_scientific(value, trim="-").split("e")
    return 10.0 ** (int(exponent) - len(digits.partition(".")[2]))
