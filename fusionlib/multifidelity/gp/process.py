"""One Gaussian process with fixed hyperparameters, conditioned on data."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fusionlib.errors import Refused
from fusionlib.multifidelity.data.scaling import Scaling
from fusionlib.multifidelity.gp.kernels import JITTER, Kernel, Layout, Prior, prior
from fusionlib.results import Frozen, frozen

DECIMALS = 6  # of standardised numbers that a search sees
_VARIANCE_DECIMALS = 10  # finer than the jitter
_RIDGES = (0, 1e-14, 1e-12, 1e-10, 1e-8)  # shares of the diagonal, tried in turn


class Sample(NamedTuple):
    """Training data: features `z` (n, d), targets `y` (n,) and their known variances (n,)."""

    z: np.ndarray
    y: np.ndarray
    known: np.ndarray

    def rounded(self) -> Sample:
        """The data without the last digits, which a change of units disturbs and a search would magnify."""
        z = self.z.round(DECIMALS) + 0.0  # adding zero turns −0 into 0
        y = self.y.round(DECIMALS) + 0.0
        return Sample(z, y, self.known.round(_VARIANCE_DECIMALS))

    def take(self, rows: np.ndarray | slice) -> Sample:
        """The sample with only these rows."""
        return Sample(self.z[rows], self.y[rows], self.known[rows])

    def read_only(self) -> Sample:
        """A copy that a fitted process can keep."""
        return Sample(frozen(self.z), frozen(self.y), frozen(self.known))


@dataclass(frozen=True, eq=False)
class Space:
    """How a process's features and target are scaled. With `adds`, the target is the excess over that feature."""

    features: Scaling
    target: Scaling
    adds: int | None = None

    def standardise(self, data: Sample) -> Sample:
        """Data in their own units, as a process sees them."""
        z = self.features(data.z)
        y = data.y if self.adds is None else data.y - data.z[:, self.adds]
        known = data.known / self.target.stretch(y) ** 2
        return Sample(z, self.target(y[:, None])[:, 0], known).read_only()

    def undo(self, scaled: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scaled targets (m,) in their own units, given the `features` (m, c) in theirs; and the stretch there."""
        y, stretch = self.target.undo(scaled)
        return (y if self.adds is None else y + features[:, self.adds]), stretch


@dataclass(frozen=True)
class Member(Frozen):
    """A kernel with its parameters, and its weight in a mixture."""

    name: str
    weight: float
    space: Space
    kernel: Kernel
    theta: np.ndarray

    @property
    def noise(self) -> float:
        """The fitted noise variance."""
        return float(np.exp(self.theta[-1])) + JITTER

    @cached_property
    def layout(self) -> Layout:
        """The kernel as compiled code takes it."""
        return self.kernel.layout(self.theta)

    def prior(self, z: np.ndarray, rows: np.ndarray) -> Prior:
        """The kernel at the scaled points `z` (m, c) and `rows` (n, c)."""
        return prior(self.layout, z, rows)


class Carried(NamedTuple):
    """How the errors of the k outputs below enter n scaled targets; see `carrying`."""

    loadings: np.ndarray  # (k, n): the change in a target for an error of one std
    correlations: np.ndarray  # (k, n, n): of the errors

    @property
    def covariance(self) -> np.ndarray:
        """What they add to the targets' covariance, (n, n)."""
        return np.einsum("ki,kij,kj->ij", self.loadings, self.correlations, self.loadings)


def inverse_cholesky(covariance: np.ndarray) -> np.ndarray:
    """L⁻¹, where L Lᵀ = `covariance`."""
    # Rounding can cost a nearly singular matrix its definiteness, so add the least ridge that restores it.
    for ridge in _RIDGES:
        lower, failed = lapack.dpotrf(covariance + np.diag(ridge * covariance.diagonal()), lower=True)
        if not failed:
            inverse, _ = lapack.dtrtri(lower, lower=True, overwrite_c=True)
            return inverse
    raise Refused(f"the covariance matrix of {len(covariance)} rows is not positive definite")


@dataclass(frozen=True)
class Process:
    """A member's posterior. Each row of `sample` may stand for `multiplicity` rows of a larger table."""

    member: Member
    sample: Sample
    multiplicity: np.ndarray | float = 1.0
    carried: Carried | None = None

    @cached_property
    def solved(self) -> np.ndarray:
        """L⁻ᵀ with the weights K⁻¹y as one more column, so that one product gives both variance and mean."""
        z, y, known = self.sample
        covariance = self.member.prior(z, z).covariances + np.diag((self.member.noise + known) / self.multiplicity)
        whitener = inverse_cholesky(covariance + self.carried.covariance if self.carried else covariance)
        return np.column_stack([whitener.T, whitener @ y @ whitener])

    def at(self, z: np.ndarray) -> Posterior:
        """The posterior at the scaled points `z` (m, c).

        With k the covariances between the sample and a point, mean = kᵀK⁻¹y and variance = k(z, z) − |L⁻¹k|².
        """
        covariances, variances = self.member.prior(z, self.sample.z)
        projected = covariances @ self.solved
        whitened = projected[:, :-1]
        variance = np.maximum(variances - np.einsum("mn,mn->m", whitened, whitened), 0)
        return Posterior(self, z, projected[:, -1], variance, whitened)


class Posterior(NamedTuple):
    """A process at the points `z` (m, c): its latent `mean` and `variance`, each (m,), all scaled."""

    process: Process
    z: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    whitened: np.ndarray  # (m, n): L⁻¹k

    def covariance(self, other: Posterior) -> np.ndarray:
        """With the same process at other points, (m, m′): k(z, z′) − (L⁻¹k)ᵀ(L⁻¹k′)."""
        return self.process.member.prior(self.z, other.z).covariances - self.whitened @ other.whitened.T
