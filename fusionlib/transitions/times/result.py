"""A mean passage time, as every method reports it."""

from dataclasses import dataclass, field

import pandas as pd

from fusionlib.results import FrozenDict, Result

SHARP_CHECK = 0.2  # relative error: a looser check confirms an answer only
CLOSE = 0.1  # if it has come this near to it


@dataclass(frozen=True, repr=False)
class PassageTime(Result):
    """A mean time and its error.

    Attributes:
        value: The mean time.
        error: Its absolute error. For the PDE, the change under refinement; for simulation, the half-width of a 95%
            interval; for asymptotics, an estimate of how far the limit ε → 0 is from the truth at this ε.
        method: The method that gave the value: "asymptotic", "pde" or "simulation".
        eps: The noise strength.
        until: The target, in words.
        details: A simulation's standard error, time step and cost.
        checks: With method="auto", the other methods' answers, which agree with this one.
        notes: With method="auto", why other methods gave none.
    """

    value: float
    error: float
    method: str
    eps: float
    until: str
    details: dict[str, float] = field(default_factory=FrozenDict)
    checks: tuple[PassageTime, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def relative_error(self) -> float:
        """The error over the value."""
        return self.error / self.value

    @property
    def confirmation(self) -> PassageTime | None:
        """The first of the `checks` that is good to 20% or lands within 10%; None if there is no such check."""
        for check in self.checks:
            if check.relative_error <= SHARP_CHECK or abs(check.value / self.value - 1) <= CLOSE:
                return check
        return None

    @property
    def heading(self) -> str:
        return f"Mean time {self.value:.5g} ± {self.error:.2g}"

    def to_frame(self) -> pd.DataFrame:
        """A row for the answer, then one for each check."""
        rows = [[time.until, time.eps, time.method, time.value, time.error] for time in (self, *self.checks)]
        labels = ["answer", *["check"] * len(self.checks)]
        return pd.DataFrame(rows, index=labels, columns=["until", "ε", "method", "mean time", "error"])
