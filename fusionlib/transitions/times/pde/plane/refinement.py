"""Refine a mesh until a solution no longer changes, and cover more if its walls matter."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.systems.system import System
from fusionlib.transitions.times.pde.plane.chain import Chain
from fusionlib.transitions.times.pde.plane.generator import discretise
from fusionlib.transitions.times.pde.plane.layout import Layout, lay_out
from fusionlib.transitions.times.pde.plane.questions import Question
from fusionlib.transitions.times.pde.plane.stencils import REACH

MAX_NODES = 170_000  # that take part in one solve, which then takes about ten seconds
USUAL_NODES = 40_000  # a larger grid is spent only on an answer that is not yet acceptable
RARITIES = (1e-6, 1e-12)  # visits for each passage, below which nodes are left out: at first, and if that is too few
# Beside a target's edge the error falls unevenly: the last change may understate it, or be small by chance.
CAUTION = 1.5  # times the last change
CONVERGENCE = 6  # the most by which one refinement is believed to cut the change
LEAST_ERROR = 5e-4  # coarse grids may agree more closely than this by chance
HOPELESS = 0.9  # after two such changes the last and dearest grid would have nothing to agree with

TOO_WEAK = (
    f"the PDE did not converge within its limit of {MAX_NODES:,} nodes: the noise is too weak for it, at least in some "
    "direction or in some well; use a larger eps"
)


class Solved[Solution](NamedTuple):
    """A solution on one mesh, and the error that its walls may cause."""

    solution: Solution
    wall_error: float


class Tolerance(NamedTuple):
    """The errors at which to stop: on a cheap grid, on a dear one, and on the last if the changes still fall."""

    wanted: float
    accepted: float
    last_resort: float


def _mesh_error(changes: list[float], tolerance: Tolerance) -> float:
    """From the last two changes. If the earlier was large, that grid was too coarse to say anything."""
    return max(CAUTION * changes[-1], min(changes[-2] / CONVERGENCE, tolerance.accepted / 2), LEAST_ERROR)


def _check_resolvable(system: System, layout: Layout, finest: float) -> None:
    if thin := layout.unresolved(system, layout.mesh.refined(finest)):
        raise Refused(
            f"the model has a feature at {system.describe(thin.position)} that is {thin.width:.1g} of the range wide "
            "and does not lie along an axis; the PDE's mesh cannot resolve it"
        )


def _refinements(layout: Layout) -> list[float]:
    """Factors that each double the nodes, from about 1 to the greatest that `MAX_NODES` allows."""
    nodes = layout.pilot.copied(layout.covered & layout.free, layout.mesh).sum()
    doublings = max(2, int(math.log2(MAX_NODES / max(nodes, 1))))
    return [math.sqrt(2) ** doubling for doubling in range(doublings + 1)]


def _wall_cause(question: Question, layout: Layout) -> str:
    if layout.runs_away:
        return "orbits run away"
    if not np.isfinite(question.system.drift(layout.pilot.points[layout.covered])).all():
        return "orbits reach places where the model is not finite"
    return "orbits spread further than its mesh can cover"


@np.errstate(all="ignore")
def converge[Solution](
    question: Question,
    solve: Callable[[Chain, Layout], Solved[Solution]],
    change: Callable[[Solution, Solution], float],
    tolerance: Tolerance,
    *,
    restart: bool = True,
) -> tuple[Solution, float]:
    """Solve on meshes that each have twice the nodes of the last.

    Args:
        question: What is asked.
        solve: Gives the solution on one mesh.
        change: Gives the size of the change from one solution to a better one.
        tolerance: In the units of that change.
        restart: Whether orbits that pass a wall start afresh in a well, or are lost.

    Returns:
        The last solution and its error.
    """
    system = question.system
    for rarity in RARITIES:
        layout = lay_out(question, rarity)
        if not restart and layout.runs_away and layout.leak > tolerance.last_resort:
            raise Refused("orbits from the range run away before they reach a region; add that side to one of them")
        factors = _refinements(layout)
        _check_resolvable(system, layout, factors[-2])
        coarse = None
        changes = [math.inf]
        for factor in factors:
            mesh = layout.mesh.refined(factor)
            if layout.unresolved(system, mesh):
                continue
            covered = layout.pilot.copied(layout.covered, mesh)
            generator = discretise(system, question.eps, mesh, question.goals, reach=REACH, covered=covered)
            restarts = layout.pilot.copied(layout.restarts, mesh) if restart else None
            solution, wall_error = solve(Chain(generator, layout.wells, restarts), layout)
            changes.append(math.inf if coarse is None else change(coarse, solution))
            coarse = solution
            mesh_error = _mesh_error(changes, tolerance)
            is_dear = 2 * len(generator.losses) > USUAL_NODES or factor == factors[-1]
            if mesh_error + wall_error < (tolerance.accepted if is_dear else tolerance.wanted):
                return solution, mesh_error + wall_error
            if factor == factors[-2] and len(changes) > 3 and min(changes[-2:]) > HOPELESS:
                raise Refused(TOO_WEAK)
            if mesh_error < tolerance.accepted < 2 * wall_error:
                break
        else:
            if mesh_error + wall_error < tolerance.last_resort and changes[-1] < changes[-2] / 2:
                return solution, mesh_error + wall_error
            raise Refused(TOO_WEAK)
    raise Refused(f"the PDE's answer depends on where its walls are: {_wall_cause(question, layout)}")
