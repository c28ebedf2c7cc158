"""Scans along a parameter, and the quasipotential around cycles, on one thread.

A scan continues each path from the value before; its peer is our own `lowest_barrier`, afresh at each value. The cycles
have unit noise and the radial drift r(1 − r²), for which V = (r² − 1)²/2 however they turn.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Row, timed
from fusionlib import transitions as tr
from fusionlib.transitions.barriers import lowest_barrier

VALUES = np.linspace(0.25, 0.6, 25)
SPEEDS = {"even": "1", "sheared": "1 + 3*r2", "uneven": "1 + 0.8*x/sqrt(1 + r2)"}


def _afresh(system: tr.System) -> list[float]:
    models = (system.with_parameters(zeta=zeta) for zeta in VALUES)
    return [lowest_barrier(model, home).action for model in models for home in tr.attractors(model)]


def _stuart_landau(speed: str) -> tr.System:
    drifts = {"x": f"x*(1 - r2) - ({speed})*y", "y": f"y*(1 - r2) + ({speed})*x"}
    variables = {name: tr.Variable(drift=drift, noise=1, range=(-2, 2)) for name, drift in drifts.items()}
    return tr.System(variables, definitions={"r2": "x**2 + y**2"})


def measure() -> Iterator[Row]:
    """The rows of this section."""
    system = tr.load_system("lh_repaired")
    tr.scan(system, "zeta", VALUES[:3], jobs=1)  # compiles
    seconds, found = timed(partial(tr.scan, system, "zeta", VALUES, jobs=1))
    peer, barriers = timed(partial(_afresh, system))
    gap = np.abs(found.points["barrier"].dropna() / barriers - 1).max()
    each = seconds / len(VALUES)
    result = f"{peer / seconds:.1f}× faster; barriers agree to {gap:.0e}"
    afresh = f"{peer / len(VALUES):.2f} s"
    job = "`scan` with barriers, L-H, each of 25 values"
    yield Row(job, f"{each:.2f} s", afresh, result, "≥ 5×", peer >= 5 * seconds)

    plasma = tr.load_system("kim_diamond")
    seconds, found = timed(partial(tr.scan, plasma, "Q", np.linspace(0.45, 1.05, 61), barriers=False))
    result = f"{found.cycles['branch'].nunique()} branches of cycles"
    yield Row("`scan` with no barriers, Kim–Diamond, 61 values", f"{seconds:.1f} s", "–", result, "–", None)

    for name, speed in SPEEDS.items():
        cycle = _stuart_landau(speed)
        seconds, v = timed(partial(tr.quasipotential, cycle, [1, 0], "grid"))
        points = cycle.sample(20_000)
        truth = (np.sum(points**2, axis=1) - 1) ** 2 / 2
        error = np.abs(v(points) - truth)[truth < 0.5].max()
        job = f"V by the grid, Stuart–Landau, {name}"
        yield Row(job, f"{seconds:.2f} s", "–", f"largest error {error:.0e}", "1e-3", bool(error < 1e-3))
