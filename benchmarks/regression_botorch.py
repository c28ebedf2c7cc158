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
from benchmarks.regression_inputs import as_problem, paper_experiments, standardised
from benchmarks.regression_problems import ANALYTIC, Problem, analytic_problem, random_problem
from fusionlib.multifidelity import MultiFidelityGP, scores
from fusionlib.parallel import run_tasks

SPLITS = 10
RANDOM_PROBLEMS = 40
MODELS = {"multi-fidelity": False, "multi-task": True}


def _score(problem: Problem) -> dict[tuple[str, str], float]:
    """The RMSE and the coverage, by model."""
    ours = scores(problem.y, MultiFidelityGP().fit(problem.levels).predict(problem.x))
    found = {("ours", name): value for name, value in ours.items()}
    levels, x, y, _ = standardised(problem)
    for name, tasks in MODELS.items():
        with warnings.catch_warnings(action="ignore"):
            mean, std = botorch_moments(levels, x, tasks=tasks)
        found[name, "rmse"] = float(np.sqrt(np.mean((y - mean) ** 2)) * problem.levels[-1][1].std())
        found[name, "coverage"] = float(np.mean(np.abs(y - mean) <= ndtri(0.975) * std))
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
    for name, each in paper_experiments().items():
        yield _row(f"{name}, {SPLITS} splits", [as_problem(each, rows) for rows in each.splits(SPLITS)])
    for name in ANALYTIC:
        yield _row(f"{name}, {SPLITS} designs", [analytic_problem(name, seed) for seed in range(SPLITS)])
    problems = [random_problem(seed) for seed in UNSEEN_PROBLEMS[:RANDOM_PROBLEMS]]
    yield _row(f"Random family, {RANDOM_PROBLEMS} problems", problems)
