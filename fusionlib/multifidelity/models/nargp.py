"""The paper's recipe."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusionlib.errors import Refused
from fusionlib.multifidelity.data.levels import Level
from fusionlib.multifidelity.data.scaling import Scaling
from fusionlib.multifidelity.gp.kernels import Factor, Kernel
from fusionlib.multifidelity.gp.likelihood import log_likelihood, pack
from fusionlib.multifidelity.gp.process import Member, Sample, Space
from fusionlib.multifidelity.models.chain import Chain
from fusionlib.multifidelity.models.stages import Stage, condition
from fusionlib.progress import progress

if TYPE_CHECKING:
    from fusionlib.multifidelity.emukit_model import EmukitNARGP
    from fusionlib.multifidelity.gp.search import Optimum

_KERNELS = {"rbf": ("rbf",), "rbf+exponential": ("rbf", "exponential")}
_PARTS = ("k_ρ", "k_f", "k_w")  # the paper's names, in the order of the kernel's factors

# The search, in standardised units. Its bounds only keep the arithmetic finite.
_LEAST_VARIANCE = 1e-14
_MAX_VARIANCE = 1e8
_LEAST_LENGTH = 1e-3
_MAX_LENGTH = 1e6
_FIRST_NOISE = 0.01  # of the target's variance: the first start holds the noise there
_LEAST_FIRST_NOISE = 1e-6  # for a constant target
_START_SD = 1.2  # of the other starts' logarithms
_ROUND_OFF = 1e-15  # of a level: a smaller difference from the one below is none
_HOPPING_ROWS = 200  # up to here the search is thorough: few rows make many peaks, and cheap searches


class NARGP(Chain):
    """Nonlinear autoregressive GP regression as Maeyama et al. (2024) use it.

    Each level is a zero-mean GP with kernel k_ρ(x, x′) k_f(f, f′) + k_w(x, x′), where f is the level below, and
    fitted noise.

    `to_emukit()` gives it as emukit's `NonLinearMultiFidelityModel`, with GPy models as its levels.

    Args:
        kernel: Each k is an RBF or, with "rbf+exponential", its sum with an exponential kernel.
        restarts: The number of starts from which the likelihood is maximised.
        difference: A level learns its excess over the one below, and so falls back to it far from the data.
        log_target: Model the logarithm of a positive target.
        seed: The same seed gives the same fit.

    >>> import numpy as np
    >>> from fusionlib.multifidelity import NARGP
    >>> x = np.linspace(0, 1, 40)
    >>> model = NARGP(restarts=5).fit([(x, np.sin(9 * x)), (x[::3], np.sin(9 * x[::3]) ** 2)])
    >>> model.predict([np.pi / 18]).mean.round(1)
    array([1.])
    """

    max_rows = 2000
    saved_as = "NARGP"

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        restarts: int = 30,
        difference: bool = False,
        log_target: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(restarts=restarts, log_target=log_target, seed=seed)
        if kernel not in _KERNELS:
            raise ValueError(f"kernel must be one of {list(_KERNELS)}, got {kernel!r}")
        self.kernel = kernel
        self.difference = bool(difference)

    @property
    def options(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "difference": self.difference, **super().options}

    def to_emukit(self, *, fidelity_column: bool = False) -> EmukitNARGP:
        from fusionlib.multifidelity.emukit_model import EmukitNARGP  # slow to import

        return EmukitNARGP(self, fidelity_column)

    def _subtracts(self, number: int) -> bool:
        return self.difference and (number > 0 or self.tables.function is not None)

    def _targets(self, number: int, level: Level) -> np.ndarray:
        if not self._subtracts(number):
            return level.y
        # The paper subtracts the lower level as tabulated, and a process subtracts it as smoothed.
        below = self.tabulated_below(level.x, number)
        if below.shape != level.y.shape:
            raise Refused("difference=True needs the same number of outputs at every level")
        if self.log_target and not self._logged_below(number).all():
            raise Refused("difference=True with a log target needs positive outputs at every level")
        return level.y - below + self.features(level.x, number)[:, level.x.shape[1] :]

    def _moments(
        self, x: np.ndarray, level: int, *, plug_in: bool = False, together: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = super()._moments(x, level, plug_in=plug_in, together=together)
        # A difference of tabulated values leaves the lower levels' scatter in the higher.
        return mean, variance + sum(stage.noise for stage in self.stages[:level] if self.difference)

    def _fit_stage(self, number: int, level: Level) -> Stage:
        features = self.features(level.x, number)
        inputs = level.x.shape[1]
        kernel = _kernel(_KERNELS[self.kernel], inputs, below=features.shape[1] - inputs)
        outputs = []
        for k, (y, errors) in enumerate(zip(self._targets(number, level).T, level.errors.T, strict=True)):
            adds = inputs + k if self._subtracts(number) else None
            learnt = y if adds is None else y - features[:, adds]
            # The prior mean is zero, so the target is scaled but not centred. A difference may be zero throughout.
            size = np.abs(y).max() or 1.0
            scale = np.sqrt(np.mean(learnt**2))
            scale = float(scale if scale > _ROUND_OFF * size else size)
            space = Space(Scaling.of(features), Scaling.dividing(scale), adds)
            data = Sample(features, y, errors**2)
            rng = np.random.default_rng([self.seed, number, k])
            best = _search(kernel, space.standardise(data).rounded(), self.restarts, rng)
            output = condition([Member(self.kernel, 1.0, space, kernel, best.point)], data)
            score = best.value - len(y) * np.log(scale)  # in the data's own units
            outputs.append(replace(output, score=score, failed=best.failed))
        return Stage(level, tuple(outputs))

    def length_scales(self) -> pd.DataFrame:
        """Each fitted length scale ℓ in its column's own units; the paper's weights are w = 1/ℓ².

        Returns:
            A line for each, with its `level`, `output`, `factor` (k_ρ, k_f or k_w), `kind`, `column` and `length`.
        """
        lines = []
        for number, stage in enumerate(self.stages):
            for name, output in zip(stage.level.names, stage.outputs, strict=True):
                (member,) = output.members
                lines += [{"level": number, "output": name} | line for line in self._lengths(member)]
        return pd.DataFrame(lines, columns=["level", "output", "factor", "kind", "column", "length"])

    def _lengths(self, member: Member) -> Iterator[dict[str, Any]]:
        units = member.space.features.scale
        below = len(units) - len(self.tables.inputs)
        names = [*self.tables.inputs, *(f"f{k}" for k in range(below))]
        for number, (factor, theta) in enumerate(member.kernel.split(member.theta)):
            part = _PARTS[number // len(_KERNELS[self.kernel])] if below else "k"
            for column, length in zip(factor.columns, np.exp(theta[1:]), strict=True):
                yield {"factor": part, "kind": factor.kind, "column": names[column], "length": length * units[column]}


def _search(kernel: Kernel, sample: Sample, restarts: int, rng: np.random.Generator) -> Optimum:
    """The hyperparameters of greatest likelihood."""
    from fusionlib.multifidelity.gp.search import maximise  # SciPy's optimisers are slow to import

    problem = pack(kernel, sample)
    lower = np.log(np.where(kernel.is_length, _LEAST_LENGTH, _LEAST_VARIANCE))
    upper = np.log(np.where(kernel.is_length, _MAX_LENGTH, _MAX_VARIANCE))
    upper[-1] = np.inf  # with every side bounded, L-BFGS-B's first step is the whole gradient, however long
    first_noise = np.log(max(_FIRST_NOISE * sample.y.var(), _LEAST_FIRST_NOISE))
    typical = np.where(kernel.is_length, 0.5 * np.log(sample.z.shape[1]), 0.0)  # ℓ = √columns, and σ² = 1
    typical[-1] = first_noise

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        return log_likelihood(theta, problem)

    def starts() -> Iterator[np.ndarray]:
        held_lower = np.append(lower[:-1], first_noise)
        held_upper = np.append(np.full(kernel.size - 1, np.inf), first_noise)
        yield maximise(objective, [typical], held_lower, held_upper).point
        for _ in range(restarts - 1):
            yield typical + _START_SD * rng.normal(size=kernel.size)

    hops = rng if len(sample.y) <= _HOPPING_ROWS else None
    return maximise(objective, progress(starts(), "fitting", restarts), lower, upper, hops=hops)


def _kernel(kinds: tuple[str, ...], inputs: int, below: int) -> Kernel:
    """k_ρ(x) k_f(f) + k_w(x), where each k is a sum over `kinds`; or k(x) alone, with no level below."""
    x = tuple(range(inputs))
    f = tuple(range(inputs, inputs + below))
    count = len(kinds)
    if not below:
        return Kernel(tuple(Factor(kind, x) for kind in kinds), terms=tuple((i,) for i in range(count)))
    factors = tuple(Factor(kind, columns) for columns in (x, f, x) for kind in kinds)
    products = [(i, count + j) for i in range(count) for j in range(count)]
    additions = [(2 * count + i,) for i in range(count)]
    return Kernel(factors, terms=(*products, *additions))
