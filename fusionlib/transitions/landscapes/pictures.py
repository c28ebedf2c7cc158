"""The picture of a quasipotential, or of two that are joined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from fusionlib import style
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.legends import draw_legend
from fusionlib.transitions.systems.expressions.tape import Array

if TYPE_CHECKING:
    from fusionlib.transitions.landscapes.result import Quasipotential

RESOLUTION = 200  # points along each axis
PADDING = 0.05  # around the wells, as a share of their extent
CONTOURS = 20
OUTLINED = [withStroke(linewidth=3.2, foreground="black")]  # shows on dark contours and on a white legend
LABEL = "quasipotential $V$"


def draw_wells(ax: Axes | None, height: Callable[[Array], Array], wells: Sequence[Quasipotential]) -> Axes:
    """Draw `height` over the extent of the `wells`, in their first two variables, with their attractors and saddles."""
    ax = style.axes_or_new(ax)
    system = wells[0].system
    homes = np.array([well.attractor.position for well in wells])
    saddles = np.reshape([well.saddle.position for well in wells if well.saddle], (-1, system.dimension))
    extent = np.vstack([homes, saddles, *(well._extent() for well in wells)])
    padding = PADDING * np.ptp(extent, axis=0)
    ticks = np.linspace(extent.min(axis=0) - padding, extent.max(axis=0) + padding, RESOLUTION)

    if system.dimension == 1:
        ax.plot(ticks, height(ticks), color=style.BLUE)
        ax.set(xlabel=system.names[0], ylabel=LABEL)
        homes = np.column_stack([homes, height(homes)])
        saddles = np.column_stack([saddles, height(saddles)])
    else:
        x, y = np.meshgrid(ticks[:, 0], ticks[:, 1])
        plane = np.stack(np.broadcast_arrays(x, y, *homes[0, 2:]), axis=-1)
        shades = ax.contourf(x, y, height(plane), CONTOURS, cmap="YlGnBu_r")
        ax.figure.colorbar(shades, ax=ax, label=LABEL)
        ax.set(xlabel=system.names[0], ylabel=system.names[1])
        if system.dimension == 3:
            ax.set_title(f"Slice at {system.names[2]} = {homes[0, 2]:.4g}, with the marks projected on it")
    for well, home in zip(wells, homes, strict=True):
        if isinstance(well.attractor, Cycle):
            _draw_cycle(ax, well.attractor, ticks, color="white", path_effects=OUTLINED, label="attractor")
        else:
            ax.plot(*home[:2], "o", color="black", mec="white", ms=8, label="attractor")
    for way, saddle in zip([well.saddle for well in wells if well.saddle], saddles, strict=True):
        if isinstance(way, Cycle):
            _draw_cycle(ax, way, ticks, color=style.ORANGE, ls="--", label="unstable cycle")
        else:
            ax.plot(*saddle[:2], "^", color=style.ORANGE, mec="black", ms=8, label="saddle")
    draw_legend(ax)
    return ax


def _draw_cycle(ax: Axes, cycle: Cycle, ticks: Array, **look: Any) -> None:
    """One that goes round with an angle is repeated across the picture."""
    points = np.vstack([cycle.points + turns * cycle.winding for turns in (-1, 0, 1)])
    shown = ((points >= ticks[0]) & (points <= ticks[-1])).all(axis=1, keepdims=True)
    ax.plot(*np.where(shown, points, np.nan).T, lw=1.8, **look)
