"""The calls that a new user makes first, each from reading the model onward, with compiled code already cached.

Mean times are by the default method, checks included, on all cores. The last rows are quasipotentials at or past
the limits of their method.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Row, timed
from fusionlib import transitions as tr
from tests.transitions.models import model

# A start, a target, and the noise strengths that put about 4 and 8 under the barrier.
QUESTIONS = {
    "double_well": ([-1], "x > 0.5", (0.125, 0.06)),
    "maier_stein": ([-1, 0], "x > 0.5", (0.1, 0.04)),
    "lh_one_variable": ([0.04], "X < -2.5", (120, 60)),
    "lh_repaired": ([1.4, 1], "U < mu0", (0.25, 0.125)),
    "kim_diamond": ([0.86, 0.7, 0.57], "N > 1.2", (0.009, 0.0045)),
}
QUICK = 3  # seconds for an answer
PATIENCE = 15  # and for a refusal

THIN_VALLEY = {"x": "x - x**3", "y": "-500*(y - sin(3*x))"}
HARD_LANDSCAPES = {
    "PINN, a thin and curved valley": ("pinn", THIN_VALLEY, "1"),
    "PINN, the same in three variables": ("pinn", THIN_VALLEY | {"z": "y - z"}, "1"),
    "PINN, a strong kink": ("pinn", {"x": "x - x**3 - 40*x*y**2", "y": "-(1 + x**2)*y"}, "1"),
    "PINN, noise that vanishes on the way": ("pinn", {"x": "x - x**3", "y": "-y"}, "x + 0.5"),
    "Grid, a thin and curved valley": ("grid", THIN_VALLEY, "1"),
    "Grid, noise that vanishes on the way": ("grid", {"x": "x - x**3", "y": "-y"}, "x + 0.5"),
}


def _barrier(system: tr.System, start: list[int], method: str) -> str | None:
    try:
        v = tr.quasipotential(system, start, method)
    except tr.Refused:
        return None
    return f"barrier {v.barrier:.5g} ± {v.error:.1g}"


def _mean_time(name: str, start: list[float], until: str, eps: float) -> tr.PassageTime:
    return tr.mean_passage_time(tr.load_system(name), start, until, eps=eps)


def measure() -> Iterator[Row]:
    _mean_time("maier_stein", [-1, 0], "x > 0", 0.2)  # loads the compiled code
    for name, (start, until, strengths) in QUESTIONS.items():
        for eps in strengths:
            seconds, time = timed(partial(_mean_time, name, start, until, eps))
            ours = f"{time.value:.4g} ± {100 * time.relative_error:.1g}%, by {time.method}"
            check = f"confirmed by {time.confirmation.method}" if time.confirmation else "no second method"
            job = f"`{name}` until {until}, ε = {eps:g}"
            yield Row(job, ours, check, f"{seconds:.1f} s", f"under {QUICK} s", seconds < QUICK)

    tr.quasipotential(tr.load_system("double_well"), [-1])  # imports torch
    for job, (method, drifts, noise) in HARD_LANDSCAPES.items():
        start = [-1, 0, 0][: len(drifts)]
        system = model(drifts, noise)
        seconds, barrier = timed(partial(_barrier, system, start, method))
        if barrier:
            least = tr.lowest_barrier(system, start).action
            yield Row(job, barrier, f"least action {least:.5g}", f"{seconds:.1f} s", "–", None)
        else:
            yield Row(job, "refused", "–", f"{seconds:.1f} s", f"under {PATIENCE} s", seconds < PATIENCE)
