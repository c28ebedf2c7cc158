"""Each public function at a usual size and at ten times that size, from building the model onward.

Sizes in variables use the constructed systems of `tests/transitions/models.py`, at ε = 0.05. The rest use the repaired
L-H model. The last three rows have no size.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, timed
from fusionlib import transitions as tr
from tests.transitions.models import Known, constructed

L_MODE = [1.4, 1.0]
H_MODE = [-1.4, 0.2]
PARAMETERS = ["zeta", "alpha1", "beta", "C", "mu0", "X_NC", "C0", "M", "sigma", "nu_star"]

lh = partial(tr.load_system, "lh_repaired")

BY_VARIABLES: dict[str, Callable[[Known], object]] = {
    "`fixed_points`": lambda known: tr.fixed_points(known.system),
    "`attractors`": lambda known: tr.attractors(known.system),
    "`attractor`": lambda known: tr.attractor(known.system, known.start),
    "`covariance`": lambda known: tr.covariance(known.system, known.start),
    "`exits`": lambda known: tr.exits(known.system, known.start),
    "`transition_end`": lambda known: tr.transition_end(known.system, known.start),
    "`most_probable_path`": lambda known: tr.most_probable_path(known.system, known.start, known.end),
    "`lowest_barrier`": lambda known: tr.lowest_barrier(known.system, known.start),
    "`threshold_crossing`": lambda known: tr.threshold_crossing(known.system, known.start, "x0 > -0.5"),
    "`survey_barriers`": lambda known: tr.survey_barriers(known.system),
    "Asymptotic time": lambda known: tr.mean_passage_time(
        known.system, known.start, known.end, eps=0.05, method="asymptotic"
    ),
}
# What the size counts, its usual value, and the job at any size.
BY_OTHER_SIZES: dict[str, tuple[str, int, Callable[[int], object]]] = {
    "`simulate`": ("runs", 100, lambda n: tr.simulate(lh(), L_MODE, eps=1, duration=500, runs=n)),
    "`passage_times`": ("runs", 1000, lambda n: tr.passage_times(lh(), L_MODE, "U < mu0", eps=1, runs=n)),
    "`simulated_transitions`": ("legs", 20, lambda n: tr.simulated_transitions(lh(), L_MODE, H_MODE, eps=0.5, count=n)),
    "`stationary_density`": ("1/ε", 1, lambda n: tr.stationary_density(lh(), L_MODE, eps=1 / n)),
    "`committor`": ("1/ε", 1, lambda n: tr.committor(lh(), L_MODE, H_MODE, eps=1 / n)),
    "`analyse`": ("1/ε", 1, lambda n: tr.analyse(lh(), eps=1 / n)),
    "`quasipotential` by the grid": (
        "points",
        10**5,
        lambda n: tr.quasipotential(lh(), L_MODE, "grid")(lh().sample(n)),
    ),
    "`scan`": ("values", 10, lambda n: tr.scan(lh(), "zeta", np.linspace(0.25, 0.6, n), jobs=1)),
    "`count_attractors`": ("values", 50, lambda n: tr.count_attractors(lh(), {"C": np.linspace(1, 2, n)}, jobs=1)),
    "`rate_sensitivity`": (
        "parameters",
        1,
        lambda n: tr.rate_sensitivity(lh(), L_MODE, H_MODE, PARAMETERS[:n], eps=0.1, jobs=1),
    ),
}


def _growth(job: str, counted: str, size: int, run: Callable[[int], object]) -> Row:
    run(size)  # loads the compiled code
    small, large = (timed(partial(run, n))[0] for n in (size, 10 * size))
    sizes = f"{counted}: {size:,}, {10 * size:,}"
    return Row(f"{job}, {sizes}", f"{small:.2f} s, {large:.2f} s", "–", f"{large / small:.0f}× the time", "–", None)


def _in_variables(job: Callable[[Known], object], dimension: int) -> object:
    return job(constructed(dimension))


def measure() -> Iterator[Row]:
    for name, job in BY_VARIABLES.items():
        yield _growth(name, "variables", 2, partial(_in_variables, job))
    for name, (counted, size, run) in BY_OTHER_SIZES.items():
        yield _growth(name, counted, size, run)

    system = lh()
    saddle = tr.exits(system, L_MODE)[0].saddle
    wells = [tr.quasipotential(system, start, "grid") for start in (L_MODE, H_MODE)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "well.json")
        tr.quasipotential(tr.load_system("double_well"), [-1]).save(path)
        for name, run in {
            "`stable_manifold`": partial(tr.stable_manifold, system, saddle),
            "`join_wells`": partial(tr.join_wells, *wells),
            "`load_quasipotential`": partial(tr.load_quasipotential, path),
        }.items():
            yield Row(name, f"{timed(run)[0]:.2f} s", "–", "–", "–", None)
