"""Our answers beside known ones. The constructed systems are non-gradient ones with a known quasipotential and
prefactor, from `tests/transitions/models.py`. "L-H" is the repaired model. Its references come from separate, simpler
solvers: midpoint-rule minimum action, and second-order differences for the PDE, each extrapolated from two
resolutions and rounded to the digits shown. Simulations use seed 0.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Row
from fusionlib import transitions as tr
from tests.transitions.models import constructed, model, rescaled, rotated

NOISES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
WELLS = {  # start, separatrix, barrier, and the mean time at each noise strength
    "L": ([1.4, 1.0], "U < mu0", 0.902228, (29.80, 87.3, 510.0, 1.687e4, 2.257e7)),
    "H": ([-1.4, 0.2], "U > mu0", 1.192095, (40.84, 149.9, 1543, 1.742e5, 2.42e9)),
}

asymptotic = partial(tr.mean_passage_time, method="asymptotic")


def close(job: str, ours: float, reference: float, tolerance: float) -> Row:
    miss = abs(ours / reference - 1)
    return Row(
        job, f"{ours:.7g}", f"{reference:.7g}", f"off by {miss:.0e}, relative", f"{tolerance:g}", miss < tolerance
    )


def simulated(job: str, time: tr.PassageTime, reference: float, widest: float) -> Row:
    spread = time.details["standard error"]
    distance = abs(time.value - reference) / spread
    result = f"standard error {spread / time.value:.1%}; off by {distance:.1f} of them"
    met = spread < widest * time.value and distance < 4
    return Row(job, f"{time.value:.4g}", f"{reference:.4g}", result, f"under {widest:.0%}; 4", met)


def exact_cases() -> Iterator[Row]:
    well = tr.load_system("double_well")
    yield close("Double well, barrier", tr.lowest_barrier(well, [-1]).action, 0.5, 1e-5)
    kramers = np.sqrt(2) * np.pi * np.exp(50)
    yield close("Double well, asymptotic time at ε = 0.01", asymptotic(well, [-1], [1], eps=0.01).value, kramers, 0.01)
    for beta, barrier in ((1, 0.5), (10, 0.34004)):
        found = tr.lowest_barrier(tr.load_system("maier_stein", beta=beta), [-1, 0]).action
        yield close(f"Maier–Stein, β = {beta}, barrier", found, barrier, 1e-5)
    for dimension in (2, 3, 10):
        known, name = constructed(dimension, seed=7), f"Constructed, {dimension} variables"
        changes = [(known.system, np.eye(dimension)), rotated(known.system), rescaled(known.system)]
        barriers = np.array([tr.lowest_barrier(system, matrix @ known.start).action for system, matrix in changes])
        worst = barriers[np.abs(barriers - known.barrier).argmax()]
        yield close(f"{name}, barrier (worst of plain, rotated, rescaled)", worst, known.barrier, 1e-5)
        time = asymptotic(known.system, known.start, known.end, eps=0.05).value
        yield close(f"{name}, prefactor", time / np.exp(known.barrier / 0.05), known.prefactor, 0.01)
    asked = model({"x": "-x + y/2", "y": "-y - x/2"}), [0, 0], "x > 1"
    times = [
        [tr.mean_passage_time(*asked, eps=eps, method=m).value for eps in NOISES[2:]] for m in ("asymptotic", "pde")
    ]
    ratios = np.divide(*times)
    job, met = (
        "Transversal threshold, asymptotic time over the PDE's at ε = 1/4, 1/8, 1/16",
        (np.diff(abs(ratios - 1)) < 0).all(),
    )
    yield Row(job, ", ".join(f"{ratio:.3f}" for ratio in ratios), "–", "–", "tends to 1", bool(met))


def measure() -> Iterator[Row]:
    yield from exact_cases()
    system = tr.load_system("lh_repaired")
    for well, (start, until, barrier, times) in WELLS.items():
        name, asked = f"L-H from {well}", (system, start, until)
        yield close(f"{name}, barrier", tr.lowest_barrier(system, start).action, barrier, 1e-5)
        pde = np.array([tr.mean_passage_time(*asked, eps=eps, method="pde").value for eps in NOISES])
        worst = np.abs(pde / times - 1).argmax()
        yield close(f"{name}, PDE time, worst of ε = 1 to 1/16", pde[worst], times[worst], 0.01)
        yield close(f"{name}, asymptotic time, ε = 1/16", asymptotic(*asked, eps=1 / 16).value, times[-1], 0.03)
        for index, widest in ((0, 0.01), (1, 0.01), (4, 0.05)):
            time = tr.mean_passage_time(*asked, eps=NOISES[index], method="simulation")
            method = "splitting" if time.details["splitting"] else "simulation"
            yield simulated(f"{name}, {method}, ε = {NOISES[index]:g}", time, times[index], widest)
