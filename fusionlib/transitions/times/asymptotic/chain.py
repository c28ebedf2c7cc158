"""The mean time of the Markov chain on the wells, with the asymptotic rates, and its error."""

import math
import sys
from functools import cached_property

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.dynamics.fates import LimitSet, describe
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.asymptotic.corrections import anharmonicity
from fusionlib.transitions.times.asymptotic.routes import Route, Routes
from fusionlib.transitions.times.markov import occupancies
from fusionlib.transitions.times.network import NEGLIGIBLE_SHARE, Reach, with_tails
from fusionlib.transitions.times.reach import reach
from fusionlib.transitions.wells.targets import Target

ROUGHNESS = 30  # the factor, either way, by which a rate without a formula may be off
MAX_DOUBT = 0.25  # the relative change of the time that this may make
MARGIN = 1.4  # on the estimated error, for the terms of higher order
MAX_ERROR = 20  # relative: beyond this the formula says nothing at all
NUDGE = 1e-4  # of a rate's logarithm, to see how the time depends on it
ADVICE = 'try method="simulation" or, in one or two variables, "pde"'


class _Chain:
    """The wells in reach, and the routes out of each, in one list."""

    def __init__(self, system: System, picture: Reach, goal: Target, eps: float) -> None:
        self.picture = picture
        self.goal = goal
        self.routes: list[Route] = []
        sources = []
        for number, well in enumerate(picture.wells):
            check_patience()
            found = Routes(system, well, goal, eps).all(with_direct=not well.behind)
            self.routes += found
            sources += [number] * len(found)
        self.sources = np.array(sources)

    def changed_log_time(self, changes: Array | float) -> float:
        """The logarithm of the mean time, with `changes` added to those of the rates."""
        numbers = {well.attractor: number for number, well in enumerate(self.picture.wells)}
        rates = np.full((len(numbers), len(numbers)), -np.inf)
        arrivals = np.full(len(numbers), -np.inf)
        log_rates = np.array([route.log_rate for route in self.routes]) + changes
        for source, route, log_rate in zip(self.sources, self.routes, log_rates, strict=True):
            if route.end is self.goal:
                arrivals[source] = np.logaddexp(arrivals[source], log_rate)
            elif isinstance(route.end, LimitSet) and route.end in numbers:
                rates[source, numbers[route.end]] = np.logaddexp(rates[source, numbers[route.end]], log_rate)
        log_times, at_home = occupancies(rates, arrivals)
        return at_home + float(np.logaddexp.reduce(with_tails(self.picture, log_times)))

    @cached_property
    def log_time(self) -> float:
        """The logarithm of the mean time."""
        return self.changed_log_time(0.0)

    def sensitivity(self, chosen: np.ndarray) -> float:
        """|∂ ln T/∂ ln k| when the rates k of the chosen routes change together."""
        return abs(self.changed_log_time(NUDGE * chosen) - self.log_time) / NUDGE


def _doubts(chain: _Chain) -> float:
    """The relative error from the routes that have no formula. Refuses if one of them matters."""
    total = 0.0
    for alone, route in zip(np.eye(len(chain.routes)), chain.routes, strict=True):
        if route.doubt:
            changes = [chain.changed_log_time(sign * math.log(ROUGHNESS) * alone) - chain.log_time for sign in (-1, 1)]
            if max(map(abs, changes)) > MAX_DOUBT:
                raise Refused(f"no asymptotic time: {route.doubt}; {ADVICE}")
            total += max(map(abs, changes))
    return total


def _errors(system: System, chain: _Chain, eps: float, time: float) -> dict[str, float]:
    """The relative errors of the formula, by their cause."""
    errors = {"the noise is not weak along the path": 0.0, "the passage is not brief beside the wait": 0.0}
    for number, well in enumerate(chain.picture.wells):
        share = chain.sensitivity(chain.sources == number)
        if isinstance(well.attractor, FixedPoint) and share > NEGLIGIBLE_SHARE:
            cause = f"V is far from quadratic around {describe(system, well.attractor)}"
            errors[cause] = share * anharmonicity(system, well.attractor, eps).whole
            errors["the passage is not brief beside the wait"] += share / well.attractor.slowest_rate / time
    for saddle in dict.fromkeys(route.saddle for route in chain.routes if route.saddle):
        through = np.array([route.saddle is saddle for route in chain.routes])
        error = max(route.saddle_error for route in chain.routes if route.saddle is saddle)
        errors[f"V is far from quadratic around {describe(system, saddle)}"] = chain.sensitivity(through) * error
    for alone, route in zip(np.eye(len(chain.routes)), chain.routes, strict=True):
        weight = chain.sensitivity(alone)
        errors["the noise is not weak along the path"] += weight * route.error
        errors["the passage is not brief beside the wait"] += weight * route.delay / time
    return errors


def asymptotic_time(system: System, home: LimitSet, goal: Target, eps: float) -> tuple[float, float]:
    """The mean time as ε → 0, and its error: that of the limit at this ε, with the numerical one."""
    if not isinstance(home, FixedPoint):
        raise Refused(f"no asymptotic time: there is no prefactor for leaving {describe(system, home)}; {ADVICE}")
    picture = reach(system, home, goal, eps)
    if picture.doubt:
        raise Refused(f"no asymptotic time: {picture.doubt}; {ADVICE}")
    chain = _Chain(system, picture, goal, eps)
    if not chain.routes or not math.isfinite(chain.log_time):
        raise Refused(f"no asymptotic time: no route leads to the target; {ADVICE}")
    doubts = _doubts(chain)
    if chain.log_time > math.log(sys.float_info.max / MAX_ERROR):
        raise Refused("the mean time is too long to hold in a floating-point number; use a larger eps")
    time = math.exp(chain.log_time)
    errors = _errors(system, chain, eps, time)
    error = MARGIN * sum(errors.values()) + doubts
    if not error < MAX_ERROR:
        raise Refused(f"no asymptotic time at eps = {eps:g}: {max(errors, key=errors.__getitem__)}; {ADVICE}")
    return time, error * time
