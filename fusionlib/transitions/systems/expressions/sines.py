"""A sine that compiled loops can vectorise. The C library's takes half the time of simulating a model that has one."""

import math
from decimal import Decimal

import numpy as np

from fusionlib.compiling import ROUNDER, jit

LARGEST_ANGLE = 1e6  # beyond this, the multiples below are no longer exact
# π/2 in three parts, the first two so short that their whole multiples are exact.
_QUARTER_TURN = Decimal("1.570796326794896619231321691639751442098584699687")
_HIGH = math.floor(_QUARTER_TURN * 2**32) / 2**32
_MIDDLE = math.floor((_QUARTER_TURN - Decimal(_HIGH)) * 2**64) / 2**64
_LOW = float(_QUARTER_TURN - Decimal(_HIGH) - Decimal(_MIDDLE))
# Taylor's series in r², after their first terms. The next are below 1e-17 at π/4.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))


@jit(fastmath={"contract"}, forceinline=True)
def turned_sine(x: float, quarter_turns: int) -> float:
    """sin(x + quarter_turns·π/2) for |x| ≤ `LARGEST_ANGLE`, from x = n·π/2 + r with |r| ≤ π/4."""
    rounded = ROUNDER + x * (2 / math.pi)
    n = rounded - ROUNDER
    r = x - n * _HIGH - n * _MIDDLE - n * _LOW
    square = r * r
    sine = 0.0
    cosine = 0.0
    for k in range(len(_SINE)):
        sine = (sine + _SINE[k]) * square
        cosine = (cosine + _COSINE[k]) * square
    quadrant = np.float64(rounded).view(np.int64) + quarter_turns
    value = 1 + cosine if quadrant & 1 else r + r * sine
    return -value if quadrant & 2 else value
