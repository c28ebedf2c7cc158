"""What every model offers, whatever its mathematics."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from fusionlib.checks import whole_number
from fusionlib.errors import Refused
from fusionlib.multifidelity.data.columns import as_inputs, counterparts, other_columns, shared_labels
from fusionlib.multifidelity.data.levels import Level, Tables, check_level, check_levels
from fusionlib.multifidelity.data.zeros import positive, round_off
from fusionlib.multifidelity.joint.expansions import ChainFields, LinearFields
from fusionlib.multifidelity.joint.law import MAX_DRAWN, draws
from fusionlib.multifidelity.models.diagnostics import outlying_rows, total_indices
from fusionlib.multifidelity.models.prediction import Prediction, Query
from fusionlib.multifidelity.models.stencil import Stencil, stencil
from fusionlib.progress import progress, working
from fusionlib.results import Result, frozen
from fusionlib.saved import SavedFormat
from fusionlib.threads import one_thread

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fusionlib.multifidelity.emukit_model import EmukitModel

MODEL_FILE = SavedFormat("fusionlib model", version=2)
_NAMED_ROWS = 5  # in the summary
_SAVED_COLUMNS = ("x", "y", "errors", "labels")
_QUERY_BLOCK = 8192  # points at a time, which bounds the memory
_MAX_DRAWN_VALUES = 100_000_000  # of an output: 800 MB


class Model(Result):
    """The base of `MultiFidelityGP`, `NARGP` and `AR1`. Levels are numbered from 0, the lowest table.

    >>> import numpy as np
    >>> import pandas as pd
    >>> from fusionlib.multifidelity import MultiFidelityGP
    >>> runs = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["gradient", "shear"])
    >>> cheap = np.sin(3 * runs["gradient"]).rename("flux")
    >>> model = MultiFidelityGP().fit([(runs, cheap), (runs[:8], 2 * cheap[:8])])
    >>> model.predict({"gradient": [0.2, 0.5], "shear": [0.5, 0.5]}).to_frame().round(1)
       gradient  shear  mean  std  lower  upper  extrapolating
    0       0.2    0.5   1.1  0.0    1.1    1.1          False
    1       0.5    0.5   2.0  0.0    2.0    2.0          False
    >>> model.relevance()["flux"].idxmax()
    'gradient'
    """

    digits = 4
    max_rows: ClassVar[int]  # at a level
    saved_as: ClassVar[str]  # the class's name in a model file

    def __init__(self, *, restarts: int, log_target: bool, seed: int) -> None:
        self.restarts = whole_number(restarts, "restarts", 1)
        self.seed = whole_number(seed, "seed", 0)
        self.log_target = bool(log_target)
        self._tables: Tables | None = None
        self._logged: list[np.ndarray] = []  # for each level, which outputs are modelled in logarithms
        self._unexplained: pd.DataFrame | None = None  # found when first asked for

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make an unfitted model like this one."""
        return {"restarts": self.restarts, "log_target": self.log_target, "seed": self.seed}

    @property
    def tables(self) -> Tables:
        """The training data."""
        if self._tables is None:
            raise ValueError("the model has not been fitted: call fit(levels) first")
        return self._tables

    def fit(self, levels: Sequence[Any], failed: Any = None) -> Self:
        """Fit the model to copies of the data, and return it. A failure leaves an earlier fit whole.

        Args:
            levels: A list, lowest fidelity first; one level gives a plain GP. Each is `(x, y)` or `(x, y, errors)`.
                `x` is (n, d), or (n,) for one input; `y` is (n,) or (n, k); `errors` holds a known standard error for
                each value of `y`, or one for all. They are arrays, or DataFrames whose inputs are matched by name.
                The lowest level may instead be a function from `x` to `y`.
            failed: Points, as for `predict`, where a run of the highest level gave no result. They do not enter the
                fit; the model keeps them so that `suggest` can avoid them.
        """
        tables = check_levels(levels, self.max_rows)
        if failed is not None and len(failed):
            tables = replace(tables, failed=tables.query(failed, "the failed runs"))
        vars(self).update(vars(self.fitted_to(tables, keep=0)))
        return self

    @working("fitting")
    def fitted_to(self, tables: Tables, *, keep: int, optimise: bool = True) -> Self:
        """A copy fitted to checked tables, of which the lowest `keep` are this model's and need no work.

        Without `optimise`, the hyperparameters stay as they are.
        """
        model = copy.copy(self)
        model._tables = tables
        model._unexplained = None
        if optimise:
            # A lower level may have outputs of either sign, such as a frequency. Those stay as they are.
            lower = [positive(level.y) & self.log_target for level in tables.levels[:-1]]
            top = np.full(len(tables.levels[-1].names), self.log_target)
            model._logged = [frozen(logged) for logged in (*lower, top)]
        for level, logged in zip(tables.levels, model._logged, strict=True):
            _check_positive(level.y, level.names, logged)
        with one_thread():
            model._train(keep, optimise)
        return model

    def refit(self, x: Any, y: Any, errors: Any = None) -> Self:
        """A copy with these data as its highest level: the same as a new `fit`, but reusing the lower levels.

        `x`, `y` and `errors` are as in a level of `fit`.
        """
        return self.with_top(check_level("the highest level", self.tables.inputs, self.max_rows, x, y, errors))

    def with_top(self, level: Level, *, optimise: bool = True) -> Self:
        """As `refit`, for a checked level."""
        lower = self.tables.levels[:-1]
        return self.fitted_to(replace(self.tables, levels=(*lower, level)), keep=len(lower), optimise=optimise)

    def modelled(self, level: int) -> Level:
        """A level's data as the processes see them: in logarithms, where those were asked for."""
        return self.tables.levels[level].in_logarithms(self._logged[level])

    def predict(self, x: Any, *, level: int = -1, low: Any = None) -> Prediction:
        """Predict a new observation, noise included.

        Args:
            x: m points: an array (m, d), a single point (d,), or a DataFrame or dict with the inputs' names.
            level: The level to predict; by default the highest.
            low: The outputs of the level beneath, if they are known at these points: (m,) or (m, its outputs), or a
                DataFrame or dict with their names. They replace the model's own estimate, or a function's values.

        Returns:
            A `Prediction`, whose `mean` and `std` are (m,) for one output and (m, k) for several.

        Raises:
            Refused: If a point is too far off to evaluate, or the average over the lower levels does not settle.
        """
        points = self.tables.query(x)
        count = len(self.tables.levels)
        if not -count <= level < count:
            raise ValueError(f"expected a level from 0 to {count - 1}, got {level}")
        level %= count
        known = None if low is None else self._known_below(x, len(points), level, low)
        others = other_columns(x, len(points), self.tables.inputs if self.tables.named else None)
        return self._prediction(points, level, known=known, others=others)

    def _prediction(
        self,
        points: np.ndarray,
        level: int,
        *,
        known: np.ndarray | None = None,
        others: pd.DataFrame | None = None,
        together: int = 1,
    ) -> Prediction:
        """As `predict`, for checked arguments. Each run of `together` points belongs to one row of the query."""
        table = self.tables.levels[level]
        moments = np.empty((2, len(points), len(table.names)))
        size = _QUERY_BLOCK // together * together
        with one_thread(), np.errstate(over="ignore", invalid="ignore"):
            for start in progress(range(0, len(points), size), "predicting"):
                block = slice(start, start + size)
                if known is None:
                    moments[:, block] = self._moments(points[block], level, together=together)
                else:
                    moments[:, block] = self._moments_given(points[block], level, known[block])
        if not np.isfinite(moments).all():
            row = np.isfinite(moments).all(axis=(0, 2)).argmin() // together
            raise Refused(f"the query: row {row} is too far from the data to be evaluated; check its units")

        mean, variance = moments[..., 0] if len(table.names) == 1 else moments
        query = Query(points, self.tables.inputs, table, others)
        return Prediction(mean, np.sqrt(variance), self._logged[level], self._nonnegative(level), table.names, query)

    def _known_below(self, x: Any, count: int, level: int, low: Any) -> np.ndarray:
        """`predict`'s argument `low` as an array (count, outputs below): as modelled, or as a function gives it."""
        names = self._names_below(level)
        if not names:
            raise ValueError(f"low gives the outputs of the level beneath, but nothing lies beneath level {level}")
        columns = list(map(str, low)) if isinstance(low, pd.DataFrame | dict) else []
        if len(columns) == len(names):
            order = counterparts(names, columns, "low")
            values = as_inputs(low, columns, "low", by_name=False)[:, order]
        else:
            values = as_inputs(low, names, "low", by_name=True)
        if len(values) != count:
            raise ValueError(f"low: expected a row for each of the {count} points, got {len(values)}")
        shared_labels({"the query": x, "low": low}, count, "predict")
        if level:
            logged = self._logged[level - 1]
            _check_positive(values, names, logged)
            values[:, logged] = np.log(values[:, logged])
        return values

    def gradient(self, x: Any) -> np.ndarray:
        """The derivatives of the predicted mean by the inputs, in the data's units, through all the lower levels.

        They are central differences, so a low-fidelity function is called at 2d points around each point.

        Args:
            x: m points, as for `predict`.

        Returns:
            (m, d) for one output and (m, k, d) for several, with d in the order of `tables.inputs`.

        >>> from fusionlib.multifidelity import MultiFidelityGP
        >>> x = np.linspace(0, 1, 6)
        >>> model = MultiFidelityGP().fit([np.square, (x, 3 * x**2 + 1)])
        >>> model.gradient([0.25, 0.5]).round(2).tolist()
        [[1.5], [3.0]]
        """
        around, prediction = self.predict_around(self.tables.query(x), len(self.tables.levels) - 1)
        return around.slopes(prediction.mean)

    def predict_around(self, points: np.ndarray, level: int) -> tuple[Stencil, Prediction]:
        """A stencil for derivatives at checked `points` (m, d), and a level's prediction on it."""
        domain = self.tables.levels[0].x if self.tables.function else None
        around = stencil(points, self._scales(points), domain)
        return around, self._prediction(around.points, level, together=2 * points.shape[1])

    def sample(self, x: Any, count: int, seed: int = 0) -> np.ndarray:
        """Joint draws of the highest level without its noise, with the uncertainty of all the lower levels.

        Each draw is one plausible function, seen at all the points. They are normal (for a log target, log-normal),
        about the prediction, and stop at zero where its intervals do.

        Args:
            x: m points, at most 4,096, as for `predict`.
            count: The number of draws.
            seed: The same seed and points give the same draws.

        Returns:
            (count, m) for one output and (count, m, k) for several.

        >>> from fusionlib.multifidelity import MultiFidelityGP
        >>> x = np.linspace(0, 1, 6)
        >>> model = MultiFidelityGP().fit([np.square, (x, 3 * x**2 + 1)])
        >>> model.sample([0.25, 0.5, 0.75], 100).shape
        (100, 3)
        """
        points = self.tables.query(x)
        count = whole_number(count, "count", 1)
        rng = np.random.default_rng(whole_number(seed, "seed", 0))
        if len(points) > MAX_DRAWN or count * len(points) > _MAX_DRAWN_VALUES:
            limits = f"{MAX_DRAWN:,} points and {_MAX_DRAWN_VALUES:,} values"
            raise Refused(f"asked for {count:,} draws at {len(points):,} points, but the limits are {limits}")
        with one_thread():
            return draws(self._fields(), points, count, rng)

    def covariance(self, x: Any) -> list[np.ndarray]:
        """For each top output, the covariance (m, m) that new runs could reduce, between m points as for `predict`."""
        points = self.tables.query(x)
        *lower, top = self.tables.levels
        with one_thread():
            fields: list[Any] = [self._fields().run(points, len(lower), k)[1] for k in range(len(top.names))]
            return [field.covariance(field) for field in fields]

    def relevance(self) -> pd.DataFrame:
        """Which inputs matter: Sobol's total index of each, for each output, over the inputs of all the tables.

        It is half the mean square change in the prediction when that input is shuffled, over the prediction's
        variance. Near 0, the model ignores the input. Inputs that are correlated share their effect arbitrarily.

        Returns:
            A line for each input, and a column for each output of the highest level.
        """
        top = len(self.tables.levels) - 1
        rows = np.vstack([level.x for level in self.tables.levels])
        indices = total_indices(lambda x: self._moments(x, top, plug_in=True)[0], rows, self.seed)
        inputs = pd.Index(self.tables.inputs, name="input")
        return pd.DataFrame(indices, index=inputs, columns=list(self.tables.levels[-1].names))

    def unexplained(self) -> pd.DataFrame:
        """The rows that the rest of their level cannot explain, such as typing errors. The fit does include them.

        Returns:
            A line for each: its `level`, `output`, `row` (its label, or else its number) and `value`, and the value
            `expected` from the other rows, with its `std`. They are logarithms where the output is modelled so.

        >>> from fusionlib.multifidelity import MultiFidelityGP
        >>> y = [1.0, 1.4, 1.7, 200.0, 2.2, 2.4, 2.6, 2.8]
        >>> MultiFidelityGP().fit([(range(8), y)]).unexplained()[["row", "value"]]
          row  value
        0   3  200.0
        """
        if self._unexplained is None:
            levels = [self.modelled(number) for number in range(len(self.tables.levels))]
            with one_thread():
                self._unexplained = outlying_rows(levels, self.features, self._modelled_name)
        return self._unexplained.copy()

    def features(self, x: np.ndarray, level: int) -> np.ndarray:
        """What a level depends on at the points `x` (m, d): they, then the mean of each output of the level below."""
        return np.hstack([x, self._moments(x, level - 1, plug_in=True)[0]]) if level else x

    def _modelled_name(self, level: int, output: int) -> str:
        name = self.tables.levels[level].names[output]
        return f"ln {name}" if self._logged[level][output] else name

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the model on `ax`, or on a new figure, and return the axes.

        With one input and one output, that is the highest level's rows and prediction. Otherwise it is `relevance`.
        """
        from fusionlib.multifidelity.plots import draw_model  # matplotlib is slow to import

        return draw_model(ax, self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its training data, as JSON for `load_model`. A failure leaves an old file whole."""
        tables = self.tables
        levels = [
            {"outputs": level.names, "logged": logged} | {key: getattr(level, key) for key in _SAVED_COLUMNS}
            for level, logged in zip(tables.levels, self._logged, strict=True)
        ]
        content = {
            "class": self.saved_as,
            "options": self.options,
            "inputs": tables.inputs,
            "named": tables.named,
            "function": tables.function is not None,
            "levels": levels,
            "failed": tables.failed,
            "fit": self._state(),
        }
        MODEL_FILE.write(path, content)

    def to_emukit(self, *, fidelity_column: bool = False) -> EmukitModel:
        """The model behind emukit's interfaces, in the data's own units. Its loops change a copy, its `.model`.

        It is a model of the highest level on the plain inputs or, with `fidelity_column`, of every level, with the
        level's number as a last column, as emukit's multi-fidelity models have it.
        """
        from fusionlib.multifidelity.emukit_model import EmukitModel  # slow to import

        return EmukitModel(self, fidelity_column)

    @property
    def heading(self) -> str:
        name = type(self).__name__
        if self._tables is None:
            return f"{name}({', '.join(f'{key}={value!r}' for key, value in self.options.items())}), not fitted"
        beneath = ", above a low-fidelity function" if self.tables.function else ""
        text = f"{name} on {', '.join(self.tables.inputs)}{beneath}. Failed restarts: {self.failed_restarts}."
        unexplained = self.unexplained()
        for line in unexplained.head(_NAMED_ROWS).itertuples():
            text += (
                f"\nCheck row {line.row} of level {line.level}: {line.output} is {line.value:.4g}, "
                f"where the other rows suggest {line.expected:.4g} ± {line.std:.2g}."
            )
        if len(unexplained) > _NAMED_ROWS:
            text += f"\nThe rest cannot explain {len(unexplained) - _NAMED_ROWS} more rows; see unexplained()."
        return text

    def to_frame(self) -> pd.DataFrame:
        """A line for each output of each level, with its noise and the form of its model; none before a fit."""
        levels = self._tables.levels if self._tables else ()
        return pd.DataFrame(
            {
                "level": number,
                "output": self._modelled_name(number, k),
                "rows": len(level),
                "noise sd": self.noise[number][k],
                "model": self._describe(number, k),
            }
            for number, level in enumerate(levels)
            for k in range(len(level.names))
        )

    @property
    @abstractmethod
    def noise(self) -> list[np.ndarray]:
        """For each level, the standard deviation of each output's noise (of its logarithm, for a log target)."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """What the search for hyperparameters maximised, summed over the levels."""

    @property
    @abstractmethod
    def failed_restarts(self) -> int:
        """How many starts of that search were skipped because the likelihood could not be evaluated."""

    def _names_below(self, level: int) -> tuple[str, ...]:
        """The outputs of whatever lies beneath a level."""
        return self.tables.levels[level - 1].names if level else ()

    def _nonnegative(self, level: int) -> np.ndarray:
        """Which of a level's outputs stop at zero."""
        return np.zeros(len(self.tables.levels[level].names), bool)

    @abstractmethod
    def _train(self, keep: int, optimise: bool) -> None:
        """Fit this model to its tables, in place; see `fitted_to`."""

    @abstractmethod
    def _moments(
        self, x: np.ndarray, level: int, *, plug_in: bool = False, together: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """A new observation's mean and variance, each (m, k), as modelled.

        `plug_in` takes lower levels as exact. Within each run of `together` points, differences must be smooth.
        """

    @abstractmethod
    def _moments_given(self, x: np.ndarray, level: int, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, if the level beneath has the values `low`; see `_known_below`."""

    @abstractmethod
    def _fields(self) -> ChainFields | LinearFields:
        """The model as a sum of independent fields."""

    @abstractmethod
    def _scales(self, x: np.ndarray) -> np.ndarray:
        """The change in each input, (m, d), that is one unit to the model at the points `x` (m, d)."""

    @abstractmethod
    def _describe(self, level: int, output: int) -> str:
        """The form of one output's model, in a few words."""

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """What the fit found, as plain data and arrays."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None:
        """The inverse of `_state`, after JSON, on a model that has its tables."""


def _check_positive(y: np.ndarray, names: tuple[str, ...], logged: np.ndarray) -> None:
    """Refuse a value of `y` (n, k) whose logarithm means nothing, in the outputs that `logged` marks."""
    if not logged.any():
        return
    for row, column in np.argwhere(((y <= 0) | round_off(y)) & logged)[:1]:
        value = y[row, column]
        advice = ", which is zero but for round-off; without a log target, zeros are welcome" if value > 0 else ""
        raise Refused(f"a log target must be positive, but row {row} of {names[column]!r} is {value:g}{advice}")
