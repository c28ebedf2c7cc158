"""Multilevel splitting: the chance that a round trip ends at a rare destination, from many short runs.

The trips that go far are multiplied at each level of a score, and carry weights that undo this, so that neither the
score nor the levels can bias the mean. A score that follows no path is a poor guide. Each level's runs are then shared
out in three ways: by their weight, evenly over the level's surface, and by how often trial runs from the same place
went on to arrive.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fusionlib.transitions.simulation.pacing import TINY
from fusionlib.transitions.simulation.stepping import PASSED, SUNK, Runs, Watch
from fusionlib.transitions.systems.expressions.fields import Function
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.times.monte_carlo.batches import Batch
from fusionlib.transitions.times.monte_carlo.trips import Trips, whole_interval

RUNS = 1024  # at each level
TRIAL_RUNS = 2048
KEPT = 0.3  # share of them that should reach the next level
DEEPEST = 150  # minus the logarithm of the least chance that is looked for
MAX_LEVELS = 200
COMMON = 0.1  # once the arrivals weigh this share of the runs under way, the rest is left to chance
REHEARSALS = 1
CROWD = 8  # neighbours, whose weights measure how likely a place is
WITNESSES = 32  # trial runs, whose fates measure how promising a place is
# Without a path to follow, these shares of a level's runs are given out by weight, evenly, and by promise.
BY_WEIGHT = 0.2
EVENLY = 0.2
BY_PROMISE = 0.6
# High in a steep well one step can cross many levels, and a few lucky runs would then decide the answer.
STRIDE = 0.9  # of the distance between levels: the most that the score should move between readings
MAX_CUT = 16  # of the step, for that purpose
SWINGING_INTERVAL = 4  # steps between readings, at least, of a score that swings as a run goes round
FLOOR = 4  # levels beneath its goal, at which a run has sunk
RECOVERED = 0.3  # share of the runs that go on: if more of them had sunk first, the stage has no floor
THINNING = 4  # of the runs that have sunk, one in so many goes on, and stands for them all


class Promise(NamedTuple):
    """The `chances` with which trial runs from the points of a `tree` went on to arrive."""

    tree: KDTree
    chances: Array

    def at(self, places: Array) -> Array:
        """The chance from each of some places, by the trial runs nearest to it."""
        return self.chances[self.tree.query(places, WITNESSES)[1]].mean(axis=1)


class Stage(NamedTuple):
    """Runs go on to the score `level`, which above `floor` is read after each `reading` time."""

    level: float
    floor: float
    reading: float
    promise: Promise | None = None  # of its starts


class _Trace(NamedTuple):
    """The `runs` of one stage, their `starts`, and the `factors` by which thinning has changed their weights."""

    starts: Array
    runs: Runs
    factors: Array


def _shares(places: Array, weights: Array, promise: Promise | None) -> Array:
    """The share of the next runs that each of some weighted places should get."""
    if len(places) <= CROWD:
        return np.full(len(places), 1 / len(places))
    crowds = weights[KDTree(places).query(places, CROWD)[1]].sum(axis=1)
    claims = [(BY_WEIGHT, weights), (EVENLY, weights / crowds)]
    if promise and (chances := promise.at(places)).any():
        claims.append((BY_PROMISE, weights * (chances / chances.max())))
    shares = np.sum([share * claim / claim.sum() for share, claim in claims], axis=0)
    return shares / shares.sum()


@dataclass(frozen=True, kw_only=True)
class Splitting:
    """A `Sampler` of stays in a well. Its one row holds the time of a stay, then the arrivals at each destination."""

    first_batches: ClassVar[int] = 12

    trips: Trips
    score: Function
    by_score: Watch
    chart: Function  # from points to the coordinates in which neighbours are found
    aims: np.ndarray  # the numbers of the destinations to which the score leads
    guided: bool  # whether the score follows the most probable paths
    stages: tuple[Stage, ...] = ()

    def __call__(self, random: np.random.Generator) -> Batch:
        return self._sample(random, RUNS)[0]

    def _resample(
        self, points: Array, weights: Array, promise: Promise | None, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """`count` starts and their weights, which on average give each point the weight that it had."""
        shares = weights / weights.sum() if self.guided else _shares(self.chart(points), weights, promise)
        chosen = np.searchsorted(np.cumsum(shares[:-1]), (np.arange(count) + random.random()) / count)
        return points[chosen], weights[chosen] / (count * shares[chosen])

    def _run(self, starts: Array, stage: Stage, random: np.random.Generator) -> _Trace:
        """Run closely watched near the level, and more cheaply from further down."""
        trips = self.trips
        stops = {"level": stage.level, "core": trips.shape.core}
        steps = min(stage.reading / trips.stepper.pace.longest, self.by_score.interval)
        core_interval = round(self.by_score.interval / min(steps, 1))  # the same time, at a shorter step
        close = self.by_score._replace(interval=whole_interval(steps), core_interval=core_interval)
        runs = trips.run(starts, random, close, floor=stage.floor, longest=stage.reading, **stops)
        sunk = np.flatnonzero(runs.outcomes == SUNK)
        kept = sunk[random.integers(THINNING) :: THINNING]
        rest = trips.run(runs.ends[kept], random, self.by_score, **stops)
        runs.ends[kept] = rest.ends
        runs.durations[kept] += THINNING * rest.durations
        runs.steps[kept] += rest.steps
        runs.outcomes[kept] = rest.outcomes
        runs.peaks[kept] = np.maximum(runs.peaks[kept], rest.peaks)
        factors = np.ones(len(starts))
        factors[kept] = THINNING
        runs.durations[:] /= factors
        return _Trace(starts, runs, factors)

    def _next_stage(self, starts: Array, levels: list[float], random: np.random.Generator) -> Stage:
        """The floor and the readings that suit the last few levels. The level itself is left open."""
        step = self.trips.stepper.pace.longest
        if len(levels) < 2:
            return Stage(math.inf, -math.inf, step)
        allowed = STRIDE * np.diff(levels[-FLOOR:]).mean()
        first, second = (
            self.score(self.trips.stepper.run(starts, random, math.inf, limits=step).ends) for _ in range(2)
        )
        by_noise = np.nanmean((first - second) ** 2) / 2 + TINY
        by_drift = np.nanmean(np.abs((first + second) / 2 - self.score(starts))) + TINY
        # What the drift does to the score is the same for all runs, so it is no reason to shorten the step.
        reading = step * min(max(1 / MAX_CUT, allowed**2 / by_noise), max(SWINGING_INTERVAL, allowed / by_drift))
        return Stage(math.inf, levels[-FLOOR] if len(levels) >= FLOOR else -math.inf, reading)

    def _hits(self, runs: Runs) -> np.ndarray:
        return np.isin(self.trips.destinations(runs), self.aims)

    def _sample(self, random: np.random.Generator, count: int) -> tuple[Batch, list[_Trace]]:
        points, weights, tally, steps, _ = self.trips.departures(random)
        traces = []
        for stage in self.stages:
            if not len(points):
                break
            starts, weights = self._resample(points, weights, stage.promise, count, random)
            traces.append(self._run(starts, stage, random))
            runs = traces[-1].runs
            weights *= traces[-1].factors
            tally += self.trips.tally(runs, weights)
            steps += int(runs.steps.sum())
            points = runs.ends[runs.outcomes == PASSED]
            weights = weights[runs.outcomes == PASSED]
        return Batch(tally[None], steps), traces

    def _taught(self, traces: list[_Trace]) -> Splitting:
        """The same sampler, with each stage's promise worked back from the last one's arrivals."""
        stages = list(self.stages)
        promise = None
        for number, (starts, runs, factors) in reversed(list(enumerate(traces))):
            chances = self._hits(runs).astype(float)
            passed = runs.outcomes == PASSED
            if promise:
                chances[passed] = promise.at(self.chart(runs.ends[passed]))
            promise = Promise(KDTree(self.chart(starts)), factors * chances)
            stages[number] = stages[number]._replace(promise=promise)
        return replace(self, stages=tuple(stages))

    def adapted(self, deepest: float, random: np.random.Generator) -> Splitting | None:
        """The sampler with levels placed by trial runs; None if none arrives with a chance above e^(−deepest)."""
        points, weights, tally, _, _ = self.trips.departures(random)
        arrived = tally[1 + self.aims].sum()
        faintest = weights.sum() * math.exp(-deepest)
        stages: list[Stage] = []
        traces = []
        while len(points):
            starts, weights = self._resample(points, weights, None, RUNS if self.guided else TRIAL_RUNS, random)
            stage = self._next_stage(starts, [stage.level for stage in stages], random)
            _, trial, factors = self._run(starts[::2], stage, random)
            hits = self._hits(trial)
            rare = arrived + 2 * (factors * weights[::2]) @ hits < COMMON * weights.sum()
            if rare and weights.sum() > faintest and len(stages) < MAX_LEVELS:
                peaks = np.where(hits, math.inf, trial.peaks)
                stage = stage._replace(level=float(np.quantile(peaks, 1 - KEPT, method="lower")))
            trace = self._run(starts, stage, random)
            onward = trace.factors[(trace.runs.outcomes == PASSED) | self._hits(trace.runs)]
            if onward[onward > 1].sum() > RECOVERED * onward.sum():  # the score swings, so a fall means little
                stage = stage._replace(floor=-math.inf, reading=max(stage.reading, self.trips.stepper.pace.longest))
            stages.append(stage)
            traces.append(trace)
            runs = trace.runs
            weights *= traces[-1].factors
            arrived += weights @ self._hits(runs)
            points = runs.ends[runs.outcomes == PASSED]
            weights = weights[runs.outcomes == PASSED]
        if not arrived:
            return None
        if not stages or stages[-1].level < math.inf:  # so that no run is ever dropped
            stages.append(Stage(math.inf, -math.inf, math.inf))
        sampler = replace(self, stages=tuple(stages))
        if not self.guided:
            # Each rehearsal's runs gather where the last found promise, and so measure it better there.
            for _ in range(REHEARSALS):
                sampler = sampler._taught(traces)
                traces = sampler._sample(random, TRIAL_RUNS)[1]
            sampler = sampler._taught(traces)
        return sampler
