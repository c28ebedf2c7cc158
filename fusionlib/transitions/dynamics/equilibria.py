"""Fixed points of the drift, and the linear theory around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fusionlib.results import Result
from fusionlib.transitions.systems.box import Box
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import thin_features
from fusionlib.transitions.systems.newton import SAME_POINT
from fusionlib.transitions.systems.system import System, remembered

MARGINAL = 1e-9  # of the other rates: a smaller one is zero
TURNING = 1e-6  # of an eigenvalue: a smaller imaginary part is the round-off of a double one


@dataclass(frozen=True, eq=False, repr=False)
class FixedPoint(Result):
    """A zero of the drift. `error` is Newton's last step, for each coordinate.

    `kind` is "stable node", "stable focus", "saddle", "unstable node", "unstable focus" or "non-hyperbolic".
    """

    position: Array
    eigenvalues: np.ndarray
    kind: str
    error: Array
    names: tuple[str, ...]

    @property
    def stable(self) -> bool:
        """Whether every eigenvalue has a negative real part."""
        return self.kind.startswith("stable")

    @property
    def index(self) -> int:
        """The number of unstable directions. Escapes pass through points of index 1."""
        return int(np.sum(self.eigenvalues.real > 0))

    @property
    def slowest_rate(self) -> float:
        """The least rate at which orbits approach or leave the point."""
        return float(np.abs(self.eigenvalues.real).min())

    def to_frame(self) -> pd.DataFrame:
        """One row: coordinates, kind and eigenvalues."""
        rates = [f"{z.real:.4g}" + (f" ± {z.imag:.4g}i" if z.imag else "") for z in self.eigenvalues if z.imag >= 0]
        return pd.DataFrame(
            [[*self.position, self.kind, ", ".join(rates)]], columns=[*self.names, "kind", "eigenvalues"]
        )


class FixedPoints(Result, list[FixedPoint]):
    """A list of fixed points that displays as a table."""

    def to_frame(self) -> pd.DataFrame:
        """One row for each point."""
        return pd.concat([point.to_frame() for point in self] or [pd.DataFrame(columns=["kind"])], ignore_index=True)


def scaled_jacobian(system: System, points: Array) -> Array:
    """The Jacobian with each variable in units of its range."""
    return system.zeros.scaled_jacobian(points)


def typical_rate(system: System) -> float:
    """A rate of change that the drift exceeds in most of the range: the yardstick for "slow"."""
    return system.zeros.typical_rate


def newton(system: System, starts: Array) -> Array:
    """The zeros of the drift that Newton's method reaches from `starts` (m, d); NaN where it reaches none."""
    return system.zeros.newton(starts)


def classify(system: System, position: Array) -> FixedPoint:
    """The fixed point at a zero of the drift."""
    jacobian = np.nan_to_num(scaled_jacobian(system, position), posinf=0, neginf=0)
    eigenvalues = np.sort_complex(np.linalg.eigvals(jacobian))
    if np.abs(eigenvalues.real).min() < MARGINAL * max(typical_rate(system), np.abs(eigenvalues).max()):
        kind = "non-hyperbolic"
    elif eigenvalues[0].real < 0 < eigenvalues[-1].real:
        kind = "saddle"
    else:
        turning = (np.abs(eigenvalues.imag) > TURNING * np.abs(eigenvalues)).any()
        kind = ("stable " if eigenvalues[0].real < 0 else "unstable ") + ("focus" if turning else "node")
    error = np.abs(system.zeros.step(position[None])[0]) * system.width
    return FixedPoint(position, eigenvalues, kind, error, system.names)


@remembered
def searched_fixed_points(system: System) -> tuple[FixedPoint, ...]:
    """The fixed points in the range or within one width of it: the range is not a wall, so solvers need these too."""
    across = np.linspace(-3, 3, 25)[:, None]  # widths of a thin feature, which may hold zeros of its own
    hints = [feature.position + across * feature.width * feature.direction for feature in thin_features(system)]
    return tuple(classify(system, zero) for zero in system.zeros.search(hints))


@remembered
def nearby_fixed_points(system: System) -> list[FixedPoint]:
    """All fixed points that are known: those of the search, and any further out that a solver has since come upon."""
    return list(searched_fixed_points(system))


def known_fixed_point(system: System, zero: Array) -> FixedPoint:
    """The fixed point at a zero of the drift. If it is new, every solver knows it from now on."""
    known = nearby_fixed_points(system)
    gaps = system.distance(positions(system, known), zero)
    if gaps.min(initial=np.inf) < SAME_POINT:
        return known[int(gaps.argmin())]
    known.append(classify(system, system.box.wrapped(zero)))
    return known[-1]


@remembered
def search_around(system: System, point: FixedPoint) -> None:
    """Make known the fixed points around one that lies outside the range, as in a chain of wells that goes on."""
    if not system.box.holds(point.position, margin=0):
        for zero in replace(system.zeros, box=system.box.around(point.position)).search():
            known_fixed_point(system, zero)


def positions(system: System, points: Sequence[FixedPoint]) -> Array:
    """The positions (n, d) of any number of fixed points."""
    return np.reshape([point.position for point in points], (-1, system.dimension))


def fixed_points(system: System) -> FixedPoints:
    """The zeros of the drift in the model's range, sorted by position. An angle's are listed for one turn.

    Newton's method starts from ever more points, until a round finds nothing new.

    >>> from fusionlib.transitions import load_system
    >>> [point.kind for point in fixed_points(load_system("maier_stein"))]
    ['stable node', 'saddle', 'stable node']
    """
    declared = Box(system.lower, system.upper, system.box.periodic)
    return FixedPoints(point for point in searched_fixed_points(system) if declared.holds(point.position, SAME_POINT))


@np.errstate(divide="ignore", invalid="ignore")  # at a double eigenvalue w·v is 0, and only v is of use
def unstable_direction(system: System, saddle: FixedPoint) -> tuple[Array, Array]:
    """The right and left eigenvectors (v, w) of the most unstable eigenvalue, with w·v = 1; v is one range long."""
    shifted = scaled_jacobian(system, saddle.position) - saddle.eigenvalues[-1].real * np.eye(system.dimension)
    left, _, right = np.linalg.svd(shifted)
    return right[-1] * system.width, left[:, -1] / (left[:, -1] @ right[-1]) / system.width
