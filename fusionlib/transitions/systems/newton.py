"""Newton's method for the zeros of a drift, compiled, from many starts at once. Lengths are in units of `width`."""

import numpy as np

from fusionlib.compiling import jit
from fusionlib.transitions.systems.elimination import solved
from fusionlib.transitions.systems.expressions.tape import Array, Tape, evaluate

SAME_POINT = 1e-6
SETTLED = 1e-11  # the last step
LONGEST_STEP = 0.25
FARTHEST = 5  # from its start, beyond which an iteration is given up
ITERATIONS = 100  # far from a cubic's zeros, each step gains only a third
NUDGE = 1e-9  # of the typical rate: what a singular Jacobian is given in its flat direction


@jit()
def _at(tape: Tape, points: Array) -> Array:
    return evaluate(tape.instructions, tape.initial, tape.outputs, points)


@jit()
def steps(drift: Tape, jacobian: Tape, width: Array, rate: float, points: Array) -> Array:
    """The step (m, d) from each of some points, for a drift of the typical `rate`."""
    count, d = points.shape
    speeds = _at(drift, points).reshape(count, d, 1)
    slopes = _at(jacobian, points).reshape(count, d, d)
    for k, i in np.ndindex(count, d):
        speeds[k, i, 0] /= -width[i]
        for j in range(d):
            slopes[k, i, j] *= width[j] / width[i]
    return solved(slopes, speeds, NUDGE * rate).reshape(count, d)


@jit()
def roots(drift: Tape, jacobian: Tape, width: Array, rate: float, starts: Array) -> Array:
    """The zeros that are reached from `starts` (m, d); NaN where none is."""
    count, d = starts.shape
    found = np.full((count, d), np.nan)
    points = starts.copy()  # those still going are kept at the front
    origins = np.arange(count)
    reaches = np.full(count, LONGEST_STEP)
    lengths = np.empty(count)
    for _ in range(ITERATIONS):
        trials = steps(drift, jacobian, width, rate, points[:count])
        for k in range(count):
            lengths[k] = 0.0
            for i in range(d):
                lengths[k] += trials[k, i] ** 2
            lengths[k] = np.sqrt(lengths[k])
            for i in range(d):
                trials[k, i] = points[k, i] + trials[k, i] * width[i] * min(1.0, reaches[k] / lengths[k])
        speeds = _at(drift, trials)
        going = 0
        for k in range(count):
            speed = travelled = 0.0
            for i in range(d):
                speed += (speeds[k, i] / width[i]) ** 2
            defined = np.isfinite(speed)  # if not, the point stays and tries a shorter step
            for i in range(d):
                points[going, i] = trials[k, i] if defined else points[k, i]
                travelled += ((points[going, i] - starts[origins[k], i]) / width[i]) ** 2
            if lengths[k] < SETTLED and speed < (SAME_POINT * rate) ** 2:
                for i in range(d):
                    found[origins[k], i] = points[going, i]
            elif np.isfinite(lengths[k]) and travelled < FARTHEST**2:
                origins[going] = origins[k]
                reaches[going] = min(2 * reaches[k], LONGEST_STEP) if defined else reaches[k] / 4
                going += 1
        count = going
        if not count:
            break
    return found
