"""Follow cycles along a parameter, from Hopf points and from any that were found, and find where they bifurcate."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.dynamics.cycles import SEGMENTS, Cycle, shoot
from fusionlib.transitions.dynamics.equilibria import scaled_jacobian
from fusionlib.transitions.dynamics.flow import OUTSIDE
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.scans.arclength import Family, Member
from fusionlib.transitions.scans.continuation import SAME_PLACE, Bifurcation
from fusionlib.transitions.scans.values import models_along
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System

# Steps and amplitudes are root mean squares, in units of the range.
SMALLEST = 3e-4  # the amplitude at which a branch leaves a Hopf point, or has come back to one
LONGEST_STEP = 0.04
SHORTEST_STEP = 1e-6
MAX_STEPS = 1000
GROWTH = 1.6  # of the step, after one that Newton's method found easy
EASY = 3  # iterations
STRAIGHT = 0.9  # the least cosine between successive tangents; a sharper turn may have jumped to another branch
HALVINGS = 20  # of a step, which place a bifurcation
SECANTS = 12  # which land on a value of the parameter
LANDED = 1e-9  # of the scan's span
CRAWLING = 1e-3  # of the branch's greatest speed: a cycle that is this slow somewhere has all but met a fixed point
STALLED = 1e-4  # the parameter's rate of change along a branch that has all but reached its end
SAME_CYCLE = 1e-4  # relative, in period and in position
REAL = 1e-3  # a multiplier with a smaller imaginary part is real

LOST = "cycles not followed further"


class Outline(NamedTuple):
    """The `points` (m, d) of a cycle at some `value`, which need not be one of the scan's."""

    value: float
    points: Array
    stable: bool


@dataclass
class CycleBranch:
    """One family: its `cycles` at the scan's values, `outlines` in order along it, and its `bifurcations`."""

    cycles: list[tuple[float, Cycle]] = field(default_factory=list)
    outlines: list[Outline] = field(default_factory=list)
    bifurcations: list[Bifurcation] = field(default_factory=list)
    closed: bool = False  # whether it has come back to a cycle that was known


def same_cycle(one: Cycle, other: Cycle) -> bool:
    """Whether two cycles of one model are the same."""
    same_period = abs(one.period / other.period - 1) < SAME_CYCLE
    return same_period and bool(one.distance(other.position) < SAME_CYCLE * one.size)


def _swing(vector: Array) -> Array:
    """The nodes of a member less their mean. Its length is the amplitude."""
    nodes = vector[:-2].reshape(SEGMENTS, -1)
    return (nodes - nodes.mean(axis=0)).ravel()


def _bifurcation_type(before: Member, after: Member, critical: complex) -> str:
    multiplier = np.exp(critical)
    if abs(multiplier.imag) > REAL:
        return "torus"
    if multiplier.real < 0:
        return "period doubling"
    return "fold of cycles" if before.tangent[-1] * after.tangent[-1] < 0 else "branch point of cycles"


class _Follower:
    """The branches of one scan, as they are found."""

    def __init__(self, system: System, parameter: str, values: list[float]) -> None:
        self.values = np.array(values)
        self.at = models_along(system, parameter)
        self.family = Family(self.at(values[0]), parameter, values[0], values[-1])
        self.branches: list[CycleBranch] = []
        self.returns: list[Bifurcation] = []  # where branches have shrunk to a point

    def knows(self, value: float, cycle: Cycle) -> bool:
        """Whether a cycle is on a branch already."""
        return any(at == value and same_cycle(known, cycle) for branch in self.branches for at, known in branch.cycles)

    def is_fold(self, value: float, cycle: Cycle) -> bool:
        """Whether a cycle is where a known branch turns back, so that it is too ill-defined to be recognised."""
        return any(
            abs(event.value - value) < SHORTEST_STEP * self.family.span and cycle.distance(event.position) < SAME_PLACE
            for branch in self.branches
            for event in branch.bifurcations
        )

    def _between(self, first: Member, second: Member, share: float) -> Member | None:
        chord = second.vector - first.vector
        return self.family.corrected(first.vector + share * chord, chord / np.linalg.norm(chord))

    def _change(self, first: Member, second: Member) -> Member:
        """The member at which the number of unstable multipliers changes."""
        for _ in range(HALVINGS):
            middle = self._between(first, second, 0.5)
            if middle is None:  # at a branch point Newton's method is singular
                break
            if middle.unstable == first.unstable:
                first = middle
            else:
                second = middle
        return min(first, second, key=lambda member: abs(member.critical.real))

    def _landed(self, first: Member, second: Member, value: float) -> Cycle | None:
        """The cycle at a value of the parameter between those of two members, by false position."""
        goal = (value - self.family.low) / self.family.span
        best = min(first, second, key=lambda member: abs(member.vector[-1] - goal))
        for _ in range(SECANTS):
            if abs(best.vector[-1] - goal) < LANDED:
                break
            share = (goal - first.vector[-1]) / (second.vector[-1] - first.vector[-1])
            if (middle := self._between(first, second, share)) is None:
                break
            best = middle
            if (best.vector[-1] - goal) * (first.vector[-1] - goal) > 0:
                first = best
            else:
                second = best
        return shoot(self.at(value), self.family.nodes(best.vector), self.family.period(best.vector))

    def _note(self, branch: CycleBranch, member: Member, kind: str) -> None:
        """Add a bifurcation, at the cycle's slowest node, if it lies within the scan."""
        if 0 <= member.vector[-1] <= 1:
            slowest = np.linalg.norm(self.family.velocities(member.vector), axis=1).argmin()
            position = self.family.box.wrapped(self.family.nodes(member.vector)[slowest])
            branch.bifurcations.append(Bifurcation(self.family.value(member.vector), kind, position))

    def _record(self, branch: CycleBranch, first: Member, second: Member) -> None:
        """Add what lies between two members. Stop, and mark the branch closed, at a cycle that is known."""
        members = [first, second]
        if first.unstable != second.unstable and not (first.neutral or second.neutral):
            change = self._change(first, second)._replace(unstable=min(first.unstable, second.unstable))
            self._note(branch, change, _bifurcation_type(first, second, change.critical))
            members.insert(1, change)
        for start, stop in pairwise(members):
            begin = self.family.value(start.vector)
            end = self.family.value(stop.vector)
            passed = self.values[((self.values - begin) * (self.values - end) < 0) | (self.values == end)]
            for value in map(float, passed if begin < end else passed[::-1]):
                cycle = self._landed(start, stop, value)
                if cycle is None:
                    continue
                if not self.knows(value, cycle):
                    branch.cycles.append((value, cycle))
                    branch.outlines.append(Outline(value, cycle.points, cycle.stable))
                elif abs(value - begin) > 10 * LANDED * self.family.span:
                    branch.outlines.append(Outline(value, cycle.points, cycle.stable))
                    branch.closed = True
                    return
            if 0 <= stop.vector[-1] <= 1:
                branch.outlines.append(Outline(end, self.family.outline(stop.vector), stop.unstable == 0))

    def follow(self, branch: CycleBranch, member: Member, step: float) -> None:
        """Go on along the tangent, until the branch ends or leaves the scan."""
        family = self.family
        fastest = 0.0
        for _ in range(MAX_STEPS):
            check_patience()
            swing = _swing(member.vector)
            amplitude = float(np.linalg.norm(swing))
            shrinking = float(-_swing(member.tangent) @ swing / amplitude)
            if shrinking > 0 and amplitude < SMALLEST:
                centre = family.nodes(member.vector).mean(axis=0)
                self.returns.append(Bifurcation(family.value(member.vector), "Hopf", centre))
                return
            step = min(step, LONGEST_STEP, amplitude / 2 / shrinking if shrinking > 0 else np.inf)
            onward = family.corrected(member.vector + step * member.tangent, member.tangent)
            if onward is None or onward.tangent @ member.tangent < STRAIGHT:
                step /= 2
                if step < SHORTEST_STEP:
                    break
                continue
            self._record(branch, member, onward)
            if branch.closed or not 0 <= onward.vector[-1] <= 1:
                return
            member = onward
            speeds = np.linalg.norm(family.velocities(member.vector), axis=1)
            fastest = max(fastest, speeds.max())
            if speeds.min() < CRAWLING * fastest and abs(member.tangent[-1]) < STALLED * member.tangent[-2]:
                self._note(branch, member, "infinite period")
                return
            if not family.box.holds(family.nodes(member.vector), OUTSIDE).all():
                break
            step *= GROWTH if member.iterations <= EASY else 1
        self._note(branch, member, LOST)

    def from_hopf(self, hopf: Bifurcation) -> None:
        """Follow the branch that grows from a Hopf point, unless one has ended there."""
        family = self.family
        for other in self.returns:
            near = family.box.distance(other.position, hopf.position) < SAME_PLACE
            if near and abs(other.value - hopf.value) < SAME_PLACE * family.span:
                return
        system = self.at(hopf.value)
        rates, modes = np.linalg.eig(scaled_jacobian(system, hopf.position))
        critical = np.where(rates.imag > 0, np.abs(rates.real), np.inf).argmin()
        turns = np.exp(2j * np.pi * np.arange(SEGMENTS) / SEGMENTS)
        wave = (turns[:, None] * modes[:, critical]).real * system.width / family.box.width
        heading = np.append(wave, [0, 0]) / np.linalg.norm(wave)
        rest = family.vector(np.tile(hopf.position, (SEGMENTS, 1)), 2 * np.pi / rates[critical].imag, hopf.value)
        branch = CycleBranch()
        self.branches.append(branch)
        first = family.corrected(rest + SMALLEST * heading, heading)
        if first is None:
            branch.bifurcations.append(hopf._replace(type=LOST))
            return
        branch.outlines.append(Outline(hopf.value, hopf.position[None], first.unstable == 0))
        self.follow(branch, first, SMALLEST)

    def from_cycle(self, value: float, cycle: Cycle) -> None:
        """Follow the branch through a cycle, both ways."""
        branch = CycleBranch(cycles=[(value, cycle)], outlines=[Outline(value, cycle.points, cycle.stable)])
        self.branches.append(branch)
        vector = self.family.vector(cycle.at(np.arange(SEGMENTS) * cycle.period / SEGMENTS), cycle.period, value)
        member = self.family.corrected(vector, np.eye(len(vector))[-1])
        if member is None:
            branch.bifurcations.append(Bifurcation(value, LOST, cycle.position))
            return
        for sign, end in ((-1, self.values[0]), (1, self.values[-1])):
            branch.outlines.reverse()
            if value != end and not branch.closed:
                self.follow(branch, member._replace(tangent=sign * member.tangent), LONGEST_STEP / 4)


def cycle_branches(
    system: System, parameter: str, found: dict[float, list[Cycle]], hopf_points: list[Bifurcation]
) -> list[CycleBranch]:
    """The branches that grow from some Hopf points, or pass through the cycles that were `found` at each value.

    The values must be in order.
    """
    if len(found) == 1 or not (hopf_points or any(found.values())):
        return [
            CycleBranch([(value, cycle)], [Outline(value, cycle.points, cycle.stable)])
            for value, cycles in found.items()
            for cycle in cycles
        ]
    follower = _Follower(system, parameter, list(found))
    for hopf in hopf_points:
        follower.from_hopf(hopf)
    for value, cycles in found.items():
        for cycle in cycles:
            if not follower.knows(value, cycle) and not follower.is_fold(value, cycle):
                follower.from_cycle(value, cycle)
    return follower.branches
