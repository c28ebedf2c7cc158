"""Did the low-fidelity data help? Held-out predictions of a model and of two rivals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fusionlib.checks import whole_number
from fusionlib.errors import Refused
from fusionlib.multifidelity.data.copies import copies
from fusionlib.multifidelity.data.levels import Level, Tables
from fusionlib.multifidelity.data.scaling import Scaling
from fusionlib.multifidelity.models.base import Model
from fusionlib.multifidelity.models.chain import Chain
from fusionlib.multifidelity.models.default.model import MultiFidelityGP
from fusionlib.multifidelity.models.prediction import Prediction
from fusionlib.multifidelity.scoring import (
    CALIBRATED,
    CALIBRATED_KNOWN,
    FUSION,
    FUSION_KNOWN,
    SINGLE,
    TAILS,
    Validation,
)

_MAX_SPLITS = 1000
_LEAST_TRAINING = 2  # rows or groups, as a fit needs
_NESTED_SHARE = 0.5  # of the highest level's rows must have a cheap value, for a score with those values known
_SEARCHED_ROWS = 200  # a larger cheap table keeps its hyperparameters when the held-out points are taken from it


class _Band(NamedTuple):
    """Predictions and their 95% intervals, each (m, outputs), in logarithms for a log target."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def validate(
    levels: Sequence[Any] | Model,
    model: Model | None = None,
    *,
    splits: int | Literal["loo"] = 20,
    groups: Any = None,
    test: Any = None,
    train_fraction: float = 0.8,
    seed: int = 0,
    jobs: int = -1,
) -> Validation:
    """Hold out highest-level rows, refit, and score the model against two rivals on the same splits.

    The rivals are the default model on the highest level alone, and a straight-line fit to the level below it.
    "fusion" is what `predict` does at a new point, so a held-out point is taken out of the lower tables too. If most
    rows have a cheap run at the same point, "fusion, cheap value known" also scores `predict(x, low=...)`.

    Args:
        levels: The levels, as for `fit`; or a fitted model, alone.
        model: The kind of model to fit to `levels`, with its options; by default `MultiFidelityGP`.
        splits: A number of random splits, or "loo" to leave out one row (or group) at a time.
        groups: A label for each highest-level row, (n,). Whole groups are then held out instead of rows.
        test: One given split in place of `splits`: a boolean for each highest-level row, (n,), true if it is held out.
        train_fraction: About this share of the rows (or groups) trains each random split.
        seed: The same seed gives the same splits.
        jobs: The number of workers; -1 is every core. It does not change the result.

    Returns:
        A `Validation`, with its `verdict`, `scores` and held-out `predictions`.

    >>> import numpy as np
    >>> from fusionlib.multifidelity import validate
    >>> x = np.linspace(0, 1, 45)
    >>> cheap = np.sin(14 * x)
    >>> result = validate([(x, cheap), (x[::4], cheap[::4] ** 2)], splits="loo", jobs=1)
    >>> result.verdict.split(".")[0]
    'For y, fusion beats both rivals'
    """
    from fusionlib.parallel import run_tasks  # joblib is slow to import

    fitted = levels if isinstance(levels, Model) else _unfitted(model, seed).fit(levels)
    units = _units(groups, len(fitted.tables.levels[-1]))
    if test is None:
        tests = _held_out(units, splits, train_fraction, np.random.default_rng(whole_number(seed, "seed", 0)))
    else:
        tests = [_given_split(test, units, fitted.tables.levels[-1])]
    run = partial(_run_split, fitted, _chain(fitted), _cheap_values(fitted.tables))
    parts = run_tasks(run, tests, jobs=jobs, progress="validating")
    for number, part in enumerate(parts):
        part.insert(0, "split", number)
    predictions = pd.concat(parts, ignore_index=True)
    return Validation(predictions.assign(unit=units[predictions["row"]]))


def _chain(model: Model) -> Chain | None:
    """A model that gives the level below to the straight-line rival; None if there is no such level."""
    tables = model.tables
    if len(tables.levels) == 1 and tables.function is None:
        return None
    # A chain's lower levels never see the highest, so their predictions leak no held-out value.
    return model if isinstance(model, Chain) else _default_like(model).fitted_to(tables, keep=0)


def _cheap_values(tables: Tables) -> np.ndarray | None:
    """The table below at each highest-level row, (n, k), with NaN where it has no run; None if it lacks most."""
    if len(tables.levels) == 1:
        return None
    below, top = tables.levels[-2:]
    rows = copies(top.x, below.x)
    if np.mean(rows >= 0) < _NESTED_SHARE:
        return None
    return np.where(rows[:, None] >= 0, below.look_up(below.x[rows]), np.nan)


def _unfitted(model: Model | None, seed: int) -> Model:
    return MultiFidelityGP(seed=seed) if model is None else type(model)(**model.options)


def _default_like(model: Model) -> MultiFidelityGP:
    nonnegative = model.options.get("nonnegative", False)
    return MultiFidelityGP(log_target=model.log_target, nonnegative=nonnegative, seed=model.seed)


def _units(groups: Any, rows: int) -> np.ndarray:
    """For each row, the number of the unit with which it is held out: its group, or itself."""
    if groups is None:
        return np.arange(rows)
    units, _ = pd.factorize(np.ravel(groups))
    if len(units) != rows or (units < 0).any():
        raise ValueError(f"groups must give a label for each of the {rows} highest-level rows")
    return units


def _held_out(
    units: np.ndarray, splits: int | str, train_fraction: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """A mask of test rows for each split. Random splits deal the units out in turn, so each is tested as often."""
    count = units.max() + 1
    if not 0 < train_fraction < 1:
        raise ValueError(f"train_fraction must lie between 0 and 1, got {train_fraction}")
    if count <= _LEAST_TRAINING:
        raise Refused(f"validation needs at least {_LEAST_TRAINING + 1} highest-level rows or groups, got {count}")
    if splits == "loo":
        size = 1
        number = count
    else:
        size = int(np.clip(round((1 - train_fraction) * count), 1, count - _LEAST_TRAINING))
        number = whole_number(splits, "splits, if not 'loo',", 2)
    if number > _MAX_SPLITS:
        raise Refused(f"that makes {number} splits, and the limit is {_MAX_SPLITS}; ask for a number of them")
    if size == 1:
        number = min(number, count)  # more would only repeat them
    dealt = np.concatenate([rng.permutation(count) for _ in range(number * size // count + 1)])
    return [np.isin(units, dealt[i * size : (i + 1) * size]) for i in range(number)]


def _given_split(test: Any, units: np.ndarray, top: Level) -> np.ndarray:
    mask = np.asarray(test)
    if mask.dtype != bool or mask.shape != units.shape:
        raise ValueError(f"test must be True or False for each of the {len(units)} highest-level rows")
    if isinstance(test, pd.Series):
        given = list(map(str, test.index))
        labels = [top.label(row) for row in range(len(top))]
        if given != labels and sorted(given) == sorted(labels):
            raise ValueError("test has the highest level's row labels in a different order; sort them alike")
    if not mask.any() or (~mask).sum() < _LEAST_TRAINING:
        raise ValueError(f"test marks {mask.sum()} of {len(mask)} rows; it must mark some, and leave {_LEAST_TRAINING}")
    if np.isin(units[mask], units[~mask]).any():
        raise ValueError("test splits a group: mark all of its rows or none, or give no groups")
    return mask


def _without[Fitted: Model](model: Fitted, test: np.ndarray) -> Fitted:
    """The model as it would be if nothing had been run, at any level, at the points of the rows marked in `test`."""
    *lower, top = model.tables.levels
    train = top.take(~test)
    unseen = top.x[test][np.isnan(train.look_up(top.x[test])[:, 0])]  # a repeat of a training point is no new point
    kept = [level.take(copies(level.x, unseen) < 0) for level in lower]
    sizes = [len(level) for level, smaller in zip(lower, kept, strict=True) if len(smaller) < len(level)]
    if not sizes:
        return model.with_top(train)
    if min(map(len, kept)) < _LEAST_TRAINING:
        raise Refused(f"without the held-out points, a lower table has fewer than {_LEAST_TRAINING} rows")
    tables = replace(model.tables, levels=(*kept, train))
    if max(sizes) <= _SEARCHED_ROWS:
        return model.fitted_to(tables, keep=0)
    return model.fitted_to(tables, keep=0, optimise=False).with_top(train)


def _bands(model: Model, chain: Chain | None, cheap: np.ndarray | None, test: np.ndarray) -> dict[str, _Band]:
    """Each model's predictions of the rows marked in `test`, when it is fitted to the others."""
    tables = model.tables
    top = model.modelled(-1)
    x = top.x[test]
    fused = _without(model, test)
    own = _band(fused.predict(x))
    if chain is None:
        return {SINGLE: own}
    alone = Tables(tables.inputs, tables.named, fused.tables.levels[-1:])
    bands = {
        FUSION: own,
        SINGLE: _band(_default_like(model).fitted_to(alone, keep=0).predict(x)),
        CALIBRATED: _calibrate(fused if isinstance(fused, Chain) else _without(chain, test), top, test),
    }
    if cheap is not None:
        bands[FUSION_KNOWN] = _where_known(fused, x, cheap[test], own)
        bands[CALIBRATED_KNOWN] = _calibrate(chain, top, test)
    return bands


def _where_known(model: Model, x: np.ndarray, cheap: np.ndarray, otherwise: _Band) -> _Band:
    """The predictions from the `cheap` values, at the points that have them."""
    known = ~np.isnan(cheap[:, 0])
    band = np.array(otherwise)
    if known.any():
        band[:, known] = _band(model.predict(x[known], low=cheap[known]))
    return _Band(*band)


def _run_split(model: Model, chain: Chain | None, cheap: np.ndarray | None, test: np.ndarray) -> pd.DataFrame:
    """One split's lines of `Validation.predictions`."""
    top = model.modelled(-1)
    bands = _bands(model, chain, cheap, test)
    return pd.concat(
        pd.DataFrame(
            {
                "row": np.flatnonzero(test),
                "output": f"ln {output}" if model.log_target else output,
                "model": name,
                "actual": top.y[test, k],
                "mean": band.mean[:, k],
                "lower": band.lower[:, k],
                "upper": band.upper[:, k],
            }
        )
        for name, band in bands.items()
        for k, output in enumerate(top.names)
    )


def _band(prediction: Prediction) -> _Band:
    as_modelled = replace(prediction, log=np.zeros_like(prediction.log))
    lower, upper = as_modelled.interval()
    shape = (-1, len(prediction.names))
    return _Band(as_modelled.mean.reshape(shape), lower.reshape(shape), upper.reshape(shape))


def _calibrate(chain: Chain, top: Level, test: np.ndarray) -> _Band:
    """Least squares on the chain's level below, with Student's prediction interval ± t s √(1 + leverage)."""
    below = chain.tabulated_below(top.x, len(chain.tables.levels) - 1)
    regressors = np.column_stack([np.ones(len(below)), Scaling.of(below)(below)])
    design = regressors[~test]
    new_design = regressors[test]
    train = top.take(~test)
    solver = np.linalg.pinv(design)
    coefficients = solver @ train.y
    freedom = max(len(design) - design.shape[1], 1)
    variance = ((train.y - design @ coefficients) ** 2).sum(0) / freedom
    leverage = ((new_design @ solver) ** 2).sum(1)
    reach = stdtrit(freedom, TAILS[1]) * np.sqrt(np.outer(1 + leverage, variance))
    mean = new_design @ coefficients
    return _Band(mean, mean - reach, mean + reach)
