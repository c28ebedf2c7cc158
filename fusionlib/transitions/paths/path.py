"""A path through a system's variables, with the action that it costs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fusionlib import style
from fusionlib.results import Result
from fusionlib.transitions.systems.expressions.tape import Array


@dataclass(frozen=True, eq=False, repr=False)
class Path(Result):
    """A path, and the action that noise must pay to follow it.

    Attributes:
        action: The whole cost.
        error: The absolute numerical error of `action`.
        times: Of shape (n,), from 0.
        points: Of shape (n, d).
        momenta: p with ẋ = b + ap, of shape (n, d). On the way up it is ∇V.
        running_action: The cost so far, of shape (n,).
        names: The variables.
    """

    action: float
    error: float
    times: Array
    points: Array
    momenta: Array
    running_action: Array
    names: tuple[str, ...]

    @classmethod
    def free(cls, times: Array, points: Array, names: tuple[str, ...]) -> Path:
        """An orbit of the drift, which costs nothing."""
        return Path(0.0, 0.0, times, points, np.zeros_like(points), np.zeros_like(times), names)

    def then(self, other: Path) -> Path:
        """This path followed by another, which begins where this one ends."""
        return Path(
            action=self.action + other.action,
            error=self.error + other.error,
            times=np.append(self.times, self.times[-1] + other.times[1:]),
            points=np.vstack([self.points, other.points[1:]]),
            momenta=np.vstack([self.momenta, other.momenta[1:]]),
            running_action=np.append(self.running_action, self.action + other.running_action[1:]),
            names=self.names,
        )

    @property
    def heading(self) -> str:
        return f"A path with action {self.action:.8g} ± {self.error:.1e}"

    def to_frame(self) -> pd.DataFrame:
        """A row for each point: its time, its coordinates and the action so far."""
        values = np.column_stack([self.times, self.points, self.running_action])
        return pd.DataFrame(values, columns=["time", *self.names, "action so far"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The path in its first two variables or, if there is just one, against time."""
        ax = style.axes_or_new(ax)
        if len(self.names) == 1:
            ax.plot(self.times, self.points[:, 0])
            ax.set(xlabel="time", ylabel=self.names[0])
        else:
            ax.plot(self.points[:, 0], self.points[:, 1])
            ax.set(xlabel=self.names[0], ylabel=self.names[1])
        return ax
