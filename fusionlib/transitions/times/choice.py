"""The choice among the methods for a mean time, and the check of one against another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from fusionlib.errors import Infinite, Refused
from fusionlib.transitions.patience import OutOfPatience, patience
from fusionlib.transitions.times.result import PassageTime

TRUSTWORTHY = 0.1  # relative error: with such an answer in hand, the other methods are only checks
SHARP_CHECK = 0.2  # relative error: after a looser check, the next method is tried too,
CLOSE = 0.1  # unless the check has come this near to the answer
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


def _relative_error(time: PassageTime) -> float:
    return time.error / time.value


def _is_confirmed(answers: list[PassageTime]) -> bool:
    best, *checks = sorted(answers, key=_relative_error)
    return any(_relative_error(check) <= SHARP_CHECK or abs(check.value / best.value - 1) <= CLOSE for check in checks)


def _reconciled(best: PassageTime, other: PassageTime) -> PassageTime:
    gap = abs(best.value - other.value)
    if gap > DISAGREEMENT * (best.error + other.error):
        raise Refused(
            f"two methods disagree, so neither can be trusted: {best.value:.5g} ± {best.error:.2g} by {best.method}, "
            f"and {other.value:.5g} ± {other.error:.2g} by {other.method}"
        )
    return replace(best, error=gap - other.error) if gap > TENSION * (best.error + other.error) else best


def checked_time(solve: Solver, methods: Sequence[str]) -> PassageTime:
    """The best answer of some `methods`, which are tried in order until one has answered and another has checked it."""
    answers: list[PassageTime] = []
    notes = []
    waiting = list(methods)

    def attempt(as_check: bool) -> None:
        method = waiting.pop(0)
        try:
            time = solve(method, as_check)
        except Infinite:
            raise
        except Refused as refusal:
            notes.append(f"{method}: {refusal}")
        else:
            if _relative_error(time) <= USEFUL:
                answers.append(time)
            else:
                notes.append(
                    f"{method}: the error, {_relative_error(time):.0%}, is too large for the answer to be of use"
                )

    def has(bound: float) -> bool:
        return any(_relative_error(time) <= bound for time in answers)

    def go_on(seconds: float, is_done: Callable[[], bool], as_check: bool) -> None:
        try:
            with patience(seconds):
                while waiting and not is_done():
                    attempt(as_check)
        except OutOfPatience:
            work = "checking" if as_check else "seeking a better answer"
            notes.append(f"{methods[-len(waiting) - 1]}: stopped after {seconds:g} s of {work}")

    go_on(math.inf, lambda: has(FAIR), as_check=False)
    go_on(IMPROVING_SECONDS, lambda: has(TRUSTWORTHY), as_check=False)
    go_on(CHECK_SECONDS, lambda: _is_confirmed(answers), as_check=True)
    if not answers:
        raise Refused("no method gives the mean time. " + ". ".join(f"By {note}" for note in notes))
    best, *checks = sorted(answers, key=_relative_error)
    for check in checks:
        best = _reconciled(best, check)
    return replace(best, checks=tuple(checks), notes=tuple(notes))
