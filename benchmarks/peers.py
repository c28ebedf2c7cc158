"""Other packages' multi-fidelity models, each with its own defaults, on two levels of one output."""

from typing import Any

import GPy
import numpy as np
from emukit.multi_fidelity.convert_lists_to_array import convert_xy_lists_to_arrays
from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel
from emukit.multi_fidelity.models.non_linear_multi_fidelity_model import NonLinearMultiFidelityModel

Levels = list[tuple[np.ndarray, np.ndarray]]


def _stacked(levels: Levels) -> tuple[np.ndarray, np.ndarray]:
    """All the rows, with the level's number as a last input."""
    return convert_xy_lists_to_arrays(*map(list, zip(*levels, strict=True)))


def emukit_nargp(levels: Levels, restarts: int = 5, kernel: str = "rbf", free_noise: bool = False) -> Any:
    inputs = levels[0][0].shape[1]

    def part(columns: range) -> Any:
        smooth, rough = (
            kind(len(columns), active_dims=list(columns), ARD=True) for kind in (GPy.kern.RBF, GPy.kern.Exponential)
        )
        return smooth if kernel == "rbf" else smooth + rough

    x = range(inputs)
    f = range(inputs, inputs + 1)
    np.random.seed(0)
    model = NonLinearMultiFidelityModel(
        *_stacked(levels), 2, [part(x), part(x) * part(f) + part(x)], optimization_restarts=restarts
    )
    if free_noise:
        model.models[0].Gaussian_noise.unfix()
    model.optimize()
    return model


def emukit_ar1(levels: Levels, restarts: int) -> Any:
    np.random.seed(0)
    kernel = LinearMultiFidelityKernel([GPy.kern.RBF(x.shape[1], ARD=True) for x, _ in levels])
    model = GPyLinearMultiFidelityModel(*_stacked(levels), kernel, len(levels))
    model.optimize_restarts(restarts, verbose=False, robust=True)
    return model


def at_top(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.ones(len(x))])


def emukit_defaults(levels: Levels, x: np.ndarray) -> np.ndarray:
    return emukit_nargp(levels).predict(at_top(x))[0]


def smt_defaults(levels: Levels, x: np.ndarray) -> np.ndarray:
    from smt.applications.mfk import MFK

    model = MFK(theta0=[0.01] * x.shape[1], print_global=False)
    model.set_training_values(*levels[0], name=0)
    model.set_training_values(*levels[1])
    model.train()
    model.predict_variances(x)
    return model.predict_values(x)


def mfmodeling_defaults(levels: Levels, x: np.ndarray) -> np.ndarray:
    import mfmodeling
    import torch

    torch.manual_seed(0)
    model = mfmodeling.NARGP(data_list=levels)
    model.optimize(verbose=False)
    return model.predict(x)[0]


def botorch_moments(levels: Levels, x: np.ndarray, *, tasks: bool) -> tuple[np.ndarray, np.ndarray]:
    """A new observation's mean and std at `x`, by BoTorch's multi-fidelity GP or, with `tasks`, its multi-task GP."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import MultiTaskGP, SingleTaskMultiFidelityGP
    from botorch.models.transforms import Normalize
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(0)
    inputs = x.shape[1]
    rows, y = map(torch.tensor, _stacked(levels))
    unit_cube = Normalize(inputs + 1, indices=list(range(inputs)))
    if tasks:
        model = MultiTaskGP(rows, y, task_feature=inputs, input_transform=unit_cube)
    else:
        model = SingleTaskMultiFidelityGP(rows, y, data_fidelities=[inputs], input_transform=unit_cube)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        posterior = model.posterior(torch.tensor(at_top(x)), observation_noise=True)
        return posterior.mean.numpy().ravel(), posterior.variance.sqrt().numpy().ravel()


# From the levels and some points to the mean there.
DEFAULTS = {
    "emukit": emukit_defaults,
    "SMT": smt_defaults,
    "mfmodeling": mfmodeling_defaults,
    "BoTorch": lambda levels, x: botorch_moments(levels, x, tasks=False)[0],
    "BoTorch's multi-task GP": lambda levels, x: botorch_moments(levels, x, tasks=True)[0],
}
