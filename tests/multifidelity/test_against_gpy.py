"""GPy is the oracle for the kernels, the likelihood and the posterior."""

import GPy
import numpy as np
import pytest
from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from fusionlib.multifidelity.gp.kernels import JITTER, Factor, Kernel, prior
from fusionlib.multifidelity.gp.likelihood import log_likelihood, pack
from fusionlib.multifidelity.gp.linear import LinearLikelihood, Parameters
from fusionlib.multifidelity.gp.posterior import hamiltonian_chain, log_posterior
from fusionlib.multifidelity.gp.process import Member, Process, Sample


def in_gpy(kind, theta, sample):
    """GPy's model with the kernel kind(x₀, x₁) × rbf(x₂) + kind(x₀, x₁)."""
    outer = {"rbf": GPy.kern.RBF, "matern32": GPy.kern.Matern32, "exponential": GPy.kern.Exponential}[kind]
    kernel = outer(2, ARD=True) * GPy.kern.RBF(1, active_dims=[2]) + outer(2, ARD=True)
    model = GPy.models.GPRegression(sample.z, sample.y[:, None], kernel)
    model[:] = np.exp(theta)
    return model


def random_case(kernel, seed):
    rng = np.random.default_rng(seed)
    sample = Sample(rng.normal(size=(12, 3)), rng.normal(size=12), np.zeros(12))
    return sample, rng.normal(0, 0.5, kernel.starts[-1] + 1), rng.normal(size=(5, 3))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["rbf", "matern32", "exponential"])
def test_likelihood_gradient_and_posterior(kind, seed):
    kernel = Kernel((Factor(kind, (0, 1)), Factor("rbf", (2,)), Factor(kind, (0, 1))), ((0, 1), (2,)))
    sample, theta, z = random_case(kernel, seed)
    process = Process(Member("", 1.0, None, kernel, theta), sample)
    oracle = in_gpy(kind, theta, sample)
    value, gradient = log_likelihood(theta, pack(kernel, sample))
    assert value == pytest.approx(oracle.log_likelihood(), abs=1e-9)
    assert_allclose(gradient, oracle.gradient * oracle.param_array, atol=1e-9)
    posterior = process.at(z)
    assert_allclose([posterior.mean, posterior.variance], np.squeeze(oracle.predict_noiseless(z)), atol=1e-6)
    assert_allclose(posterior.covariance(posterior), oracle.predict_noiseless(z, full_cov=True)[1], atol=1e-6)


def test_linear_and_constant_factors_and_known_errors():
    factors = Factor("linear", (0, 1)), Factor("linear", (2,), -0.7), Factor("rbf", (0,)), Factor("rbf", ())
    kernel = Kernel(factors, ((3,), (0,), (1, 2)))
    sample, theta, _ = random_case(kernel, 0)
    sample, z, p = sample._replace(known=np.linspace(0, 1, 12)), sample.z, np.exp(theta)
    expected = GPy.kern.Linear(2, p[0] / p[1:3] ** 2, ARD=True).K(z[:, :2]) + p[7]
    expected += GPy.kern.Linear(1, p[3] / p[4] ** 2).K(z[:, 2:] + 0.7) * GPy.kern.RBF(1, p[5], p[6]).K(z[:, :1])
    covariances, variances = prior(kernel.layout(theta), z, z)
    assert_allclose(covariances, expected, atol=1e-12)
    assert_allclose(variances, expected.diagonal())
    problem = pack(kernel, sample)
    value, gradient = log_likelihood(theta, problem)
    assert value == pytest.approx(
        multivariate_normal.logpdf(sample.y, cov=expected + np.diag(p[8] + JITTER + sample.known))
    )
    assert_allclose(gradient, approx_fprime(theta, lambda t: log_likelihood(t, problem)[0]), atol=1e-4)


def test_the_chain_samples_the_posterior():
    kernel = Kernel((Factor("rbf", (0,)),), ((0,),))
    problem, centre, spread = (
        pack(kernel, random_case(kernel, 0)[0]),
        np.zeros(3),
        np.diag([1.5, 0, 1.0])[:, ::2].copy(),
    )
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 81)] * 2), -1).reshape(-1, 2)
    density = np.exp([log_posterior(u, centre, spread, problem)[0] for u in grid])
    rng = np.random.default_rng(0)
    draws = hamiltonian_chain(
        np.zeros(2), centre, spread, problem, np.eye(2), rng.normal(size=(8000, 2)), rng.random(8000), 6
    )
    assert_allclose(draws.mean(0), np.average(grid, 0, density), atol=0.05)
    assert_allclose(np.cov(draws.T), np.cov(grid.T, aweights=density, ddof=0), atol=0.06)


@pytest.mark.parametrize("multiples", [[-1.3], [0.7, -2.0], [0.0, 1.5], [0.8, 1.1, -0.6]])
def test_the_linear_model_has_emukit_s_likelihood_and_its_gradient(multiples):
    rng = np.random.default_rng(len(multiples))
    count = len(multiples) + 1
    levels = np.repeat(np.arange(count), np.arange(count, 0, -1) * 3)
    x, y = rng.normal(size=(len(levels), 2)), rng.normal(size=len(levels))
    parameters = Parameters(rng.normal(0, 0.5, (count, 3)), np.array(multiples), rng.normal(-2, 0.5, count))
    kernel = LinearMultiFidelityKernel([GPy.kern.RBF(2, ARD=True) for _ in range(count)])
    oracle = GPyLinearMultiFidelityModel(np.c_[x, levels], y[:, None], kernel, count)

    def by_emukit(point):
        kernels, multiples, noises = np.split(point, [3 * count, -count])
        oracle[:] = np.r_[np.exp(kernels), multiples, np.exp(noises)]
        return oracle.log_likelihood()

    value, gradient = LinearLikelihood(x, levels, y)(parameters)
    point = np.concatenate(parameters, axis=None)
    assert value == pytest.approx(by_emukit(point), abs=1e-9)
    assert_allclose(np.concatenate(gradient, axis=None), approx_fprime(point, by_emukit), rtol=1e-4, atol=1e-5)
