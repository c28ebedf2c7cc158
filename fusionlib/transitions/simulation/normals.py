"""Standard normal numbers, four from each uniform one. NumPy's would cost more than all the rest of a time step.

Thirteen bits choose one of 8,192 equally likely slices of the distribution. A slice in the body stands for itself by
its root mean square, so the variance is exact. The tails, on which rare events depend, are drawn exactly.
"""

import math

import numpy as np
from scipy.special import ndtri

from fusionlib.compiling import jit
from fusionlib.transitions.systems.expressions.tape import Array

BITS = 13
PER_DRAW = 4  # a uniform number has 53 bits
TAIL_SLICES = 16  # on each side; the widest of the others spans 0.02
SLICES = 2**BITS
TAIL = float(-ndtri(TAIL_SLICES / SLICES))


def _slice_values() -> Array:
    """The value of each slice, and an infinity for those of the tails."""
    edges = ndtri(np.arange(TAIL_SLICES, SLICES - TAIL_SLICES + 1) / SLICES)
    mean_squares = 1 - SLICES * np.diff(edges * np.exp(-(edges**2) / 2)) / math.sqrt(2 * math.pi)
    body = np.sign(edges[1:] + edges[:-1]) * np.sqrt(mean_squares)
    return np.pad(body, TAIL_SLICES, constant_values=(-np.inf, np.inf))


VALUES = _slice_values()


@jit()
def _from_tail(random: np.random.Generator) -> float:
    """A normal number above `TAIL`: its square is drawn as an exponential one, and thinned."""
    while True:
        value = math.sqrt(TAIL**2 + 2 * random.standard_exponential())
        if random.random() * value < TAIL:
            return value


@jit()
def fill_with_normals(out: Array, count: int, random: np.random.Generator) -> None:
    """Write `count` normal numbers into `out`, whose length is a multiple of `PER_DRAW`."""
    for draw in range((count + PER_DRAW - 1) // PER_DRAW):
        bits = np.int64(random.random() * 2.0**53)
        for k in range(PER_DRAW):
            out[np.uint64(PER_DRAW * draw + k)] = VALUES[np.uint64((bits >> (BITS * k)) & (SLICES - 1))]
    tails = 0
    for k in range(count):  # which is vectorised, and most often spares the next loop
        tails += abs(out[k]) > TAIL
    for k in range(count if tails else 0):
        if abs(out[k]) > TAIL:
            out[k] = math.copysign(_from_tail(random), out[k])
