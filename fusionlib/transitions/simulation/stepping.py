"""The compiled inner loop of simulation: many orbits advance side by side, one in each lane, by Heun's method.

Each lane has its own time step, which depends on its state alone and is chosen before the noise is drawn.
"""

from typing import NamedTuple

import numpy as np

from fusionlib.compiling import jit
from fusionlib.transitions.simulation.normals import fill_with_normals
from fusionlib.transitions.systems.expressions.tape import Array, Tape, execute, new_registers

# Why a run stopped.
ARRIVED = 0  # at the target
PASSED = 1  # its score rose above the level
RETURNED = 2  # its radius fell below the core's
CAPPED = 3  # it used up its steps
DIVERGED = 4
EXPIRED = 5  # it used up its time
ELSEWHERE = 6  # it came to rest in another well
SUNK = 7  # its score fell below the floor
RUNNING = -1

LANES = 128  # runs that advance together: their registers still fit the processor's nearest cache
TINY = 1e-200  # keeps a step of 0 finite without a branch, which would stop a loop from being vectorised
RUNAWAY = 1e100  # a size that only a diverging run reaches, yet whose square is finite
NEVER_TOUCHES = 25  # a chance below e⁻²⁵ of touching the target is not worth a random number


class Motion(NamedTuple):
    """The tapes that move a run. All but `velocity` take the variables alone."""

    velocity: Tape  # Stratonovich's, from the variables and the rate of change of each Wiener process
    inputs: int  # of `velocity`
    outlook: Tape  # the time step, and the distance to the target in units of the noise in one unit of time
    longest: float  # step, which is also taken where `outlook` gives none, as where the Jacobian is undefined


class Watch(NamedTuple):
    """What is read of a run now and then.

    To notice a level late biases nothing. But the end of a round trip must be judged alike in all runs that are
    combined, however closely they are watched, so the core has an interval of its own.
    """

    progress: Tape  # the score, the whitened radius, and a gap that is negative in other wells
    interval: int  # steps between readings; 0 for none
    core_interval: int  # a multiple of that


class Stops(NamedTuple):
    """Besides arrival, a run stops at a score above `level` or below `floor`, in the `core`, or after `max_steps`."""

    level: float
    floor: float
    core: float
    max_steps: int


class Runs(NamedTuple):
    """Where runs ended (runs, d), when, after how many steps, why, and the highest score of each."""

    ends: Array
    durations: Array
    steps: np.ndarray
    outcomes: np.ndarray
    peaks: Array


def unstarted(starts: Array) -> Runs:
    """Runs that are still at their `starts` (runs, d)."""
    count = len(starts)
    return Runs(
        np.array(starts), np.zeros(count), np.zeros(count, int), np.full(count, RUNNING), np.full(count, -np.inf)
    )


@jit(inline="always")  # a call would add a third to the cost of a single orbit
def _evaluate(tape: Tape, registers: Array, x: Array, lanes: int) -> None:
    """Run a tape on the first `lanes` columns of `x`. The outputs stay in its registers."""
    for row in range(len(x)):
        for k in range(lanes):
            registers[row, k] = x[row, k]
    execute(tape.instructions, registers, lanes)


@jit()
def _step(
    motion: Motion, registers: Array, x: Array, h: Array, new: Array, lanes: int, random: np.random.Generator
) -> None:
    """Put in `new` the points that steps `h` lead to from x (d, LANES). A step of 0 changes nothing."""
    d = len(x)
    tape = motion.velocity
    for k in range(lanes):
        new[0, k] = 1 / np.sqrt(h[k] + TINY)
    for row in range(d, motion.inputs):
        fill_with_normals(registers[row], lanes, random)
        for k in range(lanes):
            registers[row, k] *= new[0, k]
    _evaluate(tape, registers, x, lanes)
    for row in range(d):
        output = tape.outputs[row]
        for k in range(lanes):
            new[row, k] = x[row, k] + h[k] * registers[output, k]
    # Half a step at the first velocity, and half at that of Euler's prediction, under the same noise.
    _evaluate(tape, registers, new, lanes)
    for row in range(d):
        output = tape.outputs[row]
        for k in range(lanes):
            predicted = registers[row, k]  # to read it from `new` would keep this loop from being vectorised
            corrected = (x[row, k] + predicted + h[k] * registers[output, k]) / 2
            # The model may be undefined at a prediction that has arrived. One that has not diverges a step later.
            new[row, k] = corrected if abs(corrected) < np.inf else predicted


@jit()
def record(
    motion: Motion, starts: Array, frames: int, interval: float, max_steps: int, random: np.random.Generator
) -> tuple[Array, int]:
    """Orbits (runs, frames, d) from `starts` (runs, d), with the time `interval` between frames, and the steps taken.

    It gives up after `max_steps` in all.
    """
    runs, d = starts.shape
    orbits = np.empty((runs, frames, d))
    velocity_registers = new_registers(motion.velocity.initial, LANES)
    outlook_registers = new_registers(motion.outlook.initial, LANES)
    allowed = outlook_registers[motion.outlook.outputs[0]]
    x = np.zeros((d, LANES))
    new = np.zeros((d, LANES))
    h = np.zeros(LANES)
    left = np.zeros(LANES)  # until the next frame
    filled = np.zeros(LANES, np.int64)
    steps = 0
    for first in range(0, runs, LANES):
        lanes = min(LANES, runs - first)
        for k in range(lanes):
            left[k] = 0.0
            filled[k] = 0
            for row in range(d):
                x[row, k] = starts[first + k, row]
        while steps <= max_steps:
            _evaluate(motion.outlook, outlook_registers, x, lanes)
            busy = 0
            for k in range(lanes):
                if left[k] == 0 and filled[k] < frames:
                    for row in range(d):
                        orbits[first + k, filled[k], row] = x[row, k]
                    filled[k] += 1
                    left[k] = interval if filled[k] < frames else 0.0
                h[k] = min(allowed[k] if allowed[k] > 0 else motion.longest, left[k])
                left[k] -= h[k]
                busy += filled[k] < frames
            if not busy:
                break
            _step(motion, velocity_registers, x, h, new, lanes, random)
            x, new = new, x
            steps += busy
    return orbits, steps


@jit(inline="always")
def _outcome(stops: Stops, score: float, radius: float, other_wells: float) -> int:
    """Why a reading stops a run, or RUNNING."""
    if other_wells < 0:
        return ELSEWHERE
    if score > stops.level:
        return PASSED
    if radius < stops.core:
        return RETURNED
    return SUNK if score < stops.floor else RUNNING


@jit()
def _share_after_touching(first: float, last: float, h: float, random: np.random.Generator) -> float:
    """A draw of the share of a step that is left when a Brownian bridge between these distances first touches.

    The ratio of the time before to the time after has an inverse Gaussian distribution.
    """
    ratio = first / last
    shape = first**2 / h
    if 0 < ratio < np.inf and 0 < shape < np.inf:
        ratio = random.wald(ratio, shape)
    return 1 / (1 + ratio) if ratio >= 0 else 0.0


@jit()
def run_until(
    motion: Motion, watch: Watch, stops: Stops, found: Runs, limits: Array, random: np.random.Generator
) -> None:
    """Advance `unstarted` runs in place, each until it arrives, meets one of the `stops`, or has used its time limit.

    The next run then takes its lane. An arrival is interpolated within its step. Nothing is returned, because Ctrl-C
    would crash Python while numba builds a named tuple.
    """
    runs, d = found.ends.shape

    velocity_registers = new_registers(motion.velocity.initial, LANES)
    outlook_registers = new_registers(motion.outlook.initial, LANES)
    progress_registers = new_registers(watch.progress.initial, LANES)
    allowed = outlook_registers[motion.outlook.outputs[0]]
    gaps = outlook_registers[motion.outlook.outputs[1]]
    scores = progress_registers[watch.progress.outputs[0]]
    radii = progress_registers[watch.progress.outputs[1]]
    other_wells = progress_registers[watch.progress.outputs[2]]

    x = np.zeros((d, LANES))
    before = np.zeros((d, LANES))
    h = np.zeros(LANES)
    elapsed = np.zeros(LANES)
    limit = np.zeros(LANES)
    last_gaps = np.zeros(LANES)
    sizes = np.zeros(LANES)
    eventful = np.zeros(LANES, np.bool_)
    occupant = np.zeros(LANES, np.int64)  # the run in each lane
    began_at = np.zeros(runs, np.int64)  # on the clock
    lanes = 0
    begun = 0
    clock = 0
    longest = motion.longest
    period = watch.interval or 16  # steps between refills
    while lanes or begun < runs:
        refill = clock % period == 0
        while refill and lanes < LANES and begun < runs:
            occupant[lanes] = begun
            began_at[begun] = clock
            limit[lanes] = limits[begun]
            last_gaps[lanes] = np.inf
            elapsed[lanes] = h[lanes] = 0.0
            for row in range(d):
                x[row, lanes] = before[row, lanes] = found.ends[begun, row]
            lanes += 1
            begun += 1

        _evaluate(motion.outlook, outlook_registers, x, lanes)
        reading = refill and watch.interval > 0
        at_core = clock % watch.core_interval == 0
        if reading:
            _evaluate(watch.progress, progress_registers, x, lanes)

        # These loops are vectorised, and spare most lanes the one that follows.
        for k in range(lanes):
            sizes[k] = 0.0
        for row in range(d):
            for k in range(lanes):
                sizes[k] += abs(x[row, k])
        events = 0
        due = reading or (refill and clock >= stops.max_steps)
        for k in range(lanes):
            clear = 2 * gaps[k] * last_gaps[k] > NEVER_TOUCHES * h[k]
            eventful[k] = due | (not (clear & (elapsed[k] < limit[k]) & (sizes[k] < RUNAWAY)))
            events += eventful[k]

        for k in range(lanes - 1 if events else -1, -1, -1):
            if not eventful[k]:
                continue
            run = occupant[k]
            outcome = RUNNING
            undone = 0.0  # the share of the last step that came after the arrival
            # A Brownian bridge between two points outside the target touches it with the chance e^(−exponent).
            exponent = 2 * gaps[k] * last_gaps[k] / h[k]
            if gaps[k] <= 0 or (exponent < NEVER_TOUCHES and random.random() < np.exp(-exponent)):
                outcome = ARRIVED
                undone = _share_after_touching(last_gaps[k], abs(gaps[k]), h[k], random)
            elif not sizes[k] < RUNAWAY or np.isnan(gaps[k]):
                outcome = DIVERGED
                undone = 1.0
            elif elapsed[k] >= limit[k]:
                outcome = EXPIRED
            elif reading:
                found.peaks[run] = max(found.peaks[run], scores[k])
                outcome = _outcome(stops, scores[k], radii[k] if at_core else np.inf, other_wells[k])
            if outcome == RUNNING and clock - began_at[run] >= stops.max_steps:
                outcome = CAPPED
            if outcome == RUNNING:
                continue
            found.outcomes[run] = outcome
            found.steps[run] = clock - began_at[run]
            found.durations[run] = elapsed[k] - undone * h[k]
            # The last lane, which has been looked at already, moves into this one's place.
            lanes -= 1
            for row in range(d):
                found.ends[run, row] = before[row, k] + (
                    0.0 if undone == 1 else (1 - undone) * (x[row, k] - before[row, k])
                )
                x[row, k] = x[row, lanes]
            occupant[k] = occupant[lanes]
            elapsed[k] = elapsed[lanes]
            limit[k] = limit[lanes]
            allowed[k] = allowed[lanes]
            gaps[k] = gaps[lanes]

        for k in range(lanes):
            last_gaps[k] = gaps[k]
        for k in range(lanes):
            step = allowed[k]
            h[k] = min(step if (step > 0) & (step < longest) else longest, limit[k] - elapsed[k])
        for k in range(lanes):
            elapsed[k] += h[k]
        _step(motion, velocity_registers, x, h, before, lanes, random)
        x, before = before, x
        clock += 1
