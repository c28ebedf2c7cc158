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
FORECASTING = 0.5  # relative error: a wider interval says little of the work that is left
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


class _Progress(NamedTuple):
    """An estimate so far. For each sampler: the relative variance that it brings, and the steps that it has taken."""

    estimate: Estimate
    variances: Array
    steps: Array

    def growth(self, precision: float, enough: float = math.inf) -> Array:
        """By what factor each sampler's batches must grow, for a relative `precision` at the least cost (Neyman).

        Refuses if that is out of reach, unless the work is to stop sooner, after `enough` steps.
        """
        found, variances, steps = self
        quantile = found.error / found.standard_error
        growth = np.sqrt(variances / steps) * np.sqrt(variances * steps).sum() * (quantile / precision) ** 2
        error = found.error / found.value
        if min(growth @ steps, enough) > MAX_WORK and (error < FORECASTING or steps.sum() > MAX_WORK / 10):
            raise Refused(
                f"the mean time is too long to simulate within ±{precision:.2g} in {MAX_WORK:.0e} steps "
                f"(±{error:.2g} so far); ask for a looser `precision`, or use another method"
            )
        return growth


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

    def _progress(self, *, rough: bool = False) -> _Progress:
        """The estimate, once each sampler that matters has its least number of batches."""
        while True:
            rows = [np.vstack([batch.rows for batch in batches]) for batches in self.batches]
            means = [table.mean(axis=0) for table in rows]
            value = self.method.time(means)
            slopes = self._slopes(means, value)
            least = [
                sampler.first_batches * (ROUGH if rough else 1) if np.abs(slope).max() > HARDLY else 0
                for sampler, slope in zip(self.method.samplers, slopes, strict=True)
            ]
            if (self._counts() >= least).all():
                break
            self._fill(least)

        sizes = np.array([len(table) for table in rows])
        influences = (
            table / np.where(mean, mean, 1) @ slope for table, mean, slope in zip(rows, means, slopes, strict=True)
        )
        variances = np.array([np.var(influence, ddof=1) for influence in influences]) / sizes + 1e-100
        spread = value * math.sqrt(variances.sum())
        freedom = variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))  # Welch and Satterthwaite's
        steps = np.array([sum(batch.steps for batch in batches) for batches in self.batches], dtype=float)
        details = {"samples": int(sizes.sum()), "steps": float(steps.sum())}
        return _Progress(Estimate(value, spread, stdtrit(freedom, UPPER_QUANTILE) * spread, details), variances, steps)

    def _counts(self) -> np.ndarray:
        return np.array([len(batches) for batches in self.batches])

    def require_in_reach(self, precision: float) -> None:
        """Refuse if the batches so far show that a relative `precision` would take too long."""
        self._progress().growth(precision)

    def estimate(self, precision: float, enough: float = math.inf, *, rough: bool = False) -> Estimate:
        """Add batches until the 95% interval is within the relative `precision`, or they have taken `enough` steps.

        A `rough` estimate makes do with fewer batches than are needed to be sure of its interval.
        """
        while True:
            progress = self._progress(rough=rough)
            found = progress.estimate
            steps = progress.steps.sum()
            if found.error <= precision * found.value or steps > enough:
                return found
            most = min(MAX_GROWTH, SPARE * enough / steps)
            self._fill(self._counts() * np.minimum(SPARE * progress.growth(precision, enough), most))
