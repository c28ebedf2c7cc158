"""Levels of training data, and the checks that they pass on the way in."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fusionlib.errors import Refused
from fusionlib.multifidelity.data.columns import as_inputs, as_matrix, counterparts, shared_labels
from fusionlib.multifidelity.data.covering import covering_rows
from fusionlib.multifidelity.data.extrapolation import Region
from fusionlib.results import Frozen, frozen

# The limits that the manual states.
MAX_LEVELS = 6
MAX_INPUTS = 50
MAX_OUTPUTS = 10
_THINNED_ROWS = 2000  # enough to judge scales by
_SWAPPED_RATIO = 2  # a level with over this many times the rows of the one below is probably the cheaper


@dataclass(frozen=True, eq=False)
class Level(Frozen):
    """One level's table: inputs `x` (n, d), and outputs `y` with their known standard `errors`, both (n, k).

    `labels` (n,) name the rows in messages, if their numbers do not.
    """

    x: np.ndarray
    y: np.ndarray
    errors: np.ndarray
    names: tuple[str, ...]
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> Level:
        """The level with only these rows."""
        labels = None if self.labels is None else self.labels[rows]
        return Level(self.x[rows], self.y[rows], self.errors[rows], self.names, labels)

    def label(self, row: int) -> str:
        """What the user calls a row."""
        return str(row if self.labels is None else self.labels[row])

    @cached_property
    def region(self) -> Region:
        """Where the table has rows."""
        return Region(self.x)

    @cached_property
    def thinned(self) -> Level:
        """At most `_THINNED_ROWS` rows that stand for the table."""
        return self.take(covering_rows(self.x, _THINNED_ROWS))

    def in_logarithms(self, columns: np.ndarray) -> Level:
        """The level with the outputs marked in `columns` replaced by their logarithms."""
        y = self.y.copy()
        errors = self.errors.copy()
        errors[:, columns] /= y[:, columns]  # δ(ln y) = δy / y
        y[:, columns] = np.log(y[:, columns])
        return replace(self, y=y, errors=errors)

    @cached_property
    def _by_input(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted `_keys` of the distinct inputs, and the mean outputs at each."""
        keys, groups = np.unique(_keys(self.x), return_inverse=True)
        sums = np.column_stack([np.bincount(groups, column) for column in self.y.T])
        return keys, sums / np.bincount(groups)[:, None]

    def look_up(self, x: np.ndarray) -> np.ndarray:
        """The outputs (m, k) tabulated at exactly `x` (m, d), averaged over repeats; NaN where there are none."""
        keys, means = self._by_input
        wanted = _keys(x)
        places = keys.searchsorted(wanted) % len(keys)
        return np.where((keys[places] == wanted)[:, None], means[places], np.nan)


def _keys(x: np.ndarray) -> np.ndarray:
    """Each row's bytes, as one string that sorts and compares."""
    rows = np.ascontiguousarray(x + 0.0)  # adding zero turns −0 into 0
    return rows.view(f"S{rows.itemsize * rows.shape[1]}").ravel()


@dataclass(frozen=True, eq=False)
class Tables:
    """Checked levels, lowest first. `function`, if any, lies below them all."""

    inputs: tuple[str, ...]
    named: bool  # whether the inputs came from a DataFrame, so that queries are matched by name
    levels: tuple[Level, ...]
    function: Callable[[Any], Any] | None = None
    failed: np.ndarray = field(default_factory=lambda: np.empty(0))  # (n, d): highest-level runs that gave no result

    def __post_init__(self) -> None:
        object.__setattr__(self, "failed", frozen(np.reshape(self.failed, (-1, len(self.inputs)))))

    def query(self, x: Any, what: str = "the query") -> np.ndarray:
        """Points as an array (m, d) in the order of `inputs`."""
        return as_inputs(x, self.inputs, what, by_name=self.named)

    def call(self, x: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """The function's values, (m, k), and their names. It gets a DataFrame if the levels were DataFrames."""
        assert self.function is not None
        points = x.copy()  # the function may change what it is given
        values = self.function(pd.DataFrame(points, columns=list(self.inputs)) if self.named else points)
        matrix, names = as_matrix(values, "the low-fidelity function's values", "f")
        if len(matrix) != len(x):
            raise ValueError(f"the low-fidelity function returned {len(matrix)} rows for {len(x)} points")
        return matrix, names


def check_levels(levels: Sequence[Any], max_rows: int) -> Tables:
    """Check what `fit` was given. Levels are numbered from 0, the lowest."""
    expected = f"expected a list of 1 to {MAX_LEVELS} levels, [(x_low, y_low), ..., (x_high, y_high)]"
    if not isinstance(levels, list | tuple):
        raise ValueError(expected)
    _check_count(len(levels), 1, MAX_LEVELS, expected)
    function = levels[0] if callable(levels[0]) and len(levels) > 1 else None
    tables = {number: level for number, level in enumerate(levels) if number > 0 or function is None}
    for number, level in tables.items():
        if not isinstance(level, list | tuple) or len(level) not in (2, 3):
            raise ValueError(f"level {number}: expected (x, y) or (x, y, errors); only level 0 may be a function")

    given_inputs = {number: level[0] for number, level in tables.items()}
    inputs = _input_names(given_inputs)
    checked = {number: check_level(f"level {number}", inputs, max_rows, *level) for number, level in tables.items()}
    for low, high in pairwise(checked):
        if len(checked[high]) > _SWAPPED_RATIO * len(checked[low]):
            warnings.warn(
                f"the levels look swapped: level {high} has {len(checked[high])} rows but level {low}, of lower "
                f"fidelity, only {len(checked[low])}; list the lowest fidelity first",
                stacklevel=3,
            )
    named = any(isinstance(x, pd.DataFrame) for x in given_inputs.values())
    return Tables(inputs, named, tuple(checked.values()), function)


def _input_names(given: dict[int, Any]) -> tuple[str, ...]:
    """The names in the first DataFrame among each level's inputs or, if there is none, made-up ones."""
    frames = {number: x for number, x in given.items() if isinstance(x, pd.DataFrame)}
    first = min(frames or given)
    _, inputs = as_matrix(given[first], f"level {first} inputs", "x")
    _check_count(len(inputs), 1, MAX_INPUTS, f"expected 1 to {MAX_INPUTS} inputs")
    for number, frame in frames.items():
        if extra := [name for name in map(str, frame.columns) if name not in inputs]:
            raise ValueError(f"level {number} inputs: column {extra[0]!r} is not among level {first}'s {list(inputs)}")
    return inputs


def _check_count(count: int, least: int, most: int, expected: str) -> None:
    """Too few is bad input. Too many is well formed, but past a limit."""
    if count < least:
        raise ValueError(f"{expected}, got {count:,}")
    if count > most:
        raise Refused(f"{expected}, got {count:,}")


def check_level(what: str, inputs: tuple[str, ...], max_rows: int, x: Any, y: Any, errors: Any = None) -> Level:
    """Check one level, which messages call `what`."""
    outputs, names = as_matrix(y, f"{what} outputs", "y")
    _check_count(len(outputs), 2, max_rows, f"{what}: this model needs 2 to {max_rows:,} rows at a level")
    _check_count(len(names), 1, MAX_OUTPUTS, f"{what}: expected 1 to {MAX_OUTPUTS} outputs")

    points = as_inputs(x, inputs, f"{what} inputs", by_name=True)
    if len(points) != len(outputs):
        raise ValueError(f"{what}: {len(points)} rows of inputs but {len(outputs)} rows of outputs")
    labels = shared_labels({"inputs": x, "outputs": y, "errors": errors}, len(outputs), what)

    bars, bar_names = as_matrix(0.0 if errors is None else errors, f"{what} errors", "error")
    if isinstance(y, pd.DataFrame) and isinstance(errors, pd.DataFrame) and bars.shape == outputs.shape:
        bars = bars[:, counterparts(names, bar_names, f"{what} errors")]
    if bars.shape not in (outputs.shape, (1, 1)):
        raise ValueError(f"{what}: expected one error for each output value, shape {outputs.shape}, got {bars.shape}")
    if (bars < 0).any():
        row, column = np.argwhere(bars < 0)[0]
        raise ValueError(f"{what} errors: row {row}, column {column} is negative")
    return Level(points, outputs, np.broadcast_to(bars, outputs.shape), names, labels)
