"""The error bar that a new observation would have, learnt from those of the table."""

from dataclasses import dataclass

import numpy as np

from fusionlib.results import Frozen

_ROWS_IN_A_GROUP = 5  # enough for a median that ignores an odd bar
_MAX_GROUPS = 6
_REACH = 100  # times the range of the values: how far beyond them growing bars go on growing


@dataclass(frozen=True, eq=False)
class ErrorBars(Frozen):
    """A standard error as a function of the output: straight lines that join the `errors` at rising `values`."""

    values: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, errors: np.ndarray) -> ErrorBars:
        """The lines through the medians of groups of similar outputs `y` (n,), whose bars are `errors` (n,)."""
        count = np.clip(len(y) // _ROWS_IN_A_GROUP, 2, _MAX_GROUPS)
        groups = np.array_split(np.argsort(y, kind="stable"), count)
        values = np.array([np.median(y[rows]) for rows in groups])
        bars = np.array([np.median(errors[rows]) for rows in groups])
        if values[0] == values[-1]:
            return cls(values[:1], np.median(errors, keepdims=True))

        # Beyond each end they grow as they did on the way there from the smallest, and never shrink.
        least = bars.argmin()
        reach = _REACH * np.ptp(y)
        runs = np.maximum(np.abs(values[[0, -1]] - values[least]), np.ptp(values) / count)
        first, last = bars[[0, -1]] + reach * (bars[[0, -1]] - bars[least]) / runs
        return cls(np.r_[values[0] - reach, values, values[-1] + reach], np.r_[first, bars, last])

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """The standard error at each of the outputs `y`."""
        return np.interp(y, self.values, self.errors)
