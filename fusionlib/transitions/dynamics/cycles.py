"""Limit cycles, stable or not, by multiple shooting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.linalg import lstsq

from fusionlib import style
from fusionlib.results import Result
from fusionlib.transitions.dynamics.flow import PRECISE, advance, advance_linearised, trace
from fusionlib.transitions.dynamics.loops import Loop, nearest_phases, points_at
from fusionlib.transitions.systems.box import Box
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System

SEGMENTS = 16  # that are shot side by side, so that none grows a deviation too much
ITERATIONS = 25
CLOSED = 1e-9  # Newton's last step, in units of the range
SMALLEST = 1e-5  # of the range: a smaller loop has collapsed onto a fixed point
COLLAPSED = 0.1  # of its first size: the same for a guess
NEUTRAL = 1e-6  # a multiplier whose logarithm is smaller neither attracts nor repels
LEAST_POINTS = 256
RETURNS = 16  # past turns of an orbit that are tried as its period, which allows four period doublings
NEARLY_CLOSED = 0.05  # of a loop's size: a wider gap is not worth shooting at


@dataclass(frozen=True, eq=False, repr=False)
class Cycle(Result):
    """A closed orbit of the drift. With a periodic variable it may close after whole turns of that variable.

    Attributes:
        period: The time of one circuit.
        times: Of shape (n,), from 0 to `period`, closer together where the orbit bends.
        points: Of shape (n, d). The last is the same place as the first.
        velocities: The drift at those points.
        multipliers: The d Floquet multipliers, the greatest in size first. One of them is 1, along the orbit.
        eigenvalues: The d − 1 Floquet exponents across the orbit, in order of their real parts.
        direction: The direction at `position` in which deviations grow fastest, one range long.
        error: Of `period`, from Newton's last step and the integrator's tolerance.
    """

    period: float
    times: Array
    points: Array
    velocities: Array
    multipliers: np.ndarray
    eigenvalues: np.ndarray
    direction: Array
    error: float
    names: tuple[str, ...]
    box: Box

    @property
    def position(self) -> Array:
        """A point on the cycle, which stands for it wherever a start or a target is asked for."""
        return self.points[0]

    @property
    def index(self) -> int:
        """The number of unstable directions. Escapes pass through cycles of index 1."""
        return int(np.sum(self.eigenvalues.real > 0))

    @property
    def slowest_rate(self) -> float:
        """The least rate at which orbits approach or leave the cycle."""
        return float(np.abs(self.eigenvalues.real).min(initial=np.inf))

    @property
    def kind(self) -> str:
        """One of "stable cycle", "saddle cycle", "unstable cycle" and "non-hyperbolic cycle"."""
        if self.slowest_rate * self.period < NEUTRAL:
            return "non-hyperbolic cycle"
        if self.index == 0:
            return "stable cycle"
        return "unstable cycle" if self.index == len(self.eigenvalues) else "saddle cycle"

    @property
    def stable(self) -> bool:
        """Whether the cycle attracts all orbits near it."""
        return self.kind == "stable cycle"

    @cached_property
    def winding(self) -> Array:
        """How far each periodic variable advances in one circuit, of shape (d,)."""
        return self.box.turns(self.points[-1] - self.points[0])

    @cached_property
    def size(self) -> float:
        """The diagonal of the box around the cycle, in units of the range."""
        return float(self.box.length(np.ptp(self.points, axis=0)))

    @cached_property
    def _loop(self) -> Loop:
        arrays = (self.times, self.points, self.velocities, self.box.width, self.box.periodic)
        return Loop(*(np.array(array, order="C") for array in arrays))

    def at(self, times: ArrayLike) -> Array:
        """The points (..., d) that an orbit from `position` passes at any times (...,)."""
        circuits, phases = np.divmod(times, self.period)
        points = points_at(self._loop, np.ravel(phases)).reshape(*phases.shape, len(self.names))
        return points + circuits[..., None] * self.winding

    def phase(self, points: Array) -> Array:
        """The times (...,) at which the cycle comes nearest to some points (..., d)."""
        targets = np.array(points, dtype=float, order="C")
        stride = 1 + len(self.times) // (2 * LEAST_POINTS)
        return nearest_phases(self._loop, targets.reshape(-1, len(self.names)), stride).reshape(targets.shape[:-1])[()]

    def distance(self, points: Array) -> Array:
        """The distance (...,) of points (..., d) from the cycle, in units of the range."""
        return self.box.distance(points, self.at(self.phase(points)))

    @property
    def heading(self) -> str:
        multipliers = ", ".join(f"{z.real if z.imag == 0 else z:.4g}" for z in self.multipliers)
        return f"{self.kind.capitalize()} of period {self.period:.8g}, with multipliers {multipliers}"

    def to_frame(self) -> pd.DataFrame:
        """A row for each point: its time and its coordinates."""
        return pd.DataFrame(np.column_stack([self.times, self.points]), columns=["time", *self.names])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The cycle in the two variables that change most or, if there is just one, against time."""
        ax = style.axes_or_new(ax)
        changes = np.ptp(self.points, axis=0) / self.box.width
        columns = [0, 1] if len(self.names) == 1 else 1 + np.sort(np.argsort(-changes)[:2])
        shown = self.to_frame().iloc[:, columns]
        ax.plot(*shown.to_numpy().T, "-" if self.stable else "--")
        ax.set(xlabel=shown.columns[0], ylabel=shown.columns[1])
        return ax


def normal_bases(system: System, points: Array) -> Array:
    """Orthonormal bases (m, d, d − 1) of the planes across the drift at points (m, d), in units of the range."""
    return np.linalg.svd((system.drift(points) / system.width)[..., None])[0][..., 1:]


def cyclic(blocks: Array) -> Array:
    """The matrix that maps each segment's vector, through its block, to the next segment."""
    count, size, _ = blocks.shape
    matrix = np.zeros((count, size, count, size))
    matrix[(np.arange(count) + 1) % count, :, np.arange(count)] = blocks
    return matrix.reshape(count * size, count * size)


def _floquet(system: System, nodes: Array, maps: Array) -> tuple[np.ndarray, Array]:
    """The logarithms of the multipliers across a cycle, and the fastest-growing direction at its first node.

    A product of the segments' maps would lose the small multipliers to round-off. The cyclic matrix of those maps has
    all the n-th roots of the multipliers as its eigenvalues, and keeps them.
    """
    if system.dimension == 1:
        return np.zeros(0, complex), np.zeros(1)
    bases = normal_bases(system, nodes)
    roots, vectors = np.linalg.eig(cyclic(np.roll(bases, -1, axis=0).swapaxes(1, 2) @ maps @ bases))
    # One root of each multiplier is nearest to the real axis. The tilt settles the tie of a negative multiplier.
    chosen = np.argsort(np.abs(np.angle(roots) - 1e-3 / len(nodes)))[: system.dimension - 1]
    chosen = chosen[np.argsort(np.abs(roots[chosen]))]
    vector = vectors[: system.dimension - 1, chosen[-1]]
    direction = bases[0] @ (vector / vector[np.abs(vector).argmax()]).real
    logarithms = len(nodes) * np.log(roots[chosen].astype(complex) + 1e-300)
    return logarithms, direction / np.linalg.norm(direction) * system.width


def _sampled(system: System, nodes: Array, period: float) -> tuple[Array, Array]:
    """Times and points along a cycle: the integrator's own steps, with even ones added where those are long."""
    span = period / len(nodes)
    times = []
    for number, node in enumerate(nodes):
        steps = trace(system, node, span).times
        pieces = np.ceil(np.diff(steps) / period * LEAST_POINTS).astype(int)
        indices = np.concatenate([k + np.arange(count) / count for k, count in enumerate(pieces)])
        times.append(number * span + np.interp(indices, np.arange(len(steps)), steps))
    segments = np.repeat(np.arange(len(nodes)), list(map(len, times)))
    every = np.concatenate(times)
    points = advance(system, nodes[segments], every - segments * span, PRECISE / 10).points
    closing = points[-1] + system.box.difference(points[0], points[-1])
    return np.append(every, period), np.vstack([points, closing])


@np.errstate(all="ignore")
def shoot(system: System, nodes: Array, period: float) -> Cycle | None:
    """The cycle that Newton's method reaches from a guess: points (n, d) at even times over `period`. None if none."""
    box = system.box
    least = max(SMALLEST, COLLAPSED * float(box.length(np.ptp(nodes, axis=0))))
    for _ in range(ITERATIONS):
        ends, maps = advance_linearised(system, nodes, period / len(nodes))
        size = box.length(np.ptp(nodes, axis=0))
        if not np.isfinite(maps).all() or size < least:
            return None
        # The unknowns are the nodes and the relative change of the period. The last row pins the phase.
        misses = box.difference(np.roll(ends, 1, axis=0), nodes) / box.width
        velocities = system.drift(np.roll(ends, 1, axis=0)) / box.width * period / len(nodes)
        matrix = np.block(
            [[cyclic(maps) - np.eye(nodes.size), velocities.reshape(-1, 1)], [velocities.ravel(), np.zeros(1)]]
        )
        step = lstsq(matrix, np.append(-misses, 0), cond=1e-9, lapack_driver="gelsy")[0]
        moves = step[:-1].reshape(nodes.shape)
        damping = 1 / max(1, np.abs(moves).max() / (0.2 * size), abs(step[-1]) / 0.3)
        nodes = nodes + damping * moves * box.width
        period *= 1 + damping * step[-1]
        if np.abs(misses).max() < CLOSED and np.abs(step).max() < 100 * CLOSED:
            return _cycle(system, nodes, period, maps, error=period * (abs(step[-1]) + 10 * PRECISE))
    return None


def _cycle(system: System, nodes: Array, period: float, maps: Array, error: float) -> Cycle | None:
    nodes = nodes + (system.box.wrapped(nodes[0]) - nodes[0])
    times, points = _sampled(system, nodes, period)
    logarithms, direction = _floquet(system, nodes, maps)
    multipliers = np.append(1, np.exp(logarithms))
    multipliers = np.real_if_close(multipliers[np.argsort(-np.abs(multipliers))], tol=1e6)
    velocities = system.drift(points)
    cycle = Cycle(
        float(period),
        times,
        points,
        velocities,
        multipliers,
        logarithms / period,
        direction,
        error,
        system.names,
        system.box,
    )
    for circuits in range(RETURNS, 1, -1):  # the guess may have gone round more than once
        if system.distance(cycle.at(period / circuits), cycle.position) < SMALLEST * cycle.size:
            return shoot(system, cycle.at(np.arange(SEGMENTS) * period / circuits / SEGMENTS), period / circuits)
    return cycle


def shoot_along(system: System, times: Array, points: Array, begins: float, ends: float) -> Cycle | None:
    """Shoot with the part of an orbit between two times as the guess."""
    wanted = np.linspace(begins, ends, SEGMENTS, endpoint=False)
    return shoot(system, np.column_stack([np.interp(wanted, times, x) for x in points.T]), ends - begins)


def close_orbit(system: System, times: Array, points: Array, turns: int = RETURNS) -> Cycle | None:
    """The cycle that an orbit has come near to by its end, if its last loop almost closes and shooting closes it.

    The loop may have about this many `turns`.
    """
    box = system.box
    offsets = box.difference(points, points[-1]) / box.width
    ahead = offsets @ (system.drift(points[-1]) / box.width)
    # Where the orbit has passed through the plane across its end, in the same direction.
    passes = np.flatnonzero((ahead[:-2] < 0) & (ahead[1:-1] >= 0))[::-1][: 2 * turns]
    if not len(passes):
        return None
    shares = ahead[passes] / (ahead[passes] - ahead[passes + 1])
    gaps = np.linalg.norm(offsets[passes] + shares[:, None] * (offsets[passes + 1] - offsets[passes]), axis=1)
    gaps /= np.maximum([box.length(np.ptp(points[first:], axis=0)) for first in passes], SMALLEST)
    if gaps.min() > NEARLY_CLOSED:
        return None
    best = np.argmax(gaps <= 2 * gaps.min() + 1e-3)  # the shortest loop that is about as good as any
    began = times[passes[best]] + shares[best] * (times[passes[best] + 1] - times[passes[best]])
    return shoot_along(system, times, points, began, times[-1])
