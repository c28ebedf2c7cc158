"""The mean time by simulation: choose between direct runs and splitting, and check the time step."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fusionlib.checks import positive_number, whole_number
from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.fates import LimitSet, describe
from fusionlib.transitions.simulation.approach import require_reachable
from fusionlib.transitions.simulation.pacing import STEP, Pace
from fusionlib.transitions.simulation.stepper import Diverged, Stepper, require_finished, spread_over
from fusionlib.transitions.simulation.stepping import ARRIVED
from fusionlib.transitions.systems.features import thin_features
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.monte_carlo.batches import Estimate, Method, Tally, directly
from fusionlib.transitions.times.monte_carlo.pilot import RUNS, Pilot, first_pace, run_pilot
from fusionlib.transitions.times.monte_carlo.renewal import Renewal, step_share
from fusionlib.transitions.times.monte_carlo.trips import Stuck, measure_shape
from fusionlib.transitions.times.reach import NEGLIGIBLE_SHARE, Reach, Well, reach
from fusionlib.transitions.wells.targets import Target, landmarks

MAX_STEPS = 4_000_000  # of one run, by default, unless most passages are long
DIRECT_PRECISION = 0.015  # the default relative half-widths of the 95% interval
# Looser, since a rare time is dearer and matters mostly by its logarithm. The second is for the dearest.
SPLITTING_PRECISIONS = (0.08, 0.25)

AFFORDABLE = 1e8  # steps: by default, a simulation that needs more settles for less precision
ALWAYS_DIRECT = 2000  # steps in a passage, below which splitting has nothing to gain
USUALLY_SPLIT = 50_000  # and above which it is cheaper at any precision, unless the well relaxes slowly
BREAK_EVEN = 300  # relaxation times in a passage, at which the two cost the same
LONGEST_DIRECT = 400_000  # steps in a passage
LONGEST_RUN = 200  # times the pilot's steps in a passage, with room for a shorter time step
PREFACTOR = 7  # fastest times: a typical mean time over e^(V/ε), from which a pilot tells the barrier
SLOW_TRAP = 10  # times the mean time from home: a well from which it takes longer is not left to direct runs
LONG_TAIL = 0.3  # the ratio of one cell's time to the last one's, from which a chain of wells is such a trap

ATTEMPTS = 4  # at a time step that passes its check
CUT_AFTER_DIVERGING = 4  # of the step
# The check repeats the estimate at four times the step. The bias is then 1/15 of the shift if the scheme is of second
# order, as it nearly is with constant noise and a smooth drift, and otherwise 1/3.
CHECK_STEP = 4
SMOOTH_BIAS = 1 / 6
ROUGH_BIAS = 1 / 3
ALLOWED_BIAS = 0.7  # of the precision
CHECK_NOISE = 0.4  # of the precision: the most that the check's own interval should add to the bias
FIRST_LOOK = 3  # times the precision, to which the answer is taken before its step is judged

Methods = Callable[[float], tuple[Method, Pace]]  # from a multiple of the first time step


def _longest_common_passage(precision: float | None, relaxation_steps: float) -> int:
    """The mean number of steps in a passage, up to which direct simulation is used."""
    # Times are nearly exponential, so a 95% interval takes about (2/precision)² passages.
    affordable = math.inf if precision is None else AFFORDABLE * precision**2 / 4
    break_even = min(BREAK_EVEN * relaxation_steps, LONGEST_DIRECT)
    return int(max(break_even, np.clip(affordable, ALWAYS_DIRECT, USUALLY_SPLIT)))


def _checked_estimate(
    method: Methods,
    bias_share: float,
    precision: float,
    loosest: float,
    random: np.random.Generator,
    jobs: int,
) -> Estimate:
    """An estimate whose error includes the bias of its step.

    If the `precision` proves not to be affordable, it is relaxed as far as `loosest`.
    """
    factor = 1.0
    diverged_before = False
    for _ in range(ATTEMPTS):
        try:
            samplers, pace = method(factor)
            tally = Tally(samplers, random, jobs)
            fine = tally.estimate(max(FIRST_LOOK * precision, loosest))
        except Diverged:
            if diverged_before:
                raise
            diverged_before = True
            factor /= CUT_AFTER_DIVERGING
            continue
        affordable = fine.error / fine.value * math.sqrt(fine.details["steps"] / AFFORDABLE)
        precision = float(np.clip(affordable, precision, loosest))
        tally.require_in_reach(precision)  # before the check, which is as dear
        enough = fine.details["steps"] * max(1, (fine.error / fine.value / precision) ** 2)
        try:
            check = Tally(method(CHECK_STEP * factor)[0], random, jobs)
            coarse = check.estimate(CHECK_NOISE * precision / bias_share, enough, rough=True)
        except Refused:  # the long step is unstable, which fails the check
            factor /= 2
            continue
        while True:
            shift = abs(math.log(coarse.value / fine.value))
            bias = bias_share * shift
            if (error := math.hypot(fine.error / fine.value, bias)) <= precision and bias <= ALLOWED_BIAS * precision:
                details = {"time step": pace.longest, "step bias": bias * fine.value}
                return replace(fine, error=error * fine.value, details=fine.details | details)
            aim = 0.99 * math.sqrt(precision**2 - min(bias, ALLOWED_BIAS * precision) ** 2)
            doubt = fine.error / fine.value if fine.error > aim * fine.value else 0
            if bias_share * (shift - doubt) > ALLOWED_BIAS * precision:
                break
            fine = tally.estimate(aim)
        factor /= 2
    raise Refused("the simulation did not converge: halving the time step keeps changing the answer")


def _require_whole(picture: Reach, goal: Target) -> None:
    """Refuse if orbits may go where no run can account for them. A barrier that is unknown does not matter here."""
    known = [goal, *(well.attractor for well in picture.wells)]
    ends = (way.end for well in picture.wells for way in well.ways)
    if picture.doubt and not all(any(end is place for place in known) for end in ends):
        raise Refused(f"simulation cannot account for every orbit: {picture.doubt}")


def _slow_trap(picture: Reach, goal: Target, eps: float, pilot: Pilot, random: np.random.Generator) -> Well | None:
    """A well that direct runs would misjudge, since it may be entered rarely and then holds them for long."""
    for tail in picture.tails:
        if tail.ratio > LONG_TAIL and tail.wells[-1].share > NEGLIGIBLE_SHARE:
            return tail.wells[-1]
    stepper = Stepper(picture.system, eps, pilot.pace, goal)
    limit = SLOW_TRAP * pilot.mean_time
    for well in picture.wells[1:] if picture.doubt else picture.traps:
        runs = stepper.run(spread_over(well.attractor, RUNS // 2, random), random, MAX_STEPS, limits=limit)
        if np.mean(runs.outcomes == ARRIVED) < 1 - 1 / math.e:
            return well
    return None


def _direct_method(
    system: System, home: LimitSet, goal: Target, eps: float, pilot: Pilot, precision: float, max_steps: float
) -> Methods:
    fastest_times = STEP * pilot.mean_time / pilot.pace.longest
    first = pilot.pace.scaled(step_share(precision, depth=math.log(fastest_times / PREFACTOR)))

    def method(factor: float) -> tuple[Method, Pace]:
        pace = first.scaled(factor)
        return directly(Stepper(system, eps, pace, goal), home, max_steps), pace

    return method


def simulated_time(
    system: System,
    home: LimitSet,
    goal: Target,
    eps: float,
    *,
    seed: int = 0,
    precision: float | None = None,
    splitting: bool | None = None,
    max_steps: int | None = None,
    jobs: int = -1,
    direct_steps: float = AFFORDABLE,
) -> Estimate:
    """The mean time from `home` to `goal` at the noise strength `eps`. See `mean_passage_time` for the options.

    Without a `precision`, direct runs settle for what about `direct_steps` give.
    """
    random = np.random.default_rng(whole_number(seed, "seed", least=0))
    cap = MAX_STEPS if max_steps is None else whole_number(max_steps, "max_steps")
    precision = None if precision is None else positive_number(precision, "precision")
    landmarks(system, home, goal)  # refuses a condition that holds nowhere
    goal = require_reachable(system, goal, eps)
    picture = reach(system, home, goal, eps)
    _require_whole(picture, goal)
    smooth = not thin_features(system) and all(
        entry.constant is not None for row in system.noise_fields for entry in row
    )
    bias_share = SMOOTH_BIAS if smooth else ROUGH_BIAS

    if not splitting:
        pace = first_pace(system, home, goal, eps, random)
        shape = measure_shape(system, home, (), eps, Stepper(system, eps, pace, goal), random)
        common = _longest_common_passage(precision, 1 / (shape.rate * pace.longest))
        pilot = run_pilot(system, home, goal, eps, pace, min(cap, common) if splitting is None else cap, random)
        if splitting is False:
            require_finished(pilot.runs)
        rare = splitting is None and pilot.runs.steps.sum() > common * np.sum(pilot.runs.outcomes == ARRIVED)
        trap = None if rare else _slow_trap(picture, goal, eps, pilot, random)
        if trap and splitting is False:
            raise Refused(
                f"direct runs would misjudge {describe(system, trap.attractor)}, which holds orbits for far longer "
                "than most passages take; allow splitting"
            )
        splitting = bool(rare or trap)

    if splitting:
        wanted, loosest = SPLITTING_PRECISIONS if precision is None else (precision, precision)
        chain = Renewal(picture, goal, eps, wanted, cap, random)
        found = None
        while found is None:
            try:
                found = _checked_estimate(chain.method, bias_share, wanted, loosest, random, jobs)
            except Stuck as stuck:
                chain.learn_from(*stuck.args)
    else:
        steps = pilot.runs.steps.sum() / np.sum(pilot.runs.outcomes == ARRIVED)
        wanted = precision or float(
            np.clip(2 * math.sqrt(steps / direct_steps), DIRECT_PRECISION, SPLITTING_PRECISIONS[0])
        )
        method = _direct_method(system, home, goal, eps, pilot, wanted, max_steps or max(cap, LONGEST_RUN * steps))
        found = _checked_estimate(method, bias_share, wanted, precision or SPLITTING_PRECISIONS[0], random, jobs)
    return replace(found, details=found.details | {"splitting": splitting})
