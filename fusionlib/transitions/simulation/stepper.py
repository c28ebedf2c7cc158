"""A system made ready for the compiled loop."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.fates import LimitSet
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.simulation import stepping
from fusionlib.transitions.simulation.approach import FAR, Approach, approach
from fusionlib.transitions.simulation.pacing import Pace, time_step
from fusionlib.transitions.simulation.stepping import CAPPED, DIVERGED, Runs, Watch
from fusionlib.transitions.systems.expressions.fields import compiled, dot
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.wells.targets import Target

MAX_WORK = 2e9  # steps in one call, so that a hopeless request is refused and does not hang
SPELL = 4e6  # steps between looks at the patience that is left: a fraction of a second


class Diverged(Refused):
    """Runs left the region where the model is finite. A shorter time step may cure it."""


class Capped(Refused):
    """Runs used up their steps."""


class Stepper:
    """A system at the noise strength `eps`, whose runs end at any `goal`. It is only arrays, so is cheap to send."""

    def __init__(self, system: System, eps: float, pace: Pace, goal: Target | None = None) -> None:
        columns = [column for column in system.noise_columns if eps and any(entry.constant != 0 for entry in column)]
        kicks = system.extra_inputs(len(columns))
        velocities = []
        for axis, correction in enumerate(system.noise_drift("stratonovich")):
            noises = [math.sqrt(eps) * column[axis] for column in columns]
            # With noise like √x, a finite step can overshoot an edge that the true process never crosses.
            velocities.append(
                system.drift_fields[axis] + dot([eps, *kicks], [correction, *noises]).with_floored_roots()
            )
        step = time_step(system, eps, pace, [goal.gap] if goal and not goal.attractors else [])
        near = approach(system, goal, eps, pace) if goal else Approach(system.constant(FAR), step)
        outlook = [step.apply("min", near.step).with_floored_roots(), near.distance.with_floored_roots()]
        inputs = system.dimension + len(kicks)
        self.pace = pace
        self.motion = stepping.Motion(
            compiled(velocities, inputs).tape, inputs, compiled(outlook).tape, float(pace.longest)
        )
        self._no_watch = Watch(compiled([system.constant(0)] * 3).tape, interval=0, core_interval=1)

    def record(
        self, starts: Array, random: np.random.Generator, *, frames: int, interval: float, max_steps: float = MAX_WORK
    ) -> Array:
        """Orbits (runs, frames, d) from `starts` (runs, d), with the time `interval` between frames."""
        check_patience()
        orbits, steps = stepping.record(self.motion, np.array(starts), frames, float(interval), int(max_steps), random)
        if steps > max_steps:
            raise Capped(
                f"the duration is too long to simulate: it needs over {max_steps:.0e} steps, "
                "since the model is stiff, or orbits run away"
            )
        return orbits

    def run(
        self,
        starts: Array,
        random: np.random.Generator,
        max_steps: float,
        watch: Watch | None = None,
        *,
        limits: ArrayLike = math.inf,
        level: float = math.inf,
        floor: float = -math.inf,
        core: float = -math.inf,
        longest: float = math.inf,
    ) -> Runs:
        """Run `starts` (runs, d) until the target, the time `limits` or `max_steps`.

        With a `watch`, a run also stops at a score above `level` or below `floor`, at a radius below `core`, or in
        another well. No step is longer than `longest`.
        """
        count = len(starts)
        max_steps = min(max_steps, MAX_WORK)
        runs = stepping.unstarted(starts)
        limits = np.broadcast_to(limits, count)
        motion = self.motion._replace(longest=float(min(longest, self.pace.longest)))
        going = np.arange(count)
        while len(going):
            check_patience()
            steps = min(math.ceil(SPELL / len(going)), int(max_steps) - runs.steps[going].max())
            stops = stepping.Stops(float(level), float(floor), float(core), int(steps))
            left = limits[going] - runs.durations[going]
            spell = stepping.unstarted(runs.ends[going])
            stepping.run_until(motion, watch or self._no_watch, stops, spell, left, random)
            runs.ends[going] = spell.ends
            runs.durations[going] += spell.durations
            runs.steps[going] += spell.steps
            runs.outcomes[going] = spell.outcomes
            runs.peaks[going] = np.maximum(runs.peaks[going], spell.peaks)
            going = going[(spell.outcomes == CAPPED) & (runs.steps[going] < int(max_steps))]
        return runs


def spread_over(place: LimitSet, count: int, random: np.random.Generator) -> Array:
    """Starts (count, d) on an attractor: evenly spread in time, if it is a cycle."""
    if isinstance(place, Cycle):
        return place.at(random.permutation(np.arange(count) + random.random()) * place.period / count)
    return np.tile(place.position, (count, 1))


def require_finished(runs: Runs) -> None:
    """Refuse unless every run finished: to drop the others would bias the mean."""
    if lost := int(np.sum(runs.outcomes == DIVERGED)):
        raise Diverged(
            f"{lost} of {len(runs.ends)} runs ran away before they arrived, "
            "or left the region where the model and the condition are finite"
        )
    if capped := int(np.sum(runs.outcomes == CAPPED)):
        raise Capped(
            f"{capped} of {len(runs.ends)} runs hit the step cap: the mean time is too long for this simulation, "
            "or runs are trapped on the way"
        )
