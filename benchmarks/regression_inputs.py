"""The paper's experiments, and any problem, in the form that other packages take."""

import numpy as np

from benchmarks.regression_problems import Problem
from fusionlib import datasets, experiments
from fusionlib.multifidelity.data.scaling import Scaling


def paper_experiments() -> dict[str, experiments.Experiment]:
    """By the name of their rows on the page."""
    return {
        "1-D": experiments.one_dimensional(),
        "GKV": experiments.gkv(*datasets.gkv()),
        "JET": experiments.jet(datasets.jet()),
        **{f"LHD {channel}": experiments.lhd(datasets.lhd(), channel) for channel in experiments.LHD_CHANNELS},
    }


def as_problem(experiment: experiments.Experiment, rows: np.ndarray | None = None) -> Problem:
    """Plain arrays with one output a level, for some training `rows` or the paper's own."""
    levels = [(np.asarray(x, float), np.asarray(y).reshape(len(x), -1)[:, -1]) for x, y in experiment.levels(rows)]
    x, y = experiment.held_out(rows)
    return Problem(levels, np.asarray(x, float), np.ravel(y), kind={})


def standardised(problem: Problem, centre: bool = True) -> Problem:
    """With values of order one, and each level's output as a column."""

    def like(level: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (values - centre * level.mean()) / level.std()

    inputs = Scaling.of(problem.levels[0][0])
    levels = [(inputs(x), like(y, y)[:, None]) for x, y in problem.levels]
    return Problem(levels, inputs(problem.x), like(problem.levels[-1][1], problem.y), problem.kind)
