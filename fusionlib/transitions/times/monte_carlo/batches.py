"""A mean time and its interval, from independent batches of runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from joblib import effective_n_jobs
from scipy.special import stdtrit

from fusionlib.errors import Refused
from fusionlib.parallel import run_tasks
from fusionlib.transitions.dynamics.fates import LimitSet
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.simulation.stepper import MAX_WORK, Stepper, require_finished, spread_over
from fusionlib.transitions.systems.expressions.tape import Array

DIRECT_RUNS = 512  # in one batch: enough to outweigh the cost of a task
UPPER_QUANTILE = 0.975  # of a 95% interval
SPARE = 1.1  # times the batches that seem to be needed, so that one more round is usually the last
MAX_GROWTH = 4  # times the batches so far that a round may lead to, since the first variances are rough
FEW_BATCHES = 3  # of a sampler on which the time hardly depends
ROUGH = 0.4  # of the usual least number of batches
HARDLY = 0.01  # relative change of the time for a doubling of a sampler's means
NUDGE = 1e-6  # relative, for derivatives
TASKS_AT_ONCE = 8  # for each worker, between looks at the patience that is left


class Batch(NamedTuple):
    """Independent draws (n, columns), of which the time needs only the means, and the steps that they took."""

    rows: Array
    steps: int


class Sampler(Protocol):
    """Calling it makes a batch of runs."""

    first_batches: ClassVar[int]  # enough for the variance of the rows to be known

    def __call__(self, random: np.random.Generator) -> Batch: ...


class Method(NamedTuple):
    """Some `samplers`, and the mean `time` as a function of the mean row of each."""

    samplers: Sequence[Sampler]
    time: Callable[[list[Array]], float]


@dataclass(frozen=True)
class Estimate:
    """A mean time, with its standard error, the half-width of its 95% interval, and how it was obtained."""

    value: float
    standard_error: float
    error: float
    details: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Direct:
    """A `Sampler` of whole passages from `home`, with the duration of each as a row."""

    first_batches: ClassVar[int] = 1

    stepper: Stepper
    home: LimitSet
    max_steps: float

    def __call__(self, random: np.random.Generator) -> Batch:
        runs = self.stepper.run(spread_over(self.home, DIRECT_RUNS, random), random, self.max_steps)
        require_finished(runs)
        return Batch(runs.durations[:, None], int(runs.steps.sum()))


def directly(stepper: Stepper, home: LimitSet, max_steps: float) -> Method:
    """The mean of whole passages."""
    return Method([Direct(stepper, home, max_steps)], lambda means: float(means[0][0]))


def too_long(precision: float, error: float) -> Refused:
    """The refusal of a `precision` that is out of reach, when the relative `error` has been reached."""
    return Refused(
        f"the mean time is too long to simulate within ±{precision:.2g} in {MAX_WORK:.0e} steps "
        f"(±{error:.2g} so far); ask for a looser `precision`, or use another method"
    )


class Tally:
    """The batches of a method so far. More go to the samplers that do most for the interval."""

    def __init__(self, method: Method, seeds: np.random.Generator, jobs: int) -> None:
        self.method = method
        self.seeds = seeds
        self.jobs = jobs
        self.batches: list[list[Batch]] = [[] for _ in method.samplers]
        self._fill([min(FEW_BATCHES, sampler.first_batches) for sampler in method.samplers])

    def _fill(self, counts: Sequence[float]) -> None:
        """Bring each sampler's batches up to a number."""
        at_once = TASKS_AT_ONCE * effective_n_jobs(self.jobs)
        for sampler, batches, count in zip(self.method.samplers, self.batches, counts, strict=True):
            while len(batches) < count:
                check_patience()
                seeds = self.seeds.spawn(min(math.ceil(count) - len(batches), at_once))
                batches += run_tasks(sampler, seeds, jobs=self.jobs, progress="batches", prefer="threads")

    def _slopes(self, means: list[Array], value: float) -> list[Array]:
        """The derivatives of the time's logarithm by the logarithm of each mean."""
        slopes = [np.zeros_like(mean) for mean in means]
        for number, mean in enumerate(means):
            for column in np.flatnonzero(mean):
                nudged = [each.copy() for each in means]
                nudged[number][column] *= 1 + NUDGE
                slopes[number][column] = math.log(self.method.time(nudged) / value) / NUDGE
        return slopes

    def estimate(self, precision: float, enough: float = math.inf, *, rough: bool = False) -> Estimate:
        """Add batches until the 95% interval is within the relative `precision`, or they have taken `enough` steps.

        A `rough` estimate makes do with fewer batches than are needed to be sure of its interval.
        """
        while True:
            rows = [np.vstack([batch.rows for batch in batches]) for batches in self.batches]
            means = [table.mean(axis=0) for table in rows]
            value = self.method.time(means)
            slopes = self._slopes(means, value)
            counts = np.array([len(batches) for batches in self.batches])
            least = [
                sampler.first_batches * (ROUGH if rough else 1) if np.abs(slope).max() > HARDLY else 0
                for sampler, slope in zip(self.method.samplers, slopes, strict=True)
            ]
            if (counts < least).any():
                self._fill(least)
                continue

            sizes = np.array([len(table) for table in rows])
            influences = (
                table / np.where(mean, mean, 1) @ slope for table, mean, slope in zip(rows, means, slopes, strict=True)
            )
            variances = np.array([np.var(influence, ddof=1) for influence in influences]) / sizes + 1e-100
            spread = math.sqrt(variances.sum())
            freedom = variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))  # Welch and Satterthwaite's
            error = stdtrit(freedom, UPPER_QUANTILE) * spread
            steps = np.array([sum(batch.steps for batch in batches) for batches in self.batches], dtype=float)
            if error <= precision or steps.sum() > enough:
                return Estimate(
                    value, value * spread, value * error, {"samples": int(sizes.sum()), "steps": steps.sum()}
                )

            # Neyman's allocation gives that precision at the least cost.
            growth = np.sqrt(variances / steps) * np.sqrt(variances * steps).sum() * (error / spread / precision) ** 2
            hopeless = min(growth @ steps, enough) > MAX_WORK
            if hopeless and (error < 0.5 or steps.sum() > MAX_WORK / 10):  # a wider interval forecasts little
                raise too_long(precision, error)
            self._fill(counts * np.minimum(SPARE * growth, min(MAX_GROWTH, SPARE * enough / steps.sum())))
