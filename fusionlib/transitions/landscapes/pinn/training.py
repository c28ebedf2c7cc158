"""How the PINN is trained: outwards from the attractor, lowest V first, and then until its own check passes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.landscapes.admission import barrier_bound, refuse_thin_features
from fusionlib.transitions.landscapes.pinn.checks import Estimate, estimate, trimmed
from fusionlib.transitions.landscapes.pinn.descent import TrainedWell
from fusionlib.transitions.landscapes.pinn.loss import FINE_FLOOR, Batch
from fusionlib.transitions.landscapes.pinn.network import Network, single_threaded
from fusionlib.transitions.landscapes.pinn.optimiser import Optimiser
from fusionlib.transitions.landscapes.pinn.region import CELLS, Region
from fusionlib.transitions.landscapes.pinn.solution import NetworkQuasipotential
from fusionlib.transitions.landscapes.result import MARGIN, NotConverged, saddles_of
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.wells.whitening import Whitened, whitened


@dataclass(frozen=True)
class Plan:
    """The settings of one attempt."""

    width: int  # of each hidden layer
    reach: float  # how far the region may advance in a stage
    steps: int  # of the optimiser in a stage


# If the first attempt misses narrowly, a wider network advances more slowly. It does not mend a wider miss.
PLANS = (Plan(width=14, reach=0.25, steps=4), Plan(width=20, reach=0.15, steps=6))
NARROW_MISS = 2  # times the tolerance, in the field
DEPTH = 3  # hidden layers

# The first region is a ball, which shrinks until the quadratic nearly solves the equation in it.
BALL_VOLUMES = {1: 2, 2: np.pi, 3: 4 * np.pi / 3}  # at radius 1
FIRST_RADIUS = 0.2  # of the way to the nearest saddle, or to the level
SHRINKAGE = 0.7
MAX_SHRINKINGS = 40  # to a millionth of the first radius
NEARLY_QUADRATIC = 0.15  # the residuals' spread, in typical pushes

# Most of a batch is spread evenly. The rest goes where errors matter most, or are greatest.
POOL = 4  # candidates for each point of a batch, among which large residuals are sought
WORST_SHARE = 1 / 7  # drawn in proportion to the residual
INNER_SHARE = 1 / 10  # near the attractor, since every path inherits the error there
INNER_SIZE = 0.5  # of the region
SADDLE_SHARE = 1 / 25  # around the saddle, where the barrier is read
OVERHANG = 1.03  # of the top: fine training leaves out higher points, where V may level off

MAX_STAGES = 120  # a well takes a few dozen
STALLED_STAGES = 12  # over which the region's top must rise by
LEAST_PROGRESS = 1.05  # this factor, or it will not get there
OVERSHOOT = 3  # times the least action to a saddle: a region that gets so high has lost the valley that leads there
MOST_RISE = 1.5  # of the top in one stage
SADDLE_IN_SIGHT = 0.4  # the gap beyond the last cell over which V can be extrapolated to a saddle

SETTLING_STEPS = 8  # on the last stage's region, before its outline is fixed
OUTLINE = 1.01  # of the top: room for the barrier to move as V improves
OUTLINE_REACH = 0.25  # and room for the region to do so
FINAL_REACH = 0.2  # beyond the trained region, over which cells are added if V is borne out there
CUTS = 2  # of the region in a round, which ends with a check
BATCHES = 3  # between cuts: fresh points keep the network from fitting just those that it has
FINE_STEPS = 5  # on each batch
MAX_ROUNDS = 10
STALLED_ROUNDS = 3  # with no better check, after which training stops
AIM = 0.1  # training stops at this share of the tolerance
HOPELESS = 0.05  # a relative error that further rounds will not mend


class _Checked(NamedTuple):
    well: TrainedWell
    estimate: Estimate


class _Training:
    """One attempt. There are no labelled data: the only loss is the Hamilton–Jacobi residual."""

    def __init__(self, frame: Whitened, level: float, plan: Plan, points: int, random: np.random.Generator) -> None:
        d = frame.system.dimension
        self.frame = frame
        self.level = level
        self.plan = plan
        self.points = points
        self.random = random
        self.optimiser = Optimiser()
        self.saddles = saddles_of(frame.system, frame.home)
        self.goals = frame.from_physical(np.reshape([saddle.position for saddle in self.saddles], (-1, d)))
        self.lowest = 0  # the index of the lowest goal so far
        quadratic = Network.quadratic((d, *[plan.width] * DEPTH, d), random)
        self.region = self._first_ball(quadratic)
        self.network = quadratic.scaled_to(self.region.x)

    def _first_ball(self, quadratic: Network) -> Region:
        d = self.frame.system.dimension
        ball = self.random.normal(size=(CELLS[d], d))
        ball *= (self.random.random(len(ball)) ** (1 / d) / np.linalg.norm(ball, axis=1))[:, None]
        room = np.linalg.norm(self.goals, axis=1).min() if self.saddles else np.sqrt(2 * self.level)
        radius = FIRST_RADIUS * room
        for _ in range(MAX_SHRINKINGS):
            batch = Batch.at(self.frame, radius * ball)
            if np.std(batch.residuals(quadratic, floor=0).values) < NEARLY_QUADRATIC * batch.typical_push(quadratic):
                break
            radius *= SHRINKAGE
        return Region(radius * ball, volume=BALL_VOLUMES[d] * radius**d / len(ball), top=radius**2 / 2)

    def _sample(self, share: float) -> Array:
        return self.region.sample(self.network.scaling, int(share * self.points), self.random)

    def _fit(self, steps: int, *, fine: bool) -> None:
        """Train on fresh points, with more near the attractor, at the saddle and where the residual is large."""
        network = self.network
        pool = Batch.at(self.frame, self._sample(POOL))
        odds = np.abs(pool.residuals(network, FINE_FLOOR * pool.typical_push(network)).values)
        order = np.argsort(self.random.exponential(size=len(odds)) / odds)  # a weighted draw without replacement
        worst = pool.x[order[: int(WORST_SHARE * self.points)]]
        inner = self._sample(INNER_SHARE)
        inner *= self.random.uniform(0, INNER_SIZE, (len(inner), 1))
        x = np.vstack([self._sample(1 - INNER_SHARE), worst, inner])
        if fine and self.saddles:
            offsets = self.random.normal(size=(int(SADDLE_SHARE * self.points), x.shape[1]))
            around = self.goals[self.lowest] + self.region.side(network.scaling) * offsets @ network.scaling.spread
            x = np.vstack([x[network.values(x) < OVERHANG * self.region.top], around])
        self.network = self.optimiser.train(network, Batch.at(self.frame, x), steps, fine=fine)

    def _ceiling(self) -> float:
        """The level asked for, or V at the lowest saddle that is close enough for the network to know it."""
        if not self.saddles:
            return self.level
        scaling = self.network.scaling
        close = self.region.gaps(scaling, self.goals) < SADDLE_IN_SIGHT + self.region.side(scaling)
        heights = np.where(close, self.network.values(self.goals), np.inf)
        if close.any():
            self.lowest = int(heights.argmin())
        return float(heights.min())

    def _top(self) -> float:
        """The same, once the region has met a saddle: that saddle counts even if the region has drawn back."""
        if not self.saddles:
            return self.level
        return min(self._ceiling(), float(self.network.values(self.goals)[self.lowest]))

    def grow(self) -> None:
        """Widen the region in stages, until it meets a saddle or the level."""
        self._fit(2 * self.plan.steps, fine=False)
        highest = OVERSHOOT * barrier_bound(self.frame.system, self.frame.home)
        tops: list[float] = []
        while len(tops) < MAX_STAGES:
            ceiling = self._ceiling()
            top = min(ceiling, MOST_RISE * self.region.top)
            self.region = self.region.recut(
                self.frame, self.network, self.random, ceiling=top, reach=self.plan.reach, grow=True
            )
            self.network = self.network.scaled_to(self.region.x)
            refuse_thin_features(self.frame.system, self.frame.home, self.frame.to_physical(self.region.x))
            if self.region.top == ceiling:
                return
            if self.region.top > highest:
                raise NotConverged(f"its V rose to {OVERSHOOT} times the barrier without meeting a saddle")
            tops.append(self.region.top)
            if max(tops[-STALLED_STAGES:]) < LEAST_PROGRESS * max(tops[:-STALLED_STAGES], default=0):
                break
            self._fit(self.plan.steps, fine=False)
        raise NotConverged(f"its region stopped growing at V = {self.region.top:.4g}")

    def _cut(self, outline: Region) -> None:
        self.region = outline.recut(self.frame, self.network, self.random, ceiling=self._top(), reach=0)

    def polish(self, aim: float, rounds: int) -> _Checked:
        """Train until the network's own relative error is below `aim`. Returns the best of the rounds."""
        self._fit(SETTLING_STEPS, fine=False)
        # V = constant solves the equation too. A region free to spread would follow it, so this one is only cut.
        ceiling = OUTLINE * self._top()
        outline = self.region.recut(self.frame, self.network, self.random, ceiling=ceiling, reach=OUTLINE_REACH)
        self._cut(outline)
        tried = []
        for _ in range(rounds):
            for _ in range(CUTS):
                for _ in range(BATCHES):
                    self._fit(FINE_STEPS, fine=True)
                self._cut(outline)
            saddle = self.saddles[self.lowest] if self.saddles else None
            well = TrainedWell(self.frame, self.network, self.region, saddle)
            tried.append(_Checked(well, estimate(well, self.random)))
            best = min(tried, key=lambda checked: checked.estimate.relative)
            if best.estimate.relative < aim or (len(tried) > 1 and best.estimate.relative > HOPELESS):
                break
            if aim and all(checked is not best for checked in tried[-STALLED_ROUNDS:]):
                break
        return best


def _accepted(checked: _Checked, tolerance: float, random: np.random.Generator) -> NetworkQuasipotential:
    """The result, if the check is within the tolerance."""
    well, found = checked
    if not np.isfinite(found.relative):
        raise NotConverged("none of its paths joins the saddle to the attractor")
    if found.relative > tolerance:
        raise NotConverged(
            f"V and the action along its own paths differ by {found.relative:.1e}, above the tolerance of {tolerance:g}"
        )
    top = well.region.top
    cells = well.region.recut(well.frame, well.network, random, ceiling=OUTLINE * top, reach=FINAL_REACH)
    return NetworkQuasipotential.of(
        trimmed(well, cells),
        level=MARGIN * top if well.saddle else top,
        height=found.height,
        error=found.error,
        field_error=found.field_error,
    )


@single_threaded()
@np.errstate(all="ignore")
def solve_pinn(
    system: System,
    home: FixedPoint,
    level: float,
    tolerance: float,
    seed: int,
    *,
    width: int | None = None,
    points: int | None = None,
    rounds: int | None = None,
) -> NetworkQuasipotential:
    """Train a network around `home`. The arguments are those of `quasipotential`, with a `level` of 0 for none."""
    saddles = saddles_of(system, home)
    frame = whitened(system, home)
    random = np.random.default_rng(seed)
    for plan in PLANS:
        training = _Training(
            frame, level, replace(plan, width=width or plan.width), points or CELLS[system.dimension], random
        )
        checked = None
        try:
            training.grow()
            checked = training.polish(aim=0 if rounds else AIM * tolerance, rounds=rounds or MAX_ROUNDS)
            return _accepted(checked, tolerance, random)
        except NotConverged as failure:
            cause = str(failure)
        if not (checked and checked.estimate.field_error < NARROW_MISS * tolerance):
            break
    system.precision([point.position for point in (home, *saddles)])  # names singular noise, if that is the cause
    raise NotConverged(
        f"the PINN has not converged: {cause}. V may have a kink or a very narrow valley, or the noise may vanish on "
        "the way; method='grid' and most_probable_path cope with more"
    )
