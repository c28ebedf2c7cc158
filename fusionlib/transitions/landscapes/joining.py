"""The landscape that two wells make together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fusionlib.errors import Refused
from fusionlib.results import Result
from fusionlib.transitions.landscapes.pictures import draw_wells
from fusionlib.transitions.landscapes.result import Quasipotential
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System

SAME_HEIGHT = 0.01  # relative: saddles that tie, as by symmetry, are equally the lowest way out


@dataclass(frozen=True, repr=False)
class Landscape(Result):
    """Two `wells`, raised by `offsets` so that they agree at the saddle, with the deeper well at 0.

    If there is no other attractor, the stationary density is proportional to exp(−landscape/ε) as ε → 0.
    """

    wells: tuple[Quasipotential, Quasipotential]
    offsets: tuple[float, float]

    def __call__(self, points: ArrayLike) -> Array:
        """The lower (...,) of the two raised quasipotentials at points (..., d); NaN where neither is solved."""
        first, second = (v(points) + offset for v, offset in zip(self.wells, self.offsets, strict=True))
        return np.fmin(first, second)

    @property
    def heading(self) -> str:
        return f"Two wells of {self.wells[0].system.name}, joined at their saddle"

    def to_frame(self) -> pd.DataFrame:
        """One row for each well."""
        return pd.concat([v.to_frame() for v in self.wells], ignore_index=True).assign(offset=self.offsets)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the landscape on `ax`, or on new axes, and return them."""
        return draw_wells(ax, self, self.wells)


def join_wells(first: Quasipotential, second: Quasipotential) -> Landscape:
    """The landscape of two wells whose lowest way out is the same saddle.

    Args:
        first: The quasipotential of one well.
        second: That of another well of the same model, by either method.

    Returns:
        A function of points (..., d), which is 0 at the bottom of the deeper well.

    >>> from fusionlib.transitions import load_system, quasipotential
    >>> left, right = (quasipotential(load_system("double_well"), [x], "grid") for x in (-1, 1))
    >>> join_wells(left, right)([[-1], [0], [1]]).round(5)
    array([0. , 0.5, 0. ])
    """
    top = max(first.barrier, second.barrier)
    same_model = _equations(first.system) == _equations(second.system)
    if not same_model or first.system.distance(first.attractor.position, second.attractor.position) < SAME_POINT:
        raise ValueError("a landscape joins two different wells of one model")
    if not abs(second(first.saddle) / second.barrier - 1) < SAME_HEIGHT:  # type: ignore[arg-type]
        raise Refused("the wells cannot be joined: their lowest ways out are different saddles")
    return Landscape(wells=(first, second), offsets=(top - first.barrier, top - second.barrier))


def _equations(system: System) -> tuple[Any, ...]:
    """All of a model that V depends on: not its name, its ranges or its calculus."""
    equations = [(name, variable["drift"], variable["noise"]) for name, variable in system.variables.items()]
    return equations, system.parameters, system.definitions
