"""The zeros of a drift, by Newton's method from many starts, and the box that suits them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.systems import newton
from fusionlib.transitions.systems.box import Box
from fusionlib.transitions.systems.expressions.fields import Function
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.newton import SAME_POINT

MAX_ZEROS = 1000  # in the box; as many again are kept beside it
ROUNDS = 8
FIRST_STARTS = 128  # for each variable; every round doubles them
MOST_STARTS = 4096

STRUCTURE = 30  # lengths over which the drift is linear: this far around its zeros, it has shown its shape
TOO_WIDE = 300  # a box that is this many times wider than that hides the zeros from one another


@dataclass(frozen=True)
class ZeroFinder:
    """A drift and its Jacobian, in a box."""

    drift: Function
    jacobian: Function
    box: Box

    def scaled_jacobian(self, points: Array) -> Array:
        """The Jacobian with each variable in units of the box."""
        return np.asarray(self.jacobian(points) * self.box.width / self.box.width[:, None], dtype=float)

    @cached_property
    def typical_rate(self) -> float:
        """A rate of change that the drift exceeds in most of the box: the yardstick for "slow"."""
        sizes = np.abs(self.scaled_jacobian(self.box.sample(256))).max(axis=(1, 2))
        return float(np.quantile(sizes[sizes > 0], 0.1)) if (sizes > 0).any() else 1.0

    def _compiled(self, solver: Callable[..., Array], points: Array) -> Array:
        points = np.array(points, dtype=float, order="C")
        return solver(self.drift.tape, self.jacobian.tape, self.box.width.copy(), self.typical_rate, points)

    def step(self, points: Array) -> Array:
        """Newton's step from points (m, d), in units of the box. A singular Jacobian is nudged."""
        return self._compiled(newton.steps, points)

    def newton(self, starts: Array) -> Array:
        """The zeros that Newton's method reaches from `starts` (m, d); NaN where it reaches none."""
        roots = self._compiled(newton.roots, starts)
        return np.where(np.abs(roots) < 1e-14 * self.box.width, 0.0, roots)  # round-off would break a symmetry

    def search(self, hints: Sequence[Array] = ()) -> Array:
        """The zeros (n, d) in the box or within one width of it, in order. Rounds go on until one finds nothing new.

        `hints` are further starts, for zeros that random ones would miss.
        """
        box = self.box
        found = np.empty((0, len(box.width)))
        count = FIRST_STARTS * len(box.width)
        for seed in range(ROUNDS):
            offsets = box.sample(count, seed) - box.centre
            # Zeros crowd together near a bifurcation, so look again around those already found.
            spread = np.geomspace(1e-4, 0.5, count)[:, None] * offsets
            around = np.resize(found if len(found) else box.centre, offsets.shape) + spread
            roots = box.wrapped(
                self.newton(np.vstack([box.centre + offsets, around, box.centre + 3 * offsets[::4], *hints]))
            )
            new = self._distinct(roots[np.isfinite(roots).all(axis=1) & box.holds(roots, margin=1)], found)
            found = np.vstack([found, new])
            inside = box.holds(found, SAME_POINT)
            if inside.sum() > MAX_ZEROS:
                break
            crowded = np.sum(~inside) > MAX_ZEROS / 4  # then the search cannot hope to finish beside the box
            if seed and not (box.holds(new, SAME_POINT).any() if crowded else len(new)):
                return found[np.lexsort(np.round(found / box.width, 6).T[::-1])]
            count = min(2 * count, MOST_STARTS)
        raise self._too_many(found)

    def _distinct(self, roots: Array, known: Array) -> Array:
        """The roots that are not known, each once, from the middle of the box outwards."""
        for zero in known:
            roots = roots[self.box.distance(roots, zero) > SAME_POINT]
        roots = roots[np.argsort(~self.box.holds(roots, SAME_POINT), kind="stable")]
        distinct: list[Array] = []
        while len(roots) and len(distinct) + len(known) <= 2 * MAX_ZEROS:
            distinct.append(roots[0])
            roots = roots[self.box.distance(roots, roots[0]) > SAME_POINT]
        return np.reshape(distinct, (-1, known.shape[1]))

    def _too_many(self, found: Array) -> Refused:
        sizes = np.linalg.svd(np.nan_to_num(self.scaled_jacobian(found)), compute_uv=False)
        if np.median(sizes[:, -1]) < SAME_POINT * self.typical_rate:
            return Refused("the fixed points form a continuum, such as a line")
        inside = int(self.box.holds(found, SAME_POINT).sum())
        if inside > MAX_ZEROS:
            return Refused(f"the range holds over {MAX_ZEROS:,} fixed points; narrow it")
        return Refused(f"the search found {inside:,} fixed points in the range and kept finding more; narrow it")

    def focused(self) -> ZeroFinder:
        """This finder, or one in a smaller box if all that the drift does takes place in a sliver of this one."""
        if self._around(self.newton(self.box.sample(8))) is not self.box:  # a few starts suggest it; now ask them all
            with suppress(Refused):  # whoever asks for the zeros will hear of it
                return self._within(self._around(self.search()))
        return self

    def _within(self, box: Box) -> ZeroFinder:
        return self if box is self.box else replace(self, box=box).focused()

    @np.errstate(all="ignore")
    def _around(self, zeros: Array) -> Box:
        box = self.box
        zeros = zeros[np.isfinite(zeros).all(axis=1)]
        if not len(zeros):
            return box
        for _ in range(4):  # in a vast box, a zero that has settled may still be far off by its own measure
            zeros = zeros + np.nan_to_num(self.step(zeros)) * box.width
        margin = STRUCTURE * np.max([self._linear_lengths(zero) for zero in zeros[:8]], axis=0)
        shares = (np.ptp(zeros, axis=0) + 2 * margin) / box.width
        narrowed = (shares < 1 / TOO_WIDE) & ~box.periodic
        if not narrowed.any():
            return box
        # A variable in which the drift is linear has no length of its own, and shrinks with the others.
        linear = np.isinf(margin) & ~box.periodic
        margin[linear] = shares[narrowed].max() * box.width[linear] / 2
        lower = np.where(narrowed | linear, np.maximum(zeros.min(axis=0) - margin, box.lower), box.lower)
        upper = np.where(narrowed | linear, np.minimum(zeros.max(axis=0) + margin, box.upper), box.upper)
        return Box(lower, upper, box.periodic) if (lower < upper).all() and (upper - lower < box.width).any() else box

    def _linear_lengths(self, zero: Array) -> Array:
        """How far from a zero, along each axis, the Jacobian has changed by half. Infinite if it never does."""
        shares = np.geomspace(1e-13, 1, 27)
        points = zero + np.outer([-1, 1], shares)[..., None, None] * np.diag(self.box.width)
        here = self.scaled_jacobian(zero)
        change = np.nan_to_num(self.scaled_jacobian(points) - here, posinf=0, neginf=0)
        rate = np.abs(np.linalg.eigvals(np.nan_to_num(here, posinf=0, neginf=0))).max()
        changed = np.abs(np.linalg.eigvals(change)).max(axis=(0, -1)) > rate / 2
        lengths = np.where(changed.any(axis=0), shares[changed.argmax(axis=0)], np.inf)
        # At a multiple zero or a kink the Jacobian changes at once, which says nothing of the drift's size.
        trivial = lengths <= max(shares[0], 1e3 * np.linalg.norm(self.step(zero[None])))
        return np.where(trivial, 1.0, lengths) * self.box.width
