"""Pictures of models, predictions and scores. The `draw_` functions are what the results' `plot` methods call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from fusionlib import style

if TYPE_CHECKING:
    from fusionlib.multifidelity.models.base import Model
    from fusionlib.multifidelity.models.prediction import Prediction

_CURVE_POINTS = 300
_BAND_OPACITY = 0.18
_PARITY_MARGIN = 0.25  # of the actual values' range, left around them for the intervals
_PANELS_ACROSS = 3
_FEW_DECADES = 2.2  # a logarithmic axis that spans fewer has room for ticks at 2 and 5 too


def _plain(name: object) -> str:
    """A user's text, with no dollar sign left to start maths."""
    return str(name).replace("$", r"\$")


def _chosen(output: str | None, names: Sequence[str]) -> int:
    """The place of `output` among the names; by default the first."""
    if output is None:
        return 0
    if output not in names:
        raise ValueError(f"output must be one of {list(names)}, got {output!r}")
    return names.index(output)


def draw_prediction(ax: Axes | None, prediction: Prediction, output: str | None = None) -> Axes:
    """See `Prediction.plot`."""
    k = _chosen(output, prediction.names)
    shape = (-1, len(prediction.names))
    mean, lower, upper = (part.reshape(shape)[:, k] for part in (prediction.mean, *prediction.interval()))
    query = prediction.query
    varying = np.flatnonzero((query.points != query.points[:1]).any(axis=0)).tolist()

    ax = style.axes_or_new(ax)
    if len(varying) == 1:
        x = query.points[:, varying[0]]
        order = np.argsort(x)
        _band(ax, x[order], mean[order], lower[order], upper[order], "mean, 95% interval", style.RED)
        ax.set_xlabel(_plain(query.inputs[varying[0]]))
    else:
        x = np.arange(len(mean))
        ax.vlines(x, lower, upper, color=style.RED, linewidth=0.8)
        ax.plot(x, mean, "o", markersize=4, color=style.RED, label="mean, 95% interval")
        ax.set_xlabel("row of the query")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    far = prediction.extrapolating
    if far.any():
        ax.plot(x[far], mean[far], ".", markersize=3, color="black", label="extrapolating")
    ax.set_ylabel(_plain(prediction.names[k]))
    ax.legend(frameon=True)
    return ax


def draw_model(ax: Axes | None, model: Model) -> Axes:
    """See `Model.plot`."""
    top = model.tables.levels[-1]
    if len(model.tables.inputs) > 1 or len(top.names) > 1:
        return _draw_relevance(style.axes_or_new(ax), model.relevance())
    known = np.vstack([level.x for level in model.tables.levels])
    ax = draw_prediction(ax, model.predict(np.linspace(known.min(), known.max(), _CURVE_POINTS)))
    ax.plot(top.x, top.y, "o", markersize=4, color=style.BLUE, label="highest level")
    ax.legend(frameon=True)
    return ax


def draw_validation(ax: Axes | None, predictions: pd.DataFrame, output: str | None = None) -> Axes:
    """See `Validation.plot`."""
    names = list(predictions["output"].unique())
    output = names[_chosen(output, names)]
    series = {}
    for model, lines in predictions[predictions["output"] == output].groupby("model", sort=False):
        points = _by_row(lines)
        series[model] = (points["mean"], points["actual"])
    ax = style.axes_or_new(ax)
    plot_parity(ax, series)
    ax.set(xlabel=f"predicted {_plain(output)}", ylabel=f"actual {_plain(output)}")
    ax.legend(frameon=True)
    return ax


def _by_row(lines: pd.DataFrame) -> pd.DataFrame:
    """One model's held-out predictions of one output, averaged over the splits."""
    return lines.groupby("row")[["actual", "mean", "lower", "upper"]].mean()


def plot_band(axes: Axes, x: Any, prediction: Prediction, label: str = "prediction", colour: str = style.RED) -> None:
    """Draw the mean of one output against `x` (m,), within its 95% interval."""
    lower, upper = prediction.interval()
    _band(axes, np.ravel(x), prediction.mean, lower, upper, label, colour)


def _band(
    axes: Axes, x: np.ndarray, mean: np.ndarray, lower: np.ndarray, upper: np.ndarray, label: str, colour: str
) -> None:
    axes.plot(x, mean, color=colour, label=label)
    axes.fill_between(x, lower, upper, color=colour, alpha=_BAND_OPACITY, linewidth=0)


def plot_parity(axes: Axes, series: Mapping[str, tuple[Any, Any]]) -> None:
    """Draw each labelled pair (predicted, actual) about the line of equality."""
    for (label, (predicted, actual)), marker in zip(series.items(), "o+xs^v", strict=False):
        axes.plot(predicted, actual, marker, markersize=4 if marker in "os^v" else 6, label=label)
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    ends = (min(limits), max(limits))
    axes.plot(ends, ends, "--", color=style.GREY, linewidth=0.8, zorder=0)
    axes.set(xlim=ends, ylim=ends, box_aspect=1)


def plot_validation(predictions: pd.DataFrame) -> Figure:
    """Held-out predictions and their 95% intervals, averaged over the splits, against the actual values.

    `predictions` is `Validation.predictions`. The figure has a panel for each output and model.
    """
    outputs = predictions["output"].nunique()
    models = predictions["model"].nunique()
    across = min(models, _PANELS_ACROSS)
    down = -(-models // across)  # rows of panels for each output
    size = (2.7 * across + 0.3, 3.1 * down * outputs)
    figure, grid = plt.subplots(down * outputs, across, figsize=size, squeeze=False, layout="constrained")
    for rows, (output, part) in zip(np.split(grid, outputs), predictions.groupby("output", sort=False), strict=True):
        margin = _PARITY_MARGIN * (np.ptp(part["actual"]) or 1)
        limits = (
            min(part["actual"].min() - margin, part["mean"].min()),
            max(part["actual"].max() + margin, part["mean"].max()),
        )
        for axes, (model, lines) in zip(rows.flat, part.groupby("model", sort=False), strict=False):
            points = _by_row(lines)
            axes.plot(points["mean"], points["actual"], "o", markersize=4, color=style.BLUE)
            axes.hlines(points["actual"], points["lower"], points["upper"], color=style.SKY, linewidth=0.8, zorder=1)
            axes.plot(limits, limits, "--", color=style.GREY, linewidth=0.8)
            axes.set(title=model, xlabel=f"predicted {_plain(output)}", box_aspect=1, xlim=limits, ylim=limits)
        for axes in rows[:, 0]:
            axes.set_ylabel(f"actual {_plain(output)}")
        for axes in rows.flat[models:]:
            axes.remove()
    return figure


def plot_relevance(model: Model) -> Figure:
    """Which inputs matter, as bars in a figure that is tall enough for them; see `Model.relevance`."""
    indices = model.relevance()
    figure, axes = plt.subplots(figsize=(5, 1.2 + 0.25 * indices.size), layout="constrained")
    _draw_relevance(axes, indices)
    return figure


def _draw_relevance(axes: Axes, indices: pd.DataFrame) -> Axes:
    indices = indices.rename(index=_plain, columns=_plain)
    indices.sort_values(indices.columns[0]).plot.barh(ax=axes, legend=indices.shape[1] > 1)
    axes.set(xlabel="share of the prediction's variance (total Sobol index)", ylabel="")
    return axes


def plot_comparison(results: pd.DataFrame) -> Figure:
    """Each model's RMSE and coverage on every split. `results` is indexed by split and model."""
    figure, panels = plt.subplots(1, 2, figsize=(7.5, 2.6), sharey=True, layout="constrained")
    for axes, score, centre in zip(panels, ("rmse", "coverage"), ("median", "mean"), strict=True):
        table = results[score].unstack(sort=False)
        for place, name in enumerate(table):
            axes.plot(table[name], place + np.linspace(-0.2, 0.2, len(table)), ".", color=style.BLUE, alpha=0.6)
            axes.vlines(table[name].agg(centre), place - 0.35, place + 0.35, color="black")

    errors, coverages = panels
    errors.set(xscale="log", xlabel="held-out RMSE (bar: median)")
    errors.set(yticks=range(table.shape[1]), yticklabels=table.columns)
    decades = np.ptp(np.log10(results["rmse"]))
    errors.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < _FEW_DECADES else (1,)))
    errors.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    errors.invert_yaxis()
    coverages.axvline(0.95, linestyle="--", color=style.GREY, linewidth=0.8)
    coverages.set_title("dashed: the ideal, 0.95", loc="right", color=style.GREY, size="small")
    coverages.set(xlabel="coverage of the 95% interval (bar: mean)", xlim=(-0.02, 1.02))
    return figure
