"""A network's own optimal paths: ẋ = b + a∇V, followed backwards to the attractor, with the action along them.

That action is an upper bound on the true V, and is second order in the network's error. So it can check the network.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.integrate import LSODA

from fusionlib.transitions.dynamics.equilibria import FixedPoint
from fusionlib.transitions.landscapes.pinn.network import Network
from fusionlib.transitions.landscapes.pinn.region import Region
from fusionlib.transitions.landscapes.result import NotConverged
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.wells.whitening import Whitened

ARRIVED = 1e-4  # the share of the top below which V is quadratic, and gives the rest of the action
STALLED = 1e-2  # below this share, the network's error may be as large as V, and hold a path in a false dip
CREEPING = 0.99  # of V a leg before: a path that is still so high is held there
ACCURACY = 1e-5  # relative, of the integration: well below the network's error
STRAY = 0.05  # a path has strayed once its action exceeds V by this share of the top
LEEWAY = 0.5  # or once it is this much further out than any cell
BRAKE_POWER = 16  # strays are halted further out still, so sharply that no other path feels it
HORIZON = 40  # e-foldings of the slowest rate: ample to leave a saddle and to reach the attractor
LEG = 80  # the paths share their steps, so after this many, those that are done are left behind
MAX_LEGS = 25  # bounds the work on a stiff model

APPROACHES = 30  # starts around a saddle, for each variable
HOP_LENGTHS = (0.01, 0.3)  # a short hop costs little, but from a long one a path strays less
HOP_NODES = 16  # of the midpoint rule for a hop's action


class Descents(NamedTuple):
    """Paths backwards from n ends, at m shared `times`."""

    times: Array  # (m,), before the end
    points: Array  # (m, n, d)
    spent: Array  # (m, n): the action between each point and its end
    actions: Array  # (n,): from the attractor, and infinite for a path that strays


class Approaches(NamedTuple):
    """Points (n, d) at which paths can start, and the action (n,) of a straight hop from each to their common goal."""

    starts: Array
    hops: Array


@dataclass(frozen=True, eq=False)
class TrainedWell:
    """A `network` with the `region` that it was trained on, and the lowest `saddle` if there is one."""

    frame: Whitened
    network: Network
    region: Region
    saddle: FixedPoint | None

    @np.errstate(all="ignore")
    def descend(self, ends: Array, *, floor: float = ARRIVED, accuracy: float = ACCURACY) -> Descents:
        """Follow the paths back from `ends` (n, d), until V is a share `floor` of the top."""
        count, d = ends.shape
        top = self.region.top
        radius = self.network.scaling.radius
        farthest = radius(self.region.x).max() + LEEWAY
        horizon = HORIZON / min(point.slowest_rate for point in (self.frame.home, self.saddle) if point)
        allowed = self.network.values(ends) + STRAY * top
        atol = np.append(np.full(d, np.sqrt(top)), top) * accuracy / 10

        def rates(_: float, flat: Array) -> Array:
            x = flat.reshape(-1, d + 1)[:, :d]
            drift = self.frame.drift(x)
            diffusion = self.frame.diffusion(x)
            velocity = drift + np.einsum("nij,nj->ni", diffusion, self.network.gradient(x))
            brake = np.exp(-((radius(x) / (farthest + 1)) ** BRAKE_POWER))
            changes = np.column_stack([-velocity, _cost(drift, diffusion, velocity)])
            return np.nan_to_num(brake[:, None] * changes).ravel()

        state = np.column_stack([ends, np.zeros(count)])  # each path's point, then its action
        times = [0.0]
        states = [state.copy()]
        moving = np.ones(count, bool)
        actions = np.full(count, np.inf)
        values = self.network.values(ends)
        for _ in range(MAX_LEGS):
            options = {"rtol": accuracy, "atol": np.tile(atol, moving.sum()), "lband": d, "uband": d}
            solver = LSODA(rates, times[-1], state[moving].ravel(), horizon, **options)
            for _ in range(LEG):
                if solver.status != "running":
                    break
                solver.step()
                state[moving] = solver.y.reshape(-1, d + 1)
                times.append(solver.t)
                states.append(state.copy())
            before = values
            values = self.network.values(state[:, :d])
            totals = state[:, d] + values
            arrived = moving & (values < floor * top)
            actions[arrived] = totals[arrived]
            moving &= ~arrived & (totals < allowed) & (radius(state[:, :d]) < farthest)
            held = (values < STALLED * top) & (values > CREEPING * before)
            if solver.status != "running" or held[moving].all():
                break
        history = np.array(states)
        descents = Descents(np.array(times), points=history[..., :d], spent=history[..., d], actions=actions)
        stalled = moving & (values < STALLED * top)
        return self._led_home(descents, stalled) if stalled.any() and self.network.weights.any() else descents

    def _led_home(self, descents: Descents, stalled: np.ndarray) -> Descents:
        """The paths, with the `stalled` ones continued by the quadratic V, which is the network without its weights."""
        quadratic = replace(self, network=self.network.with_weights(0 * self.network.weights))
        rest = quadratic.descend(descents.points[-1, stalled])
        points = descents.points[-1:].repeat(len(rest.times), axis=0)
        spent = descents.spent[-1:].repeat(len(rest.times), axis=0)
        points[:, stalled] = rest.points
        spent[:, stalled] += rest.spent
        actions = descents.actions.copy()
        actions[stalled] = descents.spent[-1, stalled] + rest.actions
        return Descents(
            times=np.append(descents.times, descents.times[-1] + rest.times[1:]),
            points=np.concatenate([descents.points, points[1:]]),
            spent=np.concatenate([descents.spent, spent[1:]]),
            actions=actions,
        )

    @np.errstate(all="ignore")
    def approaches(self, saddle: Array) -> Approaches:
        """Starts around a saddle (d,), where ẋ = 0 and so no path can start."""
        steps = np.random.default_rng(0).normal(size=(APPROACHES * len(saddle), len(saddle)))
        steps *= (np.geomspace(*HOP_LENGTHS, len(steps)) / np.linalg.norm(steps, axis=1))[:, None]
        steps = steps @ self.network.scaling.spread
        shares = (np.arange(HOP_NODES) + 0.5) / HOP_NODES
        x = saddle + shares[:, None, None] * steps
        costs = _cost(self.frame.drift(x), self.frame.diffusion(x), np.broadcast_to(-steps, x.shape))
        return Approaches(starts=saddle + steps, hops=np.nan_to_num(costs.mean(axis=0), nan=np.inf))


def _cost(drift: Array, diffusion: Array, velocity: Array) -> Array:
    """The geometric action's integrand |b||ẋ| − b·ẋ, in the metric a⁻¹."""
    pair = np.stack([drift, velocity], axis=-1)
    try:
        gram = pair.swapaxes(-1, -2) @ np.linalg.solve(diffusion, pair)
    except np.linalg.LinAlgError:
        raise NotConverged("the noise is singular on one of the PINN's paths") from None
    return np.sqrt(gram[..., 0, 0] * gram[..., 1, 1]) - gram[..., 0, 1]
