"""Mean first-passage times, by three independent methods."""

from typing import Any

from fusionlib.checks import positive_number, whole_number
from fusionlib.progress import working
from fusionlib.results import FrozenDict
from fusionlib.transitions.dynamics.basins import attractor
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.asymptotic.chain import asymptotic_time
from fusionlib.transitions.times.choice import CHECK_PRECISION, DIRECT_STEPS, checked_time
from fusionlib.transitions.times.monte_carlo.sampling import AFFORDABLE, simulated_time
from fusionlib.transitions.times.pde.mean_time import check_finite, pde_time
from fusionlib.transitions.times.result import PassageTime
from fusionlib.transitions.wells.targets import for_passage, target

METHODS = ("auto", "asymptotic", "pde", "simulation")
SIMULATION_OPTIONS = ("precision", "splitting", "max_steps")
# By the number of variables. In one the PDE is an integral. In two it is dearest where the formula is at its best.
ORDERS = {1: ("pde", "asymptotic", "simulation"), 2: ("asymptotic", "pde", "simulation")}
ORDER_IN_MORE = ("asymptotic", "simulation")


@working("mean passage time")
def mean_passage_time(
    system: System,
    start: Any,
    until: Any,
    *,
    eps: float = 1.0,
    method: str = "auto",
    seed: int = 0,
    jobs: int = -1,
    **options: Any,
) -> PassageTime:
    """The mean time from an attractor until a condition holds or another attractor is reached.

    Args:
        system: A steady model.
        start: Any point in the attractor's basin. From a cycle, the time is averaged over its phase.
        until: A condition such as "U < 0.6" or "abs(x) > 1 or y > 2", a point in another attractor's basin, or a list
            of such points.
        eps: The noise strength ε, in dx = b dt + √ε σ dW.
        method: "auto" uses the methods that apply, checks one against another, and returns the best. Or name one:
            "asymptotic" (ε → 0), "pde" (1 or 2 variables) or "simulation".
        seed: For simulation.
        jobs: The number of workers for simulation; −1 takes all cores. It does not change the result.
        options: For simulation. `precision` is the relative half-width of the 95% interval: by default 0.015, or 0.08
            with splitting; where that is dear, up to 0.08 and 0.25. "auto" settles for less sooner.
            `splitting` says whether to use multilevel splitting: by default, where passages are rare.
            `max_steps` caps one run; if any run hits it, the refusal says how many did.

    Returns:
        The `value`, an `error` that covers the truth, and the `method` that answered.

    Raises:
        Refused: If the time is infinite, no method applies, or two methods disagree.

    >>> from fusionlib.transitions import load_system
    >>> time = mean_passage_time(load_system("double_well"), [-1], until="x > 0", eps=0.25)
    >>> round(time.value, 2), time.method
    (18.43, 'pde')
    """
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; the methods are {', '.join(METHODS)}")
    allowed = SIMULATION_OPTIONS if method in ("auto", "simulation") else ()
    if unknown := [name for name in options if name not in allowed]:
        raise ValueError(f"the method {method!r} has no option {unknown[0]!r}")
    eps = positive_number(eps, "eps")
    seed = whole_number(seed, "seed", least=0)
    system = for_passage(system, start, until)
    home = attractor(system, start)
    goal = target(system, home, until, eps)
    check_finite(system, home, goal, eps)
    direct_steps = DIRECT_STEPS if method == "auto" else AFFORDABLE

    def solve(method: str, as_check: bool = False) -> PassageTime:
        if method == "simulation":
            chosen = {"precision": CHECK_PRECISION, **options} if as_check else options
            found = simulated_time(system, home, goal, eps, seed=seed, jobs=jobs, direct_steps=direct_steps, **chosen)
            details = FrozenDict(found.details | {"standard error": found.standard_error})
            return PassageTime(float(found.value), float(found.error), method, eps, goal.description, details)
        value, error = (pde_time if method == "pde" else asymptotic_time)(system, home, goal, eps)
        return PassageTime(float(value), float(error), method, eps, goal.description)

    if method != "auto":
        return solve(method)
    return checked_time(solve, ORDERS.get(system.dimension, ORDER_IN_MORE))
