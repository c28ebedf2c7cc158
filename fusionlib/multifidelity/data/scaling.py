"""Columns in any units, brought to order one."""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from fusionlib.compiling import jit
from fusionlib.multifidelity.data.zeros import positive
from fusionlib.results import Frozen

_ROUND_OFF = 1e-14  # a column whose relative spread is less is constant
_LEAST_RANGE = 0.1  # of a column's least value: over a narrower range, a logarithm is nearly a straight line
# To count as skewed, the log-normal law must gain this much log likelihood on each row, and this much more in all.
_GAIN_PER_ROW = 0.05
_GAIN_IN_ALL = 2
_LIFT = 0.03  # of a column's mean: its least value is shifted up to this before a warp

# One column's scaling, as compiled code reads it.
COLUMN = np.dtype([(name, float) for name in ("floor", "ceiling", "centre", "scale", "power", "shift")])


@jit()
def scaled(column: np.void, value: float) -> float:
    """One value, warped and standardised."""
    floor = column["floor"]
    if floor > 0:
        value += column["shift"]
        inside = min(max(value, floor), column["ceiling"])
        if column["power"]:
            value = (value + inside) / math.sqrt(inside * floor)
        else:
            value = math.log(inside / floor) + (value - inside) / inside
    return (value - column["centre"]) / column["scale"]


@jit()
def unscaled(column: np.void, value: float) -> tuple[float, float]:
    """The inverse of `scaled`, and its slope."""
    value = column["centre"] + column["scale"] * value
    floor = column["floor"]
    if floor <= 0:
        return value, column["scale"]
    if column["power"]:
        root = min(max(value / 2, 1.0), math.sqrt(column["ceiling"] / floor))
        slope = floor * root
        return slope * (value - root) - column["shift"], column["scale"] * slope
    inside = min(max(value, 0.0), math.log(column["ceiling"] / floor))
    slope = floor * math.exp(inside)
    return slope * (1 + value - inside) - column["shift"], column["scale"] * slope


@jit()
def _scale_all(columns: np.ndarray, values: np.ndarray) -> None:
    for row in values:
        for c in range(len(row)):
            row[c] = scaled(columns[c], row[c])


@jit()
def _unscale_all(columns: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    for i in range(len(values)):
        values[i], slopes[i] = unscaled(columns[0], values[i])


@dataclass(frozen=True, eq=False)
class Scaling(Frozen):
    """(value − centre) / scale for each column, after a warp where `floor` is positive.

    With r = (value + shift) / floor, the warp is ln r if `power` is 0, and 2√r if it is ½. Outside `floor` to
    `ceiling`, a factor of two beyond the data, it goes on along its tangents. So every query has an answer, and no
    extrapolation grows exponentially.
    """

    floor: np.ndarray
    ceiling: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    power: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        warped: np.ndarray | bool = False,
        power: np.ndarray | float = 0.0,
        shift: np.ndarray | float = 0.0,
    ) -> Scaling:
        """The scaling that gives each column of `values` (n, d) mean 0 and standard deviation 1.

        `warped` marks the columns that are warped first. Each must be positive, or have a positive `shift`.
        """
        zero = np.zeros(values.shape[1])
        power = np.where(warped, power, zero)
        shift = np.where(warped, shift, zero)
        floor = np.where(warped, np.maximum(values.min(0), 0) / 2 + shift, zero)
        ceiling = np.where(warped, values.max(0) * 2 + shift, zero)
        values = cls(floor, ceiling, zero, zero + 1, power, shift)(values)
        size = np.abs(values).max(0)  # divided out first, so that no square overflows
        size[size == 0] = 1.0
        spread = (values / size).std(0)
        return cls(floor, ceiling, values.mean(0), size * np.where(spread > _ROUND_OFF, spread, 1.0), power, shift)

    @classmethod
    def dividing(cls, scale: float) -> Scaling:
        """The scaling of one column that only divides it."""
        zero = np.zeros(1)
        return cls(zero, zero, zero, np.array([scale]), zero, zero)

    @cached_property
    def columns(self) -> np.ndarray:
        """A `COLUMN` for each column. Compiled code gets a copy, since pickling makes this one read-only."""
        columns = np.empty(len(self.scale), COLUMN)
        for field in fields(self):
            columns[field.name] = getattr(self, field.name)
        return columns

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The scaled form of `values` (..., d)."""
        result = np.array(values, float, order="C")
        _scale_all(self.columns.copy(), result.reshape(-1, len(self.scale)))
        return result

    def stretch(self, values: np.ndarray) -> np.ndarray:
        """The change in each value per unit of its scaled form. `values` (m, k) may be just the first k columns."""
        columns = self.columns[: values.shape[-1]]
        floor = columns["floor"]
        inside = np.minimum(np.maximum(values + columns["shift"], floor), columns["ceiling"])
        warp = inside ** (1 - columns["power"]) * floor ** columns["power"]
        return columns["scale"] * np.where(floor > 0, warp, 1.0)

    def undo(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a scaling of one column: the values that were scaled to these, and the `stretch` there."""
        result = np.array(values, float, order="C")
        slopes = np.empty_like(result)
        _unscale_all(self.columns.copy(), result.ravel(), slopes.ravel())
        return result, slopes


def lift(values: np.ndarray) -> np.ndarray:
    """The `shift` for each column of `values` (n, d) that keeps zeros, and their round-off, from stretching a warp."""
    values = np.maximum(values, 0)
    return np.maximum(_LIFT * values.mean(0) - values.min(0), 0)


def skewed(x: np.ndarray) -> np.ndarray:
    """Which columns are positive and clearly likelier under a log-normal law than under a normal one."""
    verdict = positive(x) & (np.ptp(x, axis=0) > _LEAST_RANGE * x.min(0))
    ratio = x[:, verdict] / x[:, verdict].max(0)
    # Between the two best fits, the gain in log likelihood per row is ln(sd(x) / sd(ln x)) − mean(ln x).
    gain = np.log(ratio.std(0) / np.log(ratio).std(0)) - np.log(ratio).mean(0)
    verdict[verdict] = gain > _GAIN_PER_ROW + _GAIN_IN_ALL / len(x)
    return verdict
