"""What `predict` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fusionlib.multifidelity.data.levels import Level
from fusionlib.results import Frozen, Result, frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Query(Frozen):
    """Where a prediction was made: `points` (m, d), the names of their `inputs`, and the `level` that was predicted."""

    points: np.ndarray
    inputs: tuple[str, ...]
    level: Level
    others: pd.DataFrame | None = None  # the row labels and the other columns, if it came with any

    @property
    def labels(self) -> pd.Index:
        """The label of each point."""
        return pd.RangeIndex(len(self.points)) if self.others is None else self.others.index.copy(deep=True)


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Result):
    """A new observation at each point of `query`: shape (m,) for one output, (m, k) for the several in `names`.

    It is taken to be normal, with `location` and `spread`; where `log`, shape (k,), its logarithm is.
    Where `nonnegative`, shape (k,), intervals stop at zero.
    """

    digits = 4

    location: np.ndarray
    spread: np.ndarray
    log: np.ndarray
    nonnegative: np.ndarray
    names: tuple[str, ...]
    query: Query

    @cached_property
    def extrapolating(self) -> np.ndarray:
        """Which points, (m,), are far from the level's data."""
        return frozen(self.query.level.region.excludes(self.query.points))

    def _unlogged(self, plain: np.ndarray, logarithm: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.where(self.log, np.exp(logarithm), plain) if self.log.any() else plain

    @property
    def mean(self) -> np.ndarray:
        """The expected value; for a log-normal law, exp(μ + σ²/2)."""
        return self._unlogged(self.location, self.location + self.spread**2 / 2)

    @property
    def std(self) -> np.ndarray:
        """The std of a new observation, noise included; if log-normal, exp(μ + σ²) √(1 − exp(−σ²))."""
        variance = self.spread**2
        return self._unlogged(self.spread, self.location + variance + np.log(-np.expm1(-variance)) / 2)

    def interval(self, probability: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval that holds a new observation with this probability."""
        if not 0 < probability < 1:
            raise ValueError(f"expected a probability between 0 and 1, such as 0.95, got {probability}")
        reach = NormalDist().inv_cdf((1 + probability) / 2) * self.spread
        lower = np.maximum(self.location - reach, np.where(self.nonnegative, 0, -np.inf))
        upper = self.location + reach
        return self._unlogged(lower, lower), self._unlogged(upper, upper)

    @property
    def heading(self) -> str:
        return f"{', '.join(self.names)} at {len(self.location)} points, with 95% intervals."

    def to_frame(self) -> pd.DataFrame:
        """A line for each point, under its label in the query.

        The columns are the inputs; `mean`, `std`, and `lower` and `upper` of the 95% interval, each after its
        output's name if there are several; `extrapolating`; and the other columns of the query. If the query has
        one of those names, ours all begin with "predicted".
        """
        lower, upper = self.interval()
        parts = {"mean": self.mean, "std": self.std, "lower": lower, "upper": upper}
        if len(self.names) > 1:
            parts = {f"{name} {key}": part[:, k] for k, name in enumerate(self.names) for key, part in parts.items()}
        frame = pd.DataFrame(parts | {"extrapolating": self.extrapolating})
        inputs = pd.DataFrame(self.query.points, columns=list(self.query.inputs), copy=True)
        others = pd.DataFrame() if self.query.others is None else self.query.others.reset_index(drop=True).copy()
        taken = {str(name).casefold() for name in (*inputs, *others)}
        while taken & {name.casefold() for name in frame}:
            frame = frame.add_prefix("predicted ")
        return pd.concat([inputs, frame, others], axis=1).set_axis(self.query.labels)

    def plot(self, ax: Axes | None = None, *, output: str | None = None) -> Axes:
        """Draw the mean and its 95% interval, and return the axes.

        If just one input varies, they are a curve and a band against it; otherwise points and bars, row by row.

        Args:
            ax: The axes to draw on; by default those of a new figure.
            output: The name of the output to draw; by default the first.
        """
        from fusionlib.multifidelity.plots import draw_prediction  # matplotlib is slow to import

        return draw_prediction(ax, self, output)
