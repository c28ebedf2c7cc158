"""The linear baseline: emukit's model, on standardised data and with a seeded, bounded search."""

from __future__ import annotations

from dataclasses import asdict
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fusionlib.errors import Refused
from fusionlib.multifidelity.data.scaling import Scaling
from fusionlib.multifidelity.gp.kernels import JITTER
from fusionlib.multifidelity.gp.linear import LinearLikelihood, Parameters
from fusionlib.multifidelity.gp.process import Sample
from fusionlib.multifidelity.joint.expansions import LinearFields
from fusionlib.multifidelity.joint.fields import LinearField
from fusionlib.multifidelity.models.base import Model
from fusionlib.multifidelity.models.records import expect, restored_scaling
from fusionlib.progress import progress

if TYPE_CHECKING:  # SciPy's optimisers are slow to import
    from fusionlib.multifidelity.gp.search import Optimum

# The search, in standardised units. Its bounds keep GPy's matrices fit to factorise.
_FIRST_NOISE = 1e-3
_LEAST_LOG_LENGTH = -5.0
_LEAST_LOG_VARIANCE = -18.0
_UPPER_BOUND = 10.0  # of every logarithm, and of the multiples
_BLOCK = 2000  # queries at a time, which bounds GPy's memory
_PAIRED_BLOCK = 200  # fewer where GPy gives a whole matrix, of which only the diagonal is wanted


class AR1(Model):
    """Kennedy and O'Hagan's (2000) model, as emukit has it: each level is a multiple of the one below plus a GP.

    All levels are fitted together, with RBF kernels, by maximum likelihood from `restarts` starts. Every level needs
    the same number of outputs, each fitted apart. It takes neither error bars nor a function as a level.

    Args:
        restarts: The number of starts.
        log_target: Model the logarithm of a positive target.
        seed: The same seed gives the same fit.

    >>> import numpy as np
    >>> from fusionlib.multifidelity import AR1
    >>> x = np.linspace(0, 1, 21)
    >>> model = AR1(restarts=1).fit([(x, np.sin(9 * x)), (x[::4], 2 * np.sin(9 * x[::4]) + 1)])
    >>> model.predict([np.pi / 18]).mean.round(1)
    array([3.])
    """

    max_rows = 1000
    saved_as = "AR1"
    _input_scaling: Scaling

    def __init__(self, *, restarts: int = 5, log_target: bool = False, seed: int = 0) -> None:
        super().__init__(restarts=restarts, log_target=log_target, seed=seed)
        self.gpy_models: list[Any] = []  # emukit's GPyLinearMultiFidelityModel for each output
        self._optima: list[Optimum] = []  # for each output; a point holds GPy's parameters
        self._output_scalings: list[Scaling] = []  # for each level

    def _train(self, keep: int, optimise: bool) -> None:
        levels = [self.modelled(number) for number in range(len(self.tables.levels))]
        if self.tables.function or any(level.errors.any() for level in levels):
            raise Refused("AR1 takes neither a function as a level nor error bars; MultiFidelityGP takes both")
        if len({len(level.names) for level in levels}) > 1:
            raise Refused("AR1 needs the same number of outputs at every level; MultiFidelityGP does not")
        if optimise:
            self._input_scaling = Scaling.of(np.vstack([level.x for level in levels]))
            self._output_scalings = [Scaling.of(level.y) for level in levels]
        z = np.vstack([self._at_level(level.x, number) for number, level in enumerate(levels)])
        y = np.vstack([scaling(level.y) for scaling, level in zip(self._output_scalings, levels, strict=True)])
        samples = [Sample(z, column, np.zeros(len(z))) for column in y.T]
        if optimise:
            self._optima = [self._search(sample.rounded()) for sample in samples]
        self.gpy_models = [_emukit_model(sample) for sample in samples]
        for model, optimum in zip(self.gpy_models, self._optima, strict=True):
            model[:] = optimum.point.reshape(model.size)

    def _search(self, sample: Sample) -> Optimum:
        """GPy's parameters of greatest likelihood. The search is over the logarithms of those that are positive."""
        from fusionlib.multifidelity.gp.search import maximise

        names = _emukit_model(sample).parameter_names_flat()
        is_multiple = np.array([".scale" in name for name in names], bool)  # these alone may be negative
        is_noise = np.array(["noise" in name for name in names], bool)
        is_length = np.array(["lengthscale" in name for name in names], bool)
        in_kernels = ~(is_multiple | is_noise)
        levels = is_noise.sum()
        likelihood = LinearLikelihood(sample.z[:, : is_length.sum() // levels], sample.z[:, -1].astype(int), sample.y)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            kernels = point[in_kernels].reshape(levels, -1)
            value, slopes = likelihood(Parameters(kernels, point[is_multiple], point[is_noise]))
            gradient = np.empty_like(point)
            gradient[in_kernels] = slopes.kernels.ravel()
            gradient[is_multiple] = slopes.multiples
            gradient[is_noise] = slopes.noises
            return value, gradient

        typical = np.where(is_noise, np.log(_FIRST_NOISE), 0.0)
        typical[is_multiple] = _signs(sample)
        starts = typical + np.random.default_rng(self.seed).normal(size=(self.restarts, len(typical)))
        starts[0] = typical
        lower = np.where(is_length, _LEAST_LOG_LENGTH, _LEAST_LOG_VARIANCE)
        lower[is_multiple] = -np.inf
        best = maximise(objective, progress(starts, "fitting"), lower, _UPPER_BOUND)
        return best._replace(point=np.where(is_multiple, best.point, np.exp(best.point)))

    def _at_level(self, x: np.ndarray, level: int) -> np.ndarray:
        """Points as emukit takes them: scaled, with the level's number as a last column."""
        return np.column_stack([self._input_scaling(x), np.full(len(x), level)])

    def _moments(
        self, x: np.ndarray, level: int, *, plug_in: bool = False, together: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        blocks = np.array_split(self._at_level(x, level), 1 + len(x) // _BLOCK)
        moments = [np.concatenate([gp.predict_noiseless(z) for z in blocks], axis=1) for gp in self.gpy_models]
        scaled_mean, scaled_variance = np.concatenate(moments, axis=2)
        scaling = self._output_scalings[level]
        mean = scaling.centre + scaling.scale * scaled_mean
        variance = scaling.scale**2 * np.maximum(scaled_variance, 0) + self.noise[level] ** 2
        return mean, variance

    def _moments_given(self, x: np.ndarray, level: int, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal law at each point, conditioned on a new observation of the level below there."""
        mean, variance = self._moments(x, level)
        low_mean, low_variance = self._moments(x, level - 1)
        shared = np.empty_like(mean)
        for start in range(0, len(x), _PAIRED_BLOCK):
            block = slice(start, start + _PAIRED_BLOCK)
            for k in range(mean.shape[1]):
                own, below = (LinearField(self, x[block], number, k) for number in (level, level - 1))
                shared[block, k] = own.covariance(below).diagonal()
        gain = shared / low_variance
        return mean + gain * (low - low_mean), np.maximum(variance - gain * shared, self.noise[level] ** 2)

    def _fields(self) -> LinearFields:
        return LinearFields(self)

    def _scales(self, x: np.ndarray) -> np.ndarray:
        return self._input_scaling.stretch(x)

    @property
    def noise(self) -> list[np.ndarray]:
        variances = np.array([gp.likelihood.param_array for gp in self.gpy_models]).T  # (levels, outputs)
        stds = np.sqrt(variances + JITTER)
        return [scaling.scale * std for scaling, std in zip(self._output_scalings, stds, strict=True)]

    @property
    def log_likelihood(self) -> float:
        scaled = zip(self.tables.levels, self._output_scalings, strict=True)
        units = sum(len(level) * np.log(scaling.scale).sum() for level, scaling in scaled)
        return float(sum(optimum.value for optimum in self._optima) - units)

    @property
    def failed_restarts(self) -> int:
        return sum(optimum.failed for optimum in self._optima)

    def _describe(self, level: int, output: int) -> str:
        if level == 0:
            return "rbf"
        units = self._output_scalings[level].scale[output] / self._output_scalings[level - 1].scale[output]
        multiple = units * self.gpy_models[output].kern.scaling_param[level - 1]
        return f"{multiple:.4g} × level {level - 1} + rbf"

    def _state(self) -> dict[str, Any]:
        scalings = [*self._output_scalings, self._input_scaling]
        return {"scalings": list(map(asdict, scalings)), "optima": self._optima}

    def _restore(self, state: dict[str, Any]) -> None:
        from fusionlib.multifidelity.gp.search import Optimum

        levels = self.tables.levels
        outputs = len(levels[0].names)
        expect(len(state["scalings"]) == len(levels) + 1, f"its scalings do not match its {len(levels)} levels")
        expect(len(state["optima"]) == outputs, f"its fits do not match its {outputs} outputs")
        self._output_scalings = [restored_scaling(record, outputs) for record in state["scalings"][:-1]]
        self._input_scaling = restored_scaling(state["scalings"][-1], len(self.tables.inputs))
        self._optima = [Optimum(np.array(point, float), value, failed) for point, value, failed in state["optima"]]
        self._train(keep=0, optimise=False)


def _signs(sample: Sample) -> list[float]:
    """Whether each level rises or falls with the nearest rows of the level below. A search seldom changes sign."""
    from scipy.spatial import KDTree

    levels = [sample.z[:, -1] == number for number in np.unique(sample.z[:, -1])]
    x = sample.z[:, :-1]
    signs = []
    for low, high in pairwise(levels):
        _, nearest = KDTree(x[low]).query(x[high])
        signs.append(np.copysign(1, sample.y[high] @ sample.y[low][nearest]))
    return signs


def _emukit_model(sample: Sample) -> Any:
    import GPy  # slow to import
    from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
    from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel

    inputs = sample.z.shape[1] - 1
    levels = int(sample.z[-1, -1]) + 1
    if levels == 1:  # emukit's kernel fails with no multiples to fit; the level's column is constant, and harmless
        return GPy.models.GPRegression(sample.z, sample.y[:, None], GPy.kern.RBF(inputs + 1, ARD=True))
    kernel = LinearMultiFidelityKernel([GPy.kern.RBF(inputs, ARD=True) for _ in range(levels)])
    return GPyLinearMultiFidelityModel(sample.z, sample.y[:, None], kernel, levels)
