"""The likelihood of Kennedy and O'Hagan's model. On small tables, GPy takes many times longer over it.

Level t is ρ_t times level t − 1, plus a process with the RBF kernel K_t. So the rows' covariance is Σ_t c_t c_tᵀ ∘ K_t
plus noise, where c_t is ρ_(t+1) ⋯ ρ_s for a row of level s ≥ t, and 0 for a lower one.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from fusionlib.multifidelity.gp.kernels import JITTER, Factor, Kernel, prior


class Parameters(NamedTuple):
    """Those of l levels in d inputs."""

    kernels: np.ndarray  # (l, 1 + d): each one's ln σ², then ln ℓ for each input
    multiples: np.ndarray  # (l − 1,): ρ
    noises: np.ndarray  # (l,): the logarithms of their variances


def _factors(multiples: np.ndarray, first: int) -> np.ndarray:
    """c_first for each level."""
    return np.concatenate([np.zeros(first), [1.0], np.cumprod(multiples[first:])])


class LinearLikelihood:
    """Of the targets `y` (n,) at the points `x` (n, d), whose `levels` (n,) are in order."""

    def __init__(self, x: np.ndarray, levels: np.ndarray, y: np.ndarray) -> None:
        self.x = x
        self.levels = levels
        self.y = y
        self.rows = [slice(int(np.argmax(levels == level)), None) for level in range(levels[-1] + 1)]  # where c_t ≠ 0
        self.kernel = Kernel((Factor("rbf", tuple(range(x.shape[1]))),), ((0,),))

    def __call__(self, parameters: Parameters) -> tuple[float, Parameters]:
        """ln N(y | 0, K) and its gradient; −∞ where K cannot be factorised."""
        kernels, multiples, noises = parameters
        gradient = Parameters(*map(np.zeros_like, parameters))
        covariance = np.diag(np.exp(noises)[self.levels] + JITTER)
        parts = []
        for level, (theta, rows) in enumerate(zip(kernels, self.rows, strict=True)):
            part = prior(self.kernel.layout(np.append(theta, 0)), self.x[rows], self.x[rows]).covariances
            c = _factors(multiples, level)[self.levels[rows]]
            covariance[rows, rows] += c[:, None] * part * c
            parts.append((part, c))
        root, failed = dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return -np.inf, gradient
        alpha = dpotrs(root, self.y, lower=True)[0]
        value = -self.y @ alpha / 2 - np.log(root.diagonal()).sum() - len(alpha) / 2 * np.log(2 * np.pi)

        # d ln N / dK = (ααᵀ − K⁻¹) / 2
        inverse = dpotri(root, lower=True, overwrite_c=True)[0]  # its lower triangle
        sensitivity = (np.outer(alpha, alpha) - inverse - inverse.T) / 2
        sensitivity[np.diag_indices(len(alpha))] += inverse.diagonal() / 2
        gradient.noises[:] = np.exp(noises) * np.bincount(self.levels, sensitivity.diagonal())
        for level, (rows, (part, c)) in enumerate(zip(self.rows, parts, strict=True)):
            weighted = sensitivity[rows, rows] * part
            by_c = 2 * weighted @ c
            cx = c[:, None] * self.x[rows]
            squares = by_c @ (cx * self.x[rows]) - 2 * np.sum(cx * (weighted @ cx), axis=0)  # Σ wᵢⱼ cᵢ cⱼ (xᵢ − xⱼ)²
            gradient.kernels[level] = np.append(by_c @ c / 2, squares * np.exp(-2 * kernels[level, 1:]))
            for above in range(level + 1, len(kernels)):
                slopes = _factors(multiples, level)[above - 1] * _factors(multiples, above)
                gradient.multiples[above - 1] += by_c @ slopes[self.levels[rows]]
        return float(value), gradient
