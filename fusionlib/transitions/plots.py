"""Phase portraits, basins, bifurcation diagrams and the figure of a survey."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from fusionlib import style
from fusionlib.transitions.dynamics.basins import census
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.equilibria import fixed_points
from fusionlib.transitions.dynamics.fates import fates, is_attractor, outline
from fusionlib.transitions.dynamics.manifolds import branches, stable_manifold
from fusionlib.transitions.legends import draw_legend
from fusionlib.transitions.scans.result import Scan
from fusionlib.transitions.scans.slices import all_cycles
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.system import System

if TYPE_CHECKING:
    from fusionlib.transitions.survey.result import Survey

COLOURS = (style.BLUE, style.RED, style.GREEN, style.PURPLE, style.ORANGE, style.SKY)  # of the attractors, in turn
STREAM_NODES = 40  # along each variable, between which streamlines are interpolated
CURVE_POINTS = 400  # enough for a smooth line


def _grid(system: System, count: int) -> Array:
    """Points (count, count, 2) over the range, in the order that matplotlib wants."""
    if system.dimension != 2:
        raise ValueError(f"a phase portrait needs 2 variables, not {system.dimension}")
    return np.stack(np.meshgrid(*np.linspace(system.lower, system.upper, count).T), axis=-1)


def _in_plane(system: System, points: Array, variables: Iterable[int] = (0, 1)) -> Array:
    """The coordinates (k, m) to plot for a line (n, d). It is cut where an angle wraps, and repeated over the range."""
    shown = list(variables)
    if not system.periods[shown].any():
        return points[:, shown].T
    wrapped = system.box.wrapped(points)[:, shown]
    pieces = []
    turns = (points[:, shown] - wrapped) / system.width[shown]
    seams = np.flatnonzero(np.abs(np.diff(turns, axis=0)).max(axis=1, initial=0) > 0.5) + 1
    for first, last in zip([0, *seams], [*seams, len(points)], strict=True):
        # Each piece keeps a point beyond either end, so that it reaches the seam.
        piece = points[max(first - 1, 0) : last + 1, shown] - turns[first] * system.width[shown]
        pieces += [piece, np.full((1, len(shown)), np.nan)]
    counts = np.where(system.periods, (system.upper - system.lower) // system.width + 1, 1)[shown].astype(int)
    shifts = np.array(list(product(*map(range, counts)))) * system.periods[shown]
    return np.vstack([np.vstack(pieces) + shift for shift in shifts]).T


def draw_cycles(
    ax: Axes, system: System, variables: tuple[int, int] = (0, 1), cycles: Iterable[Cycle] | None = None
) -> None:
    """Draw `cycles`, by default the model's, in the plane of the two `variables` with these numbers."""
    for cycle in all_cycles(system) if cycles is None else cycles:
        line = "-" if cycle.stable else "-."
        ax.plot(*_in_plane(system, cycle.points, variables), line, color="black", lw=1.8, zorder=4, label=cycle.kind)


def draw_fixed_points(ax: Axes, system: System, variables: tuple[int, int] = (0, 1)) -> None:
    """Mark the fixed points in the plane of the two `variables` with these numbers, and frame the model's range."""
    for point in fixed_points(system):
        label = "stable" if point.stable else point.kind.split()[0]
        marker = "^" if label == "saddle" else "o"
        fill = "black" if point.stable else "white"
        place = _in_plane(system, point.position[None], variables)
        ax.plot(*place, marker, mfc=fill, mec="black", ms=7, zorder=5, label=label)
    x, y = variables
    ax.set(xlim=(system.lower[x], system.upper[x]), ylim=(system.lower[y], system.upper[y]))
    ax.set(xlabel=system.names[x], ylabel=system.names[y])


def phase_portrait(ax: Axes, system: System, *, manifolds: bool = True, legend: bool = True) -> None:
    """Draw the streamlines, fixed points and cycles of a model.

    Args:
        ax: Where to draw.
        system: A model of two variables.
        manifolds: Whether to add each saddle's stable and unstable manifolds.
        legend: Whether to add a legend.

    >>> from fusionlib.transitions import load_system
    >>> ax = Figure().subplots()
    >>> phase_portrait(ax, load_system("maier_stein"))
    """
    grid = _grid(system, STREAM_NODES)
    x, y = grid.transpose(2, 0, 1)
    u, v = system.drift(grid).transpose(2, 0, 1)
    ax.streamplot(x, y, u, v, color="0.75", linewidth=0.6, density=0.7, arrowsize=0.7)
    saddles = [point for point in fixed_points(system) if point.kind == "saddle"] if manifolds else []
    for saddle in saddles:
        for orbit in stable_manifold(system, saddle):
            ax.plot(*_in_plane(system, orbit.points), "--", color="black", lw=1, label="stable manifold")
        for orbit in branches(system, saddle):
            ax.plot(*_in_plane(system, orbit.points), color=style.GREY, lw=1, label="unstable manifold")
    draw_cycles(ax, system)
    draw_fixed_points(ax, system)
    if legend:
        draw_legend(ax)


def shade_basins(ax: Axes, system: System, *, resolution: int = 100) -> None:
    """Tint each point by the stable point or cycle that the drift carries it to. Any other point stays blank.

    Args:
        ax: Where to draw.
        system: A model of two variables.
        resolution: The number of points along each variable.

    >>> from fusionlib.transitions import load_system
    >>> ax = Figure().subplots()
    >>> shade_basins(ax, load_system("maier_stein"), resolution=10)
    """
    grid = _grid(system, resolution)
    homes = census(system).attractors
    ends = fates(system, grid.reshape(-1, 2))
    numbers = {home: number for number, home in enumerate(dict.fromkeys([*homes, *filter(is_attractor, ends)]))}
    tints = np.ma.masked_invalid([numbers.get(end, np.nan) % len(COLOURS) for end in ends])
    x, y = grid.transpose(2, 0, 1)
    colours = ListedColormap(COLOURS)
    ax.pcolormesh(x, y, tints.reshape(x.shape), cmap=colours, vmin=-0.5, vmax=len(COLOURS) - 0.5, alpha=0.15)


def draw_branches(ax: Axes, scan: Scan, height: str | np.ndarray, *, colour: ColorType = style.BLUE) -> None:
    """A bifurcation diagram. `height` is arithmetic in the model's names, or a value for each row of `scan.points`."""
    scan.plot(ax, height, colour=colour)


def _draw_drift(ax: Axes, survey: Survey) -> None:
    """The drift of a single variable, with its zeros."""
    system = survey.system
    x = np.linspace(system.lower, system.upper, CURVE_POINTS)
    ax.plot(x, system.drift(x), color=style.GREY)
    ax.axhline(0, color="black", lw=0.5)
    zeros = [point.position[0] for point in survey.fixed_points]
    fills = ["black" if point.stable else "white" for point in survey.fixed_points]
    ax.scatter(zeros, np.zeros(len(zeros)), c=fills, ec="black", zorder=5)
    ax.set(xlabel=system.names[0], ylabel="drift", title="Fixed points (filled: stable)")


def _draw_plane(ax: Axes, survey: Survey, shown: np.ndarray) -> None:
    """The ground on which paths are drawn, in the plane of the two variables `shown`."""
    system = survey.system
    if system.dimension == 2:
        phase_portrait(ax, system, legend=False)
    else:
        draw_cycles(ax, system, tuple(shown), survey.cycles)
        draw_fixed_points(ax, system, tuple(shown))
    ax.set_title("Most probable paths")
    draw_legend(ax)


def survey_figure(survey: Survey) -> Figure:
    """A new figure of a survey's most probable paths, beside the action along them.

    Many variables are projected on the two in which the fixed points and cycles spread most.
    """
    system = survey.system
    figure = Figure(figsize=(9.6, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    positions = [system.box.wrapped(place.position) for place in survey.places]
    spreads = np.ptp(np.vstack([outline(place) for place in survey.places]), axis=0) / system.width
    shown = np.sort(np.argsort(-spreads, kind="stable")[:2])

    if system.dimension == 1:
        _draw_drift(left, survey)
    else:
        _draw_plane(left, survey, shown)
    for number, position in enumerate(positions):
        place = position[shown] if system.dimension > 1 else (position[0], 0)
        left.annotate(str(number), place, xytext=(5, 6), textcoords="offset points")

    homes = list(dict.fromkeys(barrier.attractor for barrier in survey.barriers))
    for barrier in survey.barriers:
        colour = COLOURS[homes.index(barrier.attractor) % len(COLOURS)]
        label = f"from {survey.number(barrier.attractor)}"
        for path in barrier.paths:
            if system.dimension > 1:
                left.plot(*_in_plane(system, path.points, shown), color=colour, lw=1.8)
            right.plot(path.points[:, shown[0]], path.running_action, color=colour, label=label)
    right.set(xlabel=system.names[shown[0]], ylabel="quasipotential V", title="The climb to each saddle")
    draw_legend(right)
    return figure
