"""Follow a fixed point from one value of a parameter to another, and find where it bifurcates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.dynamics.equilibria import FixedPoint, classify, newton
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System

# Shares of the way between the two values.
RESOLUTION = 1e-7  # to which a bifurcation is placed
STEP_OVER = 1e-3  # which clears a bifurcation, where Newton's method is singular
GROWTH = 1.3  # of the stride after a success; less than the halving after a failure, so that it closes in
# Distances, in units of the model's range.
LONGEST_MOVE = 0.1  # in one stride; a longer one may have jumped to another branch
SAME_PLACE = 0.01  # near a bifurcation, where positions vary as the square root of the parameter


class Bifurcation(NamedTuple):
    """A change of some `type`, such as "fold" or "Hopf", at a `value` of the parameter and a `position` (d,)."""

    value: float
    type: str
    position: Array


class Continued(NamedTuple):
    """What a fixed point becomes, or None if its branch ends, and the bifurcations on the way."""

    point: FixedPoint | None
    bifurcations: list[Bifurcation]


def _successor(old: System, new: System, point: FixedPoint) -> FixedPoint | None:
    """The fixed point of `new` that continues one of `old`: Newton's method must lead there, and back."""
    there = newton(new, point.position[None])
    if not old.distance(there[0], point.position) < LONGEST_MOVE:
        return None
    back = newton(old, there)[0]
    return classify(new, there[0]) if old.distance(back, point.position) < SAME_POINT else None


def _bifurcation_type(point: FixedPoint, goes_on: bool) -> str:
    critical = point.eigenvalues[np.argmin(np.abs(point.eigenvalues.real))]
    if critical.imag:
        return "Hopf"
    return "branch point" if goes_on else "fold"


def continue_point(model_at: Callable[[float], System], point: FixedPoint, start: float, stop: float) -> Continued:
    """Follow a fixed point from the value `start` of a parameter to `stop`, which may be the lower."""

    def value(share: float) -> float:
        return stop if share == 1 else start + share * (stop - start)

    def at(share: float) -> System:
        return model_at(value(share))

    done = 0.0
    stride = 1.0
    here = at(done)
    bifurcations: list[Bifurcation] = []
    while done < 1:
        share = min(done + stride, 1.0)
        there = at(share)
        onward = _successor(here, there, point)
        if onward is not None and onward.index == point.index:
            stride *= GROWTH
        elif stride > RESOLUTION:
            stride /= 2
            continue
        else:
            stride = STEP_OVER
            share = min(done + stride, 1.0)
            there = at(share)
            beyond = newton(there, point.position[None])[0]
            goes_on = bool(here.distance(beyond, point.position) < SAME_PLACE)
            bifurcations.append(Bifurcation(value(done), _bifurcation_type(point, goes_on), point.position))
            if not goes_on:
                return Continued(None, bifurcations)
            onward = classify(there, beyond)
        done = share
        here = there
        point = onward
    return Continued(point, bifurcations)


def distinct(system: System, bifurcations: list[Bifurcation], spacing: float) -> list[Bifurcation]:
    """Each bifurcation once, in order, though every branch that meets there reports it. Values were `spacing` apart."""

    def same(one: Bifurcation, other: Bifurcation) -> bool:
        same_value = abs(one.value - other.value) < STEP_OVER * spacing
        return same_value and bool(system.distance(one.position, other.position) < SAME_PLACE)

    kept: list[Bifurcation] = []
    for bifurcation in sorted(bifurcations, key=lambda found: found.value):
        if not any(same(bifurcation, other) for other in kept):
            kept.append(bifurcation)
    return kept
