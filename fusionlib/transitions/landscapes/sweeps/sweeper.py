"""In what order the fronts of rays sweep a well of two variables, and how much work they may take."""

import numpy as np
from scipy.linalg import block_diag

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.basins import census
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import FixedPoint, nearby_fixed_points, positions
from fusionlib.transitions.dynamics.exits import Exit, find_exits
from fusionlib.transitions.dynamics.fates import LimitSet, distance_to, known_cycles, outline
from fusionlib.transitions.landscapes.layers import depths
from fusionlib.transitions.landscapes.result import FARTHEST, NO_PATH, NotConverged
from fusionlib.transitions.landscapes.sweeps.charts import chart_of
from fusionlib.transitions.landscapes.sweeps.rings import Ring, around_cycle, around_point, even_times
from fusionlib.transitions.landscapes.sweeps.wavefront import TRAIL, Flow, Grid, Record, V, paint_band, sweep
from fusionlib.transitions.patience import check_patience
from fusionlib.transitions.systems.expressions.fields import compiled, dot
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System

COARSE = 12 / 128  # the spacing of the first rays, relative to the local scale
MAX_STIFFNESS = 3000  # the attractor's fastest rate over its slowest; the steps grow in proportion
MAX_SLENDERNESS = 1000  # a cycle's length over its well's width; the steps grow as its square
CEILINGS = 4.0 ** np.arange(-3, 8)  # tried in turn, as multiples of the quadratic's V at the nearest goal
SLICE = 200_000  # steps of rays between two checks of the patience
RIM_SHARE = 0.1  # of the budget, for a sweep that starts above what is needed, and only fills out the grid's rim
COMPLETE = 0.98  # a sweep whose budget ends below this share of the V that is needed is stuck
CYCLE_CHORDS = 256  # that stand for a cycle, where rays end on it
SURVEY_CELLS = 64  # of the grid around the cycles, on which a survey drops the rays that others have overtaken
VALLEY_SHARE = 0.06  # of a stable cycle's length: the local scale around it, but no more than
MOST_WIDTHS = 4  # times the well's size
TURN_SHARE = 0.25  # of an angle's period: the greatest local scale

# A ray ends at a fixed point or a cycle within a share of the spacing times √(2V).
CAPTURE = 1 / 8
SOURCE_CAPTURE = 3 / 8  # a whole front closes in on a source, and the least error in its spin turns all of it aside

# A ring is small enough for linear theory, yet wider than the zone in which rays end at its fixed point or cycle.
# Its radius is the rays' spacing times:
FIRST_RING = 0.1  # this share of the distance from a stable point to the next fixed point or cycle,
FIRST_BAND = 0.3  # this share of that from a stable cycle, which must clear the chords between its rays, or
LATER_RING = 0.4  # this share of √(2V) at any other fixed point or cycle


def _check_stiffness(home: LimitSet) -> None:
    fastest = 2 * np.pi / home.period if isinstance(home, Cycle) else np.abs(home.eigenvalues).max()
    stiffness = fastest / home.slowest_rate
    if stiffness > MAX_STIFFNESS:
        raise Refused(
            f"the attractor's rates differ by {stiffness:.0f} times, past the grid's limit of {MAX_STIFFNESS}"
        )


class Sweeper:
    """Hamilton's equations in the chart of one attractor, and the sweeps that solve them.

    Args:
        system: A model of two variables.
        home: The attractor.
        budget: The steps that the rays of all its sweeps may take together.
        beyond: Whether rays will go on beyond the basin, so that the cycles out there must be known.

    `places` are the fixed points and then the cycles. `ways` gives the ways out through each, by its index there.
    """

    def __init__(self, system: System, home: LimitSet, budget: float, *, beyond: bool = False) -> None:
        _check_stiffness(home)
        self.system = system
        self.home = home
        self.budget = budget
        self.chart = chart = chart_of(system, home)
        exits = find_exits(system, home)
        if beyond:
            census(system)
        points = list(nearby_fixed_points(system))
        cycles = list(known_cycles(system))
        self.places: list[LimitSet] = [*points, *cycles]
        self.ways: dict[int, list[Exit]] = {}
        for way in exits:
            gaps = [distance_to(system, place, way.saddle.position) for place in self.places]
            self.ways.setdefault(int(np.argmin(gaps)), []).append(way)
        self.is_exit = np.isin(np.arange(len(self.places)), list(self.ways))
        self.is_source = np.array([place.index == 2 for place in self.places])
        self._points = chart.from_physical(positions(system, points))
        lines = [cycle.at(even_times(chart, cycle, CYCLE_CHORDS)) for cycle in cycles]
        self._cycles = chart.from_physical(np.reshape(lines, (-1, CYCLE_CHORDS + 1, 2)))
        self._gaps = np.array([self._gap(place) for place in self.places])

        energy, cost = system.hamiltonian
        slopes = energy.partials(4)  # by x, then by p
        velocity = [dot(row, slopes[2:]) for row in chart.whiten]
        force = [dot(row, slopes[:2]) for row in -chart.colour.T]
        self._equations = compiled([*velocity, *force, cost, energy], 4).tape
        layers = depths(system)
        tape = compiled(layers or [system.constant(0)]).tape
        self._depths = tape._replace(outputs=tape.outputs[: len(layers)])

    def _gap(self, place: LimitSet) -> float:
        """The distance in the chart from the attractor to another place."""
        if place is self.home:
            return np.inf
        ours = self.chart.from_physical(outline(self.home))
        theirs = self.chart.from_physical(outline(place))
        offsets = self.chart.near(ours[:: 1 + len(ours) // CYCLE_CHORDS, None] - theirs, np.zeros(2))
        return float(np.linalg.norm(offsets, axis=-1).min())

    def _flow(self, needed: float, goals: np.ndarray) -> Flow:
        chart = self.chart
        size = widest = np.sqrt(2 * needed)
        if isinstance(self.home, Cycle):  # links and steps run along a narrow valley, and can be longer than it is wide
            length = np.linalg.norm(np.diff(chart.from_physical(self.home.points), axis=0), axis=1).sum()
            if length > MAX_SLENDERNESS * size:
                raise Refused(
                    f"the well around the cycle, up to V = {needed:.2g}, is {length / size:.0f} times longer than it "
                    f"is wide, past the grid's limit of {MAX_SLENDERNESS}"
                )
            widest = np.clip(VALLEY_SHARE * length, size, MOST_WIDTHS * size)
        return Flow(
            tape=self._equations,
            origin=np.append(chart.origin, [0.0, 0.0]),
            frame=block_diag(chart.colour.T, chart.whiten),
            depths=self._depths,
            fixed_points=self._points,
            cycles=self._cycles,
            chord=np.linalg.norm(np.diff(self._cycles, axis=1), axis=-1).max(initial=0.0),
            is_goal=goals,
            captures=np.where(self.is_source, SOURCE_CAPTURE, CAPTURE),
            size=size,
            widest=(TURN_SHARE * chart.turn[chart.turn > 0]).min(initial=widest),
            reach=np.where(chart.turn, np.inf, FARTHEST * np.abs(chart.whiten) @ self.system.width),
            turn=np.array(chart.turn),
        )

    def _ring(self, place: LimitSet, height: float, flow: Flow, spacing: float) -> Ring:
        if place is self.home:
            share = FIRST_BAND if isinstance(place, Cycle) else FIRST_RING
            room = self._gaps.min()
            radius = spacing * share * min(room, flow.size, flow.widest)
        else:
            radius = spacing * LATER_RING * np.sqrt(2 * height)
        if isinstance(place, FixedPoint):
            return around_point(self.system, self.chart, place, radius, spacing)
        return around_cycle(self.system, self.chart, place, radius, spacing)

    def cover(
        self, grid: Grid, spacing: float, *, needed: float, ceiling: float, goals: np.ndarray | None, trail: int = 0
    ) -> Record:
        """Sweep out from the attractor, then from each fixed point and cycle that the rays reach, lowest first.

        Args:
            grid: Its nodes are lowered to the least V that passes over them.
            spacing: Between rays, relative to the local scale.
            needed: Up to this V, rays are followed even off the grid.
            ceiling: No ray is followed above this V.
            goals: For each place, whether V is needed no higher than there.
            trail: How many steps to remember.
        """
        flow = self._flow(needed, np.zeros(len(self.places), bool) if goals is None else goals)
        record = Record(
            heights=np.where([place is self.home for place in self.places], 0, np.inf),
            arrivals=np.full(len(self.places), -1),
            ends=np.zeros((len(self.places), 2)),
            bounds=np.zeros((2, 2)),
            trail=np.empty((trail, 5)),
            rows=np.zeros(1, int),
        )
        heights = record.heights
        waiting = np.array(["non-hyperbolic" not in place.kind for place in self.places])
        while (waiting & (heights < (ceiling if grid.jets.size else needed))).any():
            index = int(np.argmin(np.where(waiting, heights, np.inf)))
            waiting[index] = False
            height = heights[index]
            feet, rays = self._ring(self.places[index], height, flow, spacing)
            start = feet[0, :2].copy()
            feet[:, V] += height
            rays[:, V] += height
            rays[:, TRAIL] = record.arrivals[index]
            for chain in (feet, rays):  # onto the turn on which the place was reached
                chain[:, :2] += self.chart.near(start, record.ends[index]) - start
            paint_band(grid, feet, rays)
            on_rim = height >= needed
            spare = (1 - RIM_SHARE) * self.budget if on_rim else 0
            while len(rays) and self.budget > spare:
                check_patience()
                rays, spent = sweep(flow, grid, record, rays, spacing, 0.0 if on_rim else needed, ceiling, SLICE)
                self.budget -= spent
                needed = heights[flow.is_goal].min(initial=needed)
            ceiling = rays[:, V].min(initial=ceiling)
            if ceiling < COMPLETE * needed:
                raise NotConverged(
                    f"the grid has not converged: its rays used up their steps at V = {ceiling:.4g}, of {needed:.4g}. "
                    "The model is too stiff for them, the noise vanishes on the way, or the tolerance is too tight"
                )
        return record

    def survey(
        self, ceiling: float, goals: np.ndarray | None = None, spacing: float = COARSE, trail: int = 0
    ) -> Record:
        """Sweep up to `ceiling` with few rays, and with no grid but a rough one where rays could circle for ever."""
        grid = Grid(jets=np.empty((0, 0, 3)), corner=np.zeros(2), cell=np.ones(2), turn=np.zeros(2))
        if goals is None and len(self._cycles):
            held = np.vstack([*self._cycles, *self._points])
            if np.ptp(held, axis=0).min() > SAME_POINT:
                grid = self.chart.grid(held, SURVEY_CELLS)
        return self.cover(grid, spacing, needed=ceiling, ceiling=ceiling, goals=goals, trail=trail)

    def climb(self, goals: np.ndarray) -> Record:
        """Raise the ceiling of a survey until one of the places that `goals` marks lies below it."""
        # Around a cycle a low ceiling is no cheaper, since the front is long however close it keeps.
        ceilings = CEILINGS[2:] if isinstance(self.home, Cycle) else CEILINGS
        for ceiling in self._gaps[goals].min() ** 2 / 2 * ceilings:
            record = self.survey(ceiling, goals)
            if record.heights[goals].min() < np.inf:
                return record
        raise Refused(NO_PATH)

    def lowest_exit(self, record: Record) -> tuple[Exit | None, float]:
        """The lowest way out that a sweep has reached, if any, and V there."""
        heights = np.where(self.is_exit, record.heights, np.inf)
        index = int(heights.argmin())
        if heights[index] == np.inf:
            return None, np.inf
        # A saddle can border the basin on two turns of an angle.
        ways = self.ways[index]
        offsets = [self.chart.from_physical(way.saddle.position) - record.ends[index] for way in ways]
        return ways[int(np.linalg.norm(offsets, axis=1).argmin())], float(heights[index])
