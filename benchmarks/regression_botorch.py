"""The default model beside BoTorch's `SingleTaskMultiFidelityGP` and `MultiTaskGP`, with their own priors and search.

Each level's output is standardised for BoTorch, and the inputs are scaled to the unit cube. It takes one output a
level, so on JET both sides have the growth rate alone beneath them. A ratio is the median, over the splits or problems,
of our RMSE to BoTorch's on the same one, and is given for whichever of its two models does better. Coverage is that of
the 95% interval, pooled. Our priors were tuned on other members of the random family, and BoTorch's were not.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from benchmarks.harness import Row
from benchmarks.peers import botorch_moments
from benchmarks.regression_accuracy import UNSEEN_PROBLEMS
from benchmarks.regression_problems import ANALYTIC, Problem, analytic_problem, random_problem
from fusionlib import datasets, experiments
from fusionlib.multifidelity import MultiFidelityGP, scores
from fusionlib.parallel import run_tasks

SPLITS = 10
RANDOM_PROBLEMS = 40
MODELS = {"multi-fidelity": False, "multi-task": True}


def _score(problem: Problem) -> dict[tuple[str, str], float]:
    """The RMSE and the coverage, by model."""
    levels = [(np.asarray(x, float), np.asarray(y).reshape(len(x), -1)[:, -1:]) for x, y in problem.levels]
    x = np.asarray(problem.x, float)
    ours = scores(problem.y, MultiFidelityGP().fit(levels).predict(x))
    found = {("ours", name): value for name, value in ours.items()}
    high = levels[-1][1]
    standardised = [(rows, (y - y.mean()) / y.std()) for rows, y in levels]
    for name, tasks in MODELS.items():
        with warnings.catch_warnings(action="ignore"):
            mean, std = botorch_moments(standardised, x, tasks=tasks)
        misses = np.asarray(problem.y) - high.mean() - high.std() * mean
        found[name, "rmse"] = float(np.sqrt(np.mean(misses**2)))
        found[name, "coverage"] = float(np.mean(np.abs(misses) <= ndtri(0.975) * high.std() * std))
    return found


def _row(job: str, problems: Sequence[Problem]) -> Row:
    scored = pd.DataFrame(run_tasks(_score, problems))
    ratios = {name: np.median(scored["ours", "rmse"] / scored[name, "rmse"]) for name in MODELS}
    best = max(ratios, key=ratios.__getitem__)
    return Row(
        job,
        f"coverage {scored['ours', 'coverage'].mean():.2f}",
        f"{best}, coverage {scored[best, 'coverage'].mean():.2f}",
        f"ratio {ratios[best]:.2g}",
        "≤ 1",
        bool(ratios[best] <= 1),
        loses=round(ratios[best], 2) > 1,
    )


def measure() -> Iterator[Row]:
    paper = {
        "1-D benchmark": experiments.one_dimensional(),
        "GKV": experiments.gkv(*datasets.gkv()),
        "JET": experiments.jet(datasets.jet()),
        **{f"LHD {channel}": experiments.lhd(datasets.lhd(), channel) for channel in experiments.LHD_CHANNELS},
    }
    for name, each in paper.items():
        problems = [Problem(each.levels(rows), *each.held_out(rows), kind={}) for rows in each.splits(SPLITS)]
        yield _row(f"{name}, {SPLITS} splits", problems)
    for name in ANALYTIC:
        yield _row(f"{name}, {SPLITS} designs", [analytic_problem(name, seed) for seed in range(SPLITS)])
    problems = [random_problem(seed) for seed in UNSEEN_PROBLEMS[:RANDOM_PROBLEMS]]
    yield _row(f"Random family, {RANDOM_PROBLEMS} problems", problems)
