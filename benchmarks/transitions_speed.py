"""Wall-clock times with compiled code already cached, each from reading the model file onward. "L-H" is the repaired
model, from the L-mode to the separatrix. The baseline is Euler–Maruyama, vectorised over runs in NumPy, with the same
number of runs and the same kind of test for crossings between steps. Its step is halved from 0.16 until its mean time
is as close to the PDE's as our interval is wide, and only that last run is timed. Our time includes choosing and
checking our step.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import wofz

from benchmarks.harness import Row, timed
from fusionlib import transitions as tr

L_MODE, SADDLE, SEPARATRIX = [1.4, 1.0], [0.020035, 0.6], "U < mu0"


def euler_maruyama(eps: float, dt: float, runs: int) -> float:
    """The mean time to the separatrix, from equations written out anew."""
    system, random = tr.load_system("lh_repaired"), np.random.default_rng(0)
    p, start = system.parameters, tr.attractor(system, L_MODE).position
    coupling, kick = p["zeta"] * np.sqrt(p["alpha1"] / (p["beta"] * p["C"])), np.sqrt(eps * dt)
    x, u, total = np.full(runs, start[0]), np.full(runs, start[1] - p["mu0"]), -runs * dt / 2
    while len(x):
        total, square, noise = total + len(x) * dt, x * x, kick * random.standard_normal((2, len(x)))
        root = np.sqrt(p["nu_b"] + p["alpha"] * square * square)
        current = np.sqrt(np.pi) * wofz(x + 1j * p["nu_star"]).real * (x + p["X_NC"]) + p["nu_b"] / root * np.exp(-root)
        x = x + (coupling * u - current) * dt + p["C0"] / (1 + p["M"] * square) * noise[0]
        before, u = u, u + u * (p["alpha1"] - p["beta"] * p["C"] * square) * dt + p["sigma"] * noise[1]
        alive = 2 * before * u > (p["sigma"] * kick) ** 2 * random.standard_exponential(len(x))
        x, u = x[alive], u[alive]
    return total / runs


def passage(eps: float, method: str, **options: float) -> tr.PassageTime:
    return tr.mean_passage_time(tr.load_system("lh_repaired"), L_MODE, SEPARATRIX, eps=eps, method=method, **options)


def simulation_row() -> Row:
    exact, (seconds, ours) = passage(0.5, "pde").value, timed(lambda: passage(0.5, "simulation"), 3)
    for dt in 0.16 / 2 ** np.arange(7):
        peer_seconds, peer = timed(partial(euler_maruyama, 0.5, dt, int(ours.details["samples"])))
        if abs(peer - exact) < ours.error:
            break
    return Row(
        "Simulation, L-H, ε = 1/2, ±1.5%",
        f"{seconds:.2f} s, off by {ours.value / exact - 1:+.1%}",
        f"NumPy: {peer_seconds:.1f} s at step {dt:g}, off by {peer / exact - 1:+.1%}",
        f"{peer_seconds / seconds:.0f}×",
        "5×",
        peer_seconds > 5 * seconds,
    )


def measure() -> Iterator[Row]:
    passage(1, "simulation")  # loads the compiled code
    seconds, path = timed(lambda: tr.most_probable_path(tr.load_system("lh_repaired"), L_MODE, SADDLE), 3)
    met = seconds < 1 and path.error < 1e-6
    yield Row("Minimum-action path, L-H", f"{seconds:.2f} s", "–", f"error {path.error:.0e}", "1e-6 in under 1 s", met)
    yield simulation_row()
    seconds, time = timed(lambda: passage(1 / 16, "simulation", precision=0.1))
    width = time.error / time.value
    yield Row("Splitting, L-H, ε = 1/16", f"{seconds:.1f} s", "–", f"±{width:.1%}", "±10% in under 30 s", seconds < 30)
    for method in ("asymptotic", "pde"):
        seconds, time = timed(partial(passage, 1 / 16, method))
        error = f"error {time.error / time.value:.0e}, relative"
        yield Row(f"Mean time by `{method}`, L-H, ε = 1/16", f"{seconds:.1f} s", "–", error, "–", None)
