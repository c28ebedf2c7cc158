"""The time step at each point: short where the model is fast, and near its thin features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.dynamics.equilibria import scaled_jacobian, typical_rate
from fusionlib.transitions.systems.expressions.fields import Field, dot, maximum, minimum, parts
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.features import Feature, coefficients, gauge, thin_features
from fusionlib.transitions.systems.system import System

STEP = 0.1  # in units of the fastest time scale; Heun's method then errs by about STEP²/4
RESOLVED = 0.9  # share of the points whose rates the longest step must resolve; at the rest it shortens itself
SLOWEST = 100  # times below the model's typical rate; a Jacobian that vanishes must not give an endless step
SHORTEST = 1e-14  # of the longest step: a run that needs less is blowing up
NOISE_SHORTEST = 0.01  # the same, for noise that changes fast, as √x does near 0, where there is no end to it
NOISE_SHARE = 0.12  # of the usual share, for the time scale of such noise, in which steps err at first order
CAUTION = 0.09  # a step's variance over the squared distance to what it must not jump: that is 3.3 deviations off
JUMP = 1e-6  # of the range: a thinner feature is a jump, unless it is tall enough to be a wall
JUMP_WIDTH = 1e-4  # of the range, to which a jump is resolved; an orbit may slide along it for ever
NOISE_JUMP = 0.01  # relative change of the variance
LAYER = 0.5  # of its width, to which a feature of the noise is resolved, since steps err there at first order
TINY = 1e-300  # keeps 0/0 away


class Pace(NamedTuple):
    """No step is longer than `longest`, nor than the `share` of the time scale at its own start."""

    longest: float
    share: float

    def scaled(self, factor: float) -> Pace:
        """The pace with steps that are `factor` times as long."""
        return Pace(factor * self.longest, factor * self.share)


def fastest_rate(system: System, points: Array, resolved: float = RESOLVED) -> float:
    """The largest eigenvalue of the Jacobian, in size, at the share `resolved` of these points (m, d)."""
    jacobians = scaled_jacobian(system, points)
    rates = np.abs(np.linalg.eigvals(jacobians[np.isfinite(jacobians).all(axis=(1, 2))])).max(axis=1)
    return float(
        max(np.quantile(rates, resolved), typical_rate(system) / SLOWEST) if len(rates) else typical_rate(system)
    )


def variance_of(system: System, field: Field) -> Field:
    """The variance that noise adds to a field in a unit of time, over ε."""
    kicks = [field.along(column) for column in system.noise_columns]
    return dot(kicks, kicks)


def _local_rate(system: System, eps: float, watched: Sequence[Field]) -> Field:
    """About the Jacobian's largest eigenvalue, from two traces, or the rate at which any sine or cosine turns."""
    jacobian = [drift.partials() for drift in system.drift_fields]
    trace = dot([1.0] * system.dimension, (row[k] for k, row in enumerate(jacobian)))
    products = [dot(row, column) for row, column in zip(jacobian, zip(*jacobian, strict=True), strict=True)]
    square = dot([1.0] * system.dimension, products)
    # The eigenvalues −1 ± i cancel in the trace of the square, but not in the trace.
    rates = [maximum([abs(square), trace * trace * (1 / system.dimension)]).sqrt()]
    for part in parts([*coefficients(system), *watched]):
        for phase in (*part.operands("sin"), *part.operands("cos")):
            rates += [abs(phase.along(system.drift_fields)), eps * variance_of(system, phase)]
    return maximum(dict.fromkeys(rates))


def _noise_rate(system: System, eps: float) -> Field:
    """The rate at which noise changes its own strength."""
    slopes = [entry.partials()[axis] for axis, row in enumerate(system.noise_fields) for entry in row]
    return eps * dot(slopes, slopes)


def _across(feature: Feature) -> Array:
    """Five points (5, d) from one side of a feature to the other."""
    return feature.position + np.outer([-2, -1, 0, 1, 2], feature.width * feature.direction)


@np.errstate(all="ignore")
def _widths(system: System, eps: float, part: Field, width: float, feature: Feature) -> tuple[float, float]:
    """How finely a feature must be resolved against the noise, and against the drift, in the units of its gauge."""
    across = _across(feature)
    variances = variance_of(system, part).with_floored_roots()(across)
    if feature.width < JUMP and eps > 0 and np.ptp(variances) > NOISE_JUMP * variances.max():
        raise Refused(
            f"the noise changes within {JUMP:g} of the range at {system.describe(feature.position)}, "
            "which is too abrupt for a time step to resolve; smooth it"
        )
    drifts = system.drift(across)
    jump = feature.width < JUMP and system.box.length(drifts).max() < 2 * system.box.length(drifts[::4]).max() + TINY
    whole_range = float(abs(part.gradient(feature.position) @ feature.direction))
    if jump:
        width = JUMP_WIDTH * whole_range
    noises = system.noise(across)
    if not jump and np.ptp(noises, axis=0).max() > NOISE_JUMP * np.abs(noises).max():
        return LAYER * width, width
    # A step whose noise outweighs all that the feature can add to it feels the feature rightly, on average.
    felt = np.ptp(drifts, axis=0) / np.diagonal(system.diffusion(feature.position)) / eps
    length = 1 / np.nan_to_num(felt * system.width, nan=0).max()
    return max(width, min(float(length), 1) * whole_range), width


def _feature_steps(system: System, eps: float, pace: Pace) -> list[Field]:
    """For each thin feature of the model, a step that cannot jump over it."""
    widths: dict[Field, Array] = {}
    variances: dict[
        Field, float
    ] = {}  # the least that is reckoned with: a run in a quiet layer must not leap out of it
    for feature in thin_features(system):
        if found := gauge(coefficients(system), feature):
            part, width = found
            widths[part] = np.minimum(_widths(system, eps, part, width, feature), widths.get(part, math.inf))
            across = variance_of(system, part).with_floored_roots()(_across(feature))
            variances[part] = min(math.sqrt(across.min() * across.max()), variances.get(part, math.inf))
    steps = []
    for part, (for_noise, for_drift) in widths.items():
        clearance = (abs(part) - for_drift).apply("max", 0)
        room = (min(CAUTION, pace.share / 2) * clearance * clearance).apply("max", pace.share / 2 * for_noise**2)
        steps.append(room / (eps * variance_of(system, part).apply("max", variances[part]) + TINY))
        steps.append(min(pace.share, 0.5) * (abs(part) + for_drift) / (abs(part.along(system.drift_fields)) + TINY))
    return steps


def time_step(system: System, eps: float, pace: Pace, watched: Sequence[Field] = ()) -> Field:
    """The step to take from each point. It also follows any oscillation of the `watched` fields."""
    steps = [
        (pace.share / _local_rate(system, eps, watched)).apply("max", SHORTEST * pace.longest),
        (NOISE_SHARE * pace.share / _noise_rate(system, eps)).apply("max", NOISE_SHORTEST * pace.longest),
        *_feature_steps(system, eps, pace),
    ]
    return minimum([system.constant(pace.longest), *(step for step in steps if step.constant != math.inf)])
