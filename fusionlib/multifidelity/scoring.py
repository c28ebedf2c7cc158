"""Scores of held-out predictions, and the verdict that they give on fusion."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fusionlib.multifidelity.models.prediction import Prediction
from fusionlib.results import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The models that are compared.
FUSION = "fusion"
SINGLE = "single GP"
CALIBRATED = "calibrated low fidelity"
FUSION_KNOWN = "fusion, cheap value known"
CALIBRATED_KNOWN = "calibrated, cheap value known"
_RIVALS = {FUSION: (SINGLE, CALIBRATED), FUSION_KNOWN: (SINGLE, CALIBRATED_KNOWN)}

TAILS = (0.025, 0.975)  # the quantiles that end a 95% interval
_NORMAL_REACH = 1.96  # that interval's half-width, in standard deviations of a normal law
_RESAMPLES = 2000
_SHARED_ROWS_WIDENING = 1.5  # of a ratio's variance: held-out errors share training rows, so are not independent
_ROUND_OFF = 1e-12  # of the total loss, added to both sides of a ratio so that an exact model divides nothing by zero


def scores(y: Any, prediction: Prediction) -> dict[str, float]:
    """Score a prediction of one output.

    Args:
        y: The actual values, (m,).
        prediction: A model's prediction at the same m points.

    Returns:
        `r2` (NaN if `y` is constant), `rmse`, and the `coverage` of the 95% interval.

    >>> from fusionlib.multifidelity import MultiFidelityGP, scores
    >>> model = MultiFidelityGP().fit([([0, 1, 2, 3, 4], [1, 3, 5, 7, 9])])
    >>> found = scores([2, 4, 8], model.predict([0.5, 1.5, 3.5]))
    >>> round(found["r2"], 2), found["coverage"]
    (1.0, 1.0)
    """
    actual = np.asarray(y, float).reshape(prediction.mean.shape)
    return _scores(actual, prediction.mean, *prediction.interval())


def _scores(y: np.ndarray, mean: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
    square_error = float(np.mean((y - mean) ** 2))
    r2 = 1 - square_error / float(np.var(y)) if np.ptp(y) > 0 else np.nan
    covered = (lower <= y) & (y <= upper)
    return {"r2": r2, "rmse": square_error**0.5, "coverage": float(np.mean(covered))}


class Validation(Result):
    """What `validate` returns. A log target is scored in logarithms. Each table that it gives is a new copy."""

    digits = 4

    def __init__(self, predictions: pd.DataFrame) -> None:
        self._predictions = predictions.copy()

    @property
    def predictions(self) -> pd.DataFrame:
        """A line for each `split`, held-out `row`, `output` and `model`.

        It has the `actual` value, the predicted `mean`, `lower` and `upper`, and the `unit` (the row's or its group's
        number) that was held out.
        """
        return self._predictions.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """For each output and model: `r2`, `rmse` and 95% `coverage`, pooled over the splits.

        For a rival, `ratio` is fusion's RMSE over the rival's, and `ratio_low` to `ratio_high` its 95% interval.
        The rival that knows the cheap value is held against the fusion that does.
        """
        lines = {}
        for (output, name), own in self._predictions.groupby(["output", "model"], sort=False):
            ours = FUSION_KNOWN if name == CALIBRATED_KNOWN else FUSION
            lines[output, name] = _scores(*own[["actual", "mean", "lower", "upper"]].to_numpy().T)
            lines[output, name] |= self._ratios.get((output, ours), {}).get(name, {})
        table = pd.DataFrame(lines).T.rename_axis(["output", "model"])
        return table.loc[self._predictions["output"].unique()]

    @cached_property
    def _ratios(self) -> dict[tuple[str, str], dict[str, dict[str, float]]]:
        """For each output and each kind of fusion, its ratio to each of its rivals."""
        ratios = {}
        for output, part in self._predictions.groupby("output", sort=False):
            # Splits reuse rows, so the independent units are the rows (or the groups), not the splits.
            square_errors = (part["actual"] - part["mean"]) ** 2
            losses = square_errors.groupby([part["unit"], part["model"]]).mean().unstack()
            for ours, rivals in _RIVALS.items():
                if ours in losses:
                    ratios[output, ours] = {
                        rival: _ratio(losses[ours].to_numpy(), losses[rival].to_numpy()) for rival in rivals
                    }
        return ratios

    @property
    def verdict(self) -> str:
        """In words, whether fusion beats both rivals: it does if both ratios' intervals lie below 1."""
        sentences = []
        for (output, ours), rivals in self._ratios.items():
            case = f"For {output}" if ours == FUSION else "Where the cheap value is known"
            error = "At new points its error" if ours == FUSION else "Its error there"
            sentences.append(f"{case}, {_finding(rivals)}. {error} is {_in_words(rivals)}.")
        return " ".join(sentences) or "There is one level, so nothing is fused."

    @property
    def heading(self) -> str:
        return self.verdict

    def to_frame(self) -> pd.DataFrame:
        """R², RMSE and coverage, by output and model."""
        names = {"r2": "R²", "rmse": "RMSE", "coverage": "95% coverage"}
        return self.scores[list(names)].rename(columns=names).reset_index()

    def plot(self, ax: Axes | None = None, *, output: str | None = None) -> Axes:
        """Draw every model's held-out predictions against the actual values, and return the axes.

        `plots.plot_validation(result.predictions)` gives a whole figure, with a panel for each model and output.

        Args:
            ax: The axes to draw on; by default those of a new figure.
            output: The output to draw, as `scores` names it; by default the first.
        """
        from fusionlib.multifidelity.plots import draw_validation  # matplotlib is slow to import

        return draw_validation(ax, self._predictions, output)


def _finding(rivals: dict[str, dict[str, float]]) -> str:
    if all(found["ratio_high"] < 1 for found in rivals.values()):
        return "fusion beats both rivals"
    if any(found["ratio_low"] > 1 for found in rivals.values()):
        return "fusion does worse than a simpler model"
    return "these data do not show that fusion beats both rivals"


def _in_words(rivals: dict[str, dict[str, float]]) -> str:
    return " and ".join(
        "{ratio:.2f} times the {}'s (95% interval {ratio_low:.2f} to {ratio_high:.2f})".format(name, **found)
        for name, found in zip((SINGLE, CALIBRATED), rivals.values(), strict=True)
    )


def _ratio(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """The ratio of root-mean losses, with a bootstrap interval over the units."""
    count = len(ours)
    floor = _ROUND_OFF * (ours.sum() + theirs.sum()) or 1.0

    def ratio_on(units: np.ndarray) -> float:
        return np.sqrt((ours[units].sum() + floor) / (theirs[units].sum() + floor))

    ratio = ratio_on(np.arange(count))
    if count == 1:  # one unit says nothing of the scatter
        return {"ratio": ratio, "ratio_low": 0.0, "ratio_high": np.inf}
    rng = np.random.default_rng(0)
    resampled = [ratio_on(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    few_units = stdtrit(count - 1, TAILS[1]) / _NORMAL_REACH  # as Student's t widens a normal interval
    widening = few_units * np.sqrt(_SHARED_ROWS_WIDENING * count / (count - 1))
    low, high = ratio * (np.quantile(resampled, TAILS) / ratio) ** widening
    return {"ratio": ratio, "ratio_low": low, "ratio_high": high}
