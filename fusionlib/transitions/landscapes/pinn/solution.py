"""The quasipotential as a trained network: its values, its paths and its file."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.landscapes.pinn.checks import LEAST_ERROR, solved
from fusionlib.transitions.landscapes.pinn.descent import ARRIVED, Approaches, TrainedWell
from fusionlib.transitions.landscapes.pinn.network import Network, single_threaded
from fusionlib.transitions.landscapes.pinn.storage import write_well
from fusionlib.transitions.landscapes.result import NotConverged, Quasipotential, saddles_of
from fusionlib.transitions.paths.path import Path
from fusionlib.transitions.systems.expressions.tape import Array

ON_SADDLE = 1e-3  # in ranges: a path's end this near a saddle is reached by a hop
HUGE = 1e100  # coordinates are clipped here, so that their squares stay finite


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkQuasipotential(Quasipotential):
    """V as a trained network.

    `barrier` is the action along its own path to the saddle, which is second order in the network's error. The errors
    compare V with the action along its paths to the saddle and to random points.
    """

    method = "pinn"
    _well: TrainedWell

    @staticmethod
    def of(well: TrainedWell, **numbers: float) -> NetworkQuasipotential:
        """The result for a trained well, given its level, its errors and any saddle's height."""
        frame = well.frame
        return NetworkQuasipotential(
            system=frame.system, attractor=frame.home, saddle=well.saddle, _well=well, **numbers
        )

    @property
    def network(self) -> Network:
        """A copy of the `torch.nn.Module`. It maps a tensor of doubles (n, d), from `whitened`, to V (n,)."""
        return self._well.network.with_weights(self._well.network.weights)

    def whitened(self, points: Array) -> Array:
        """Points (..., d) in the network's coordinates, in which V ≈ ½|x|² near the attractor."""
        return self._well.frame.from_physical(np.asarray(points, dtype=float))

    @single_threaded()
    @np.errstate(all="ignore")
    def _jets(self, points: Array) -> tuple[Array, Array]:
        x = np.nan_to_num(self.whitened(points)).clip(-HUGE, HUGE)
        values, slopes = self._well.network.jets(x)
        return np.where(solved(self._well, x, values, self.level), values, np.nan), slopes @ self._well.frame.whiten

    def _extent(self) -> Array:
        return self._well.frame.to_physical(self._well.region.x)

    @single_threaded()
    def path(self, end: Any = None) -> Path:
        """The most probable path from the attractor, by running ẋ = b + a∇V backwards from its end.

        Args:
            end: A point where V is solved. By default, the saddle.

        Returns:
            A `Path`, whose `action` is an upper bound on V at the end. Its `error` is the gap between that action and
            the network's V, or the field's error if that is greater.

        >>> from fusionlib.transitions import load_system, quasipotential
        >>> round(quasipotential(load_system("double_well"), [-1]).path([-0.5]).action, 3)
        0.281
        """
        if end is None and self.saddle is None:
            raise ValueError("this basin has no saddle, so the path needs an end")
        system = self.system
        well = self._well
        goal = system.point(self.saddle if end is None else end, "the end")
        value = float(self(goal))
        if np.isnan(value):
            raise Refused(f"V is not solved at {system.describe(goal)}, so no path leads there")
        saddles = saddles_of(system, well.frame.home)
        by_hop = any(system.distance(goal, saddle.position) < ON_SADDLE for saddle in saddles)
        place = self.whitened(goal)
        starts, hops = well.approaches(place) if by_hop else Approaches(place[None], hops=np.zeros(1))

        descents = well.descend(starts)
        best = int(np.argmin(descents.actions + hops))
        if not np.isfinite(descents.actions[best]):
            raise NotConverged(f"the path back from {system.describe(goal)} does not reach the attractor")
        action = float(descents.actions[best] + hops[best])
        heights = well.network.values(descents.points[:, best])
        arrival = np.argmax(heights <= max(ARRIVED * well.region.top, heights[-1]))
        times = descents.times[arrival] - descents.times[arrival::-1]
        points = well.frame.to_physical(descents.points[arrival::-1, best])
        running_action = descents.actions[best] - descents.spent[arrival::-1, best]
        if by_hop:
            duration = system.distance(goal, points[-1]) / system.box.length(system.drift(points[-1]))
            times = np.append(times, times[-1] + duration)
            points = np.vstack([points, goal])
            running_action = np.append(running_action, action)
        return Path(
            action=action,
            error=max(abs(action - value), max(self.field_error, LEAST_ERROR) * well.region.top),
            times=times,
            points=points,
            momenta=well.network.gradient(self.whitened(points)) @ well.frame.whiten,
            running_action=running_action,
            names=system.names,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network with its model to `path` as JSON, for `load_quasipotential`."""
        write_well(path, self._well, {key: getattr(self, key) for key in ("level", "height", "error", "field_error")})
