"""The choice among the methods for a mean time, and the check of one against another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from fusionlib.errors import Infinite, Refused
from fusionlib.transitions.patience import OutOfPatience, patience
from fusionlib.transitions.times.result import PassageTime

TRUSTWORTHY = 0.1  # relative error: with such an answer in hand, the other methods are only checks
USEFUL = 0.5  # relative error: a looser answer is neither returned nor a check
FAIR = 0.25  # relative error: the dearest simulations do no better, so with such an answer the others get only
IMPROVING_SECONDS = 30.0
CHECK_SECONDS = 5.0
CHECK_PRECISION = 0.1  # of a simulation that is only a check
DIRECT_STEPS = 2e7  # that a simulation may spend on precision: a second or two
DISAGREEMENT = 3  # summed errors between two answers, at which both are refused
TENSION = 2  # summed errors, from which the error is widened to reach the other answer

# A method's name, and whether it is only a check, to its answer.
Solver = Callable[[str, bool], PassageTime]


def _reconciled(best: PassageTime, other: PassageTime) -> PassageTime:
    gap = abs(best.value - other.value)
    if gap > DISAGREEMENT * (best.error + other.error):
        raise Refused(
            f"two methods disagree, so neither can be trusted: {best.value:.5g} ± {best.error:.2g} by {best.method}, "
            f"and {other.value:.5g} ± {other.error:.2g} by {other.method}"
        )
    return replace(best, error=gap - other.error) if gap > TENSION * (best.error + other.error) else best


class _Attempts:
    """The methods that are still `waiting`, the `answers` so far, and `notes` on the methods that gave none."""

    def __init__(self, solve: Solver, methods: Sequence[str]) -> None:
        self.solve = solve
        self.waiting = list(methods)
        self.answers: list[PassageTime] = []
        self.notes: list[str] = []

    def has_within(self, error: float) -> bool:
        """Whether some answer has at most this relative error."""
        return any(time.relative_error <= error for time in self.answers)

    def best(self) -> PassageTime:
        """The sharpest answer, with the others as its checks."""
        best, *checks = sorted(self.answers, key=lambda time: time.relative_error)
        return replace(best, checks=tuple(checks), notes=tuple(self.notes))

    def go_on(self, is_done: Callable[[], bool], seconds: float, *, as_check: bool = False) -> None:
        """Try one method after another, until `is_done` or they have taken `seconds` between them."""
        with patience(seconds):
            while self.waiting and not is_done():
                method = self.waiting.pop(0)
                try:
                    self._keep(self.solve(method, as_check))
                except Infinite:
                    raise
                except Refused as refusal:
                    self.notes.append(f"{method}: {refusal}")
                except OutOfPatience:
                    work = "checking" if as_check else "seeking a better answer"
                    self.notes.append(f"{method}: stopped after {seconds:g} s of {work}")
                    return

    def _keep(self, time: PassageTime) -> None:
        if not time.relative_error <= USEFUL:
            raise Refused(f"the error, {time.relative_error:.0%}, is too large for the answer to be of use")
        self.answers.append(time)


def checked_time(solve: Solver, methods: Sequence[str]) -> PassageTime:
    """The best answer of some `methods`, which are tried in order until one has answered and another has checked it."""
    attempts = _Attempts(solve, methods)
    attempts.go_on(lambda: attempts.has_within(FAIR), math.inf)
    attempts.go_on(lambda: attempts.has_within(TRUSTWORTHY), IMPROVING_SECONDS)
    if not attempts.answers:
        raise Refused("no method gives the mean time. " + ". ".join(f"By {note}" for note in attempts.notes))
    attempts.go_on(lambda: attempts.best().confirmation is not None, CHECK_SECONDS, as_check=True)
    best = attempts.best()
    return reduce(_reconciled, best.checks, best)
