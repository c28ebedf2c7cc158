"""An exponential that compiled loops can vectorise. The C library's takes most of a kernel's time, as they cannot."""

import math

import numpy as np

from fusionlib.compiling import ROUNDER, jit

_LARGEST = 200.0  # products of values below exp(−200) underflow, which is slow
_LN2_HIGH = 0.693145751953125  # ln 2 in two parts, the first so short that its whole multiples are exact
_LN2_LOW = 1.42860682030941723212e-6
_EXPONENT_BIAS = 1023
_MANTISSA_BITS = 52
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))  # the next term is below 2e-16


@jit(fastmath={"contract"}, forceinline=True)
def decay(x: float) -> float:
    """exp(−x) for x ≥ 0, as 2ⁿ exp(r) with |r| ≤ ½ ln 2. It stays at exp(−200) beyond 200."""
    x = _LARGEST if x > _LARGEST else x
    rounded = ROUNDER - x * (1 / math.log(2))
    n = rounded - ROUNDER
    r = (-x - n * _LN2_HIGH) - n * _LN2_LOW
    series = 0.0
    for power in range(len(_TAYLOR)):
        series = series * r + _TAYLOR[power]
    bits = (np.float64(rounded).view(np.int64) + _EXPONENT_BIAS) << _MANTISSA_BITS
    return series * np.int64(bits).view(np.float64)
