"""The quasipotential of one well, by a chosen method or from a file.

torch takes seconds to import, so the PINN is imported only when it is first trained or loaded.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from fusionlib.checks import positive_number, whole_number
from fusionlib.errors import Refused
from fusionlib.progress import working
from fusionlib.transitions.dynamics.basins import attractor
from fusionlib.transitions.dynamics.cycles import Cycle
from fusionlib.transitions.dynamics.exits import exits
from fusionlib.transitions.dynamics.fates import LimitSet, describe
from fusionlib.transitions.landscapes.admission import admitted_to_pinn
from fusionlib.transitions.landscapes.grid import solve_on_grid
from fusionlib.transitions.landscapes.quadrature import solve_by_quadrature
from fusionlib.transitions.landscapes.result import Quasipotential
from fusionlib.transitions.systems.system import System

if TYPE_CHECKING:
    from fusionlib.transitions.landscapes.pinn.solution import NetworkQuasipotential

MAX_VARIABLES = {"pinn": 3, "grid": 2}
TOLERANCES = {"pinn": 5e-3, "grid": 1e-3}
# The least and the most of each of the PINN's options. Fewer points would put none at the saddle. At the upper limits
# of width and points, the Jacobian takes 1.6 GB.
PINN_LIMITS = {"width": (1, 64), "points": (25, 20_000), "rounds": (1, 100)}


@working("quasipotential")
def quasipotential(
    system: System,
    start: Any,
    method: str | None = None,
    *,
    level: float | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    width: int | None = None,
    points: int | None = None,
    rounds: int | None = None,
) -> Quasipotential:
    """The least action V(x) from an attractor: the solution of b·∇V + ½∇Vᵀa∇V = 0.

    V is solved up to the lowest saddle, wherever the model's range ends.

    Args:
        system: The model.
        start: The attractor, or any point (d,) in its basin.
        method: "pinn", for 1 to 3 variables, or "grid", for 1 or 2. Only the grid takes cycles, singular noise and
            thin features. By default the PINN and, if that is refused, the grid; the result's `method` says which.
        level: The V to solve up to; the grid also takes one above the barrier. A basin with no way out needs it,
            except that a cycle is by default solved until the region inside it is filled.
        tolerance: The greatest relative error, by the solver's own estimate: 5e-3 for the PINN, 1e-3 for the grid.
        seed: Of the PINN's first weights and its points.
        width: Of the PINN's three hidden layers. By default 14, and 20 if that narrowly fails.
        points: About how many the PINN trains on at once. By default 200, 1,500 or 3,000, for 1, 2 or 3 variables.
        rounds: Of the PINN's fine training, at 30 steps each. By default it stops at a tenth of the tolerance.

    Returns:
        A function from points (..., d) to V (...,), with its `barrier`, `error` and `field_error`.

    Raises:
        Refused: If the method does not apply, or does not reach the tolerance.

    >>> from fusionlib.transitions import load_system
    >>> v = quasipotential(load_system("maier_stein", beta=1), [-1, 0], "grid")
    >>> round(v.barrier, 5), v([[-1, 0.5], [1, 0]]).round(3)
    (0.5, array([0.5, nan]))
    """
    if method is not None and method not in MAX_VARIABLES:
        raise ValueError(f"method must be 'pinn' or 'grid', not {method!r}")
    first = method or "pinn"
    level = 0.0 if level is None else positive_number(level, "level")
    tolerance = None if tolerance is None else positive_number(tolerance, "tolerance")
    options = _pinn_options(first, width=width, points=points, rounds=rounds)
    if system.dimension > MAX_VARIABLES[first]:
        raise Refused(
            f"method {first!r} takes at most {MAX_VARIABLES[first]} variables, not {system.dimension}; "
            "most_probable_path gives the barrier in more"
        )

    home = attractor(system, start)
    if not level and not (isinstance(home, Cycle) and not home.winding.any()):
        try:
            exits(system, home)
        except Refused as refusal:
            raise Refused(f"{refusal}. To solve for V all the same, say how far with level=") from None
    if first == "pinn":
        try:
            return _by_pinn(system, home, level, tolerance or TOLERANCES["pinn"], seed, options)
        except Refused:
            if method or options or system.dimension > MAX_VARIABLES["grid"]:
                raise
    return _by_grid(system, home, level, tolerance or TOLERANCES["grid"])


def _by_pinn(
    system: System, home: LimitSet, level: float, tolerance: float, seed: int, options: dict[str, int]
) -> Quasipotential:
    seed = whole_number(seed, "seed", least=0)
    point = admitted_to_pinn(system, home, level)
    from fusionlib.transitions.landscapes.pinn.training import solve_pinn

    v = solve_pinn(system, point, level, tolerance, seed, **options)
    if v.saddle:
        system.precision(v.saddle.position)
    return v


def _by_grid(system: System, home: LimitSet, level: float, tolerance: float) -> Quasipotential:
    if system.dimension == 2:
        return solve_on_grid(system, home, level, tolerance)
    if isinstance(home, Cycle):
        raise Refused(f"{describe(system, home)} fills the circle, so V is 0 everywhere")
    system.precision(home.position)
    v = solve_by_quadrature(system, home, level, tolerance)
    if v.saddle:
        system.precision(v.saddle.position)
    return v


def _pinn_options(method: str, **options: int | None) -> dict[str, int]:
    """Those that were given, checked."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        least, most = PINN_LIMITS[name]
        if method != "pinn":
            raise ValueError(f"{name} is an option of method='pinn' alone")
        if whole_number(value, name, least) > most:
            raise ValueError(f"{name} must be at most {most:,}, not {value:,}")
    return {name: int(value) for name, value in given.items()}


def load_quasipotential(path: str | os.PathLike[str]) -> NetworkQuasipotential:
    """A PINN that its `save` wrote. The file holds numbers and the model's expressions, and cannot run code.

    Args:
        path: The JSON file.

    Returns:
        The quasipotential, with the values, barrier and errors that it had.

    >>> from tempfile import TemporaryDirectory
    >>> from fusionlib.transitions import load_system
    >>> with TemporaryDirectory() as folder:
    ...     quasipotential(load_system("double_well"), [-1]).save(f"{folder}/well.json")
    ...     round(load_quasipotential(f"{folder}/well.json").barrier, 3)
    0.5
    """
    from fusionlib.transitions.landscapes.pinn.solution import NetworkQuasipotential
    from fusionlib.transitions.landscapes.pinn.storage import read_well

    well, numbers = read_well(path)
    return NetworkQuasipotential.of(well, **numbers)
