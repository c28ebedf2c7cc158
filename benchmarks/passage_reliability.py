"""Whether the stated errors cover the truth, on 216 seeded random models in 1 to 3 variables.

The models (`tests/transitions/random_models.py`) have double, side and flat wells, tilted periodic drifts, stable
cycles and saddle cycles. Half have noise that depends on the state, and V/ε runs from 2 to 30. In each, a hidden
coordinate is a diffusion of its own, so the true barrier and mean time are integrals. Simulation is asked for ±10%,
unless the default method itself ran it. The worst miss is in units of the stated error. This section takes an hour.
"""

from collections.abc import Iterator

import pandas as pd

from benchmarks.harness import Row
from fusionlib import transitions as tr
from fusionlib.parallel import run_tasks
from tests.transitions.random_models import Case, random_case

SEEDS = range(1000, 1216)
BARRIER_ACCURACY = 1e-7  # relative, of the reference


def answer(case: Case, method: str, seed: int) -> tr.PassageTime | None:
    options = {"precision": 0.1} if method == "simulation" else {}
    try:
        return tr.mean_passage_time(
            case.system, case.start, case.until, eps=case.eps, method=method, seed=seed, **options
        )
    except tr.Refused:
        return None


def score(seed: int) -> list[dict]:
    """A row for each method that applies to one model."""
    case = random_case(seed)
    default = answer(case, "auto", seed)
    known = {time.method: time for time in (default, *default.checks)} if default else {}
    methods = ["asymptotic", "simulation", *(["pde"] if case.system.dimension < 3 else [])]
    times = {"auto": default} | {method: known.get(method) or answer(case, method, seed) for method in methods}
    found = {method: (time.value, time.error, case.time) if time else None for method, time in times.items()}
    if case.barrier:
        try:
            path = tr.lowest_barrier(case.system, case.start)
            found["barrier"] = (path.action, path.error + BARRIER_ACCURACY * case.barrier, case.barrier)
        except tr.Refused:
            found["barrier"] = None
    about = {"seed": seed, "family": case.family, "variables": case.system.dimension, "depth": case.depth}
    return [
        about | {"method": method} | dict(zip(("value", "error", "truth"), numbers or (), strict=False))
        for method, numbers in found.items()
    ]


def summary(job: str, rows: pd.DataFrame, least_answered: float = 0.0, widest: float = float("inf")) -> Row:
    answered = rows.dropna(subset="value")
    misses = (answered["value"] - answered["truth"]).abs() / answered["error"]
    width = (answered["error"] / answered["value"]).median()
    covered = (misses <= 1).mean()
    return Row(
        job,
        f"answers {len(answered)} of {len(rows)}, with a median error of {100 * width:.2g}%",
        "quadrature",
        f"{covered:.1%} within the error; worst miss {misses.max():.2g}",
        "90% covered; worst under 3",
        bool(covered >= 0.9 and misses.max() < 3 and len(answered) >= least_answered * len(rows) and width < widest),
    )


def rows_of(table: pd.DataFrame) -> Iterator[Row]:
    default = table[table["method"] == "auto"]
    yield summary("Mean time, by default", default, least_answered=0.95)
    for variables, rows in default.groupby("variables"):
        yield summary(f"The same, in {variables} variable(s)", rows, widest=0.02 if variables < 3 else float("inf"))
    for method in ("pde", "asymptotic", "simulation"):
        yield summary(f"Mean time, by `{method}`", table[table["method"] == method])
    yield summary("Lowest barrier", table[table["method"] == "barrier"])


def measure() -> Iterator[Row]:
    scores = run_tasks(score, SEEDS, progress="models")
    yield from rows_of(pd.DataFrame([row for rows in scores for row in rows]))
