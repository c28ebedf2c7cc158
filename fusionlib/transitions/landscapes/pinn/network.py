"""The PINN's form of V, as a PyTorch module. It takes whitened coordinates x, in which the attractor is at 0.

V = ½|φ(x)|², where φ is x plus a tanh perceptron less that perceptron's value and slope at 0. So V ≥ 0, V has the exact
Hessian at the attractor, and the trivial solution V = 0 is out of reach. Morse's lemma gives smooth wells this form.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fusionlib.threads import one_thread
from fusionlib.transitions.landscapes.pinn.scaling import Scaling
from fusionlib.transitions.systems.expressions.tape import Array

GAIN = 0.7  # of the first weights: below 1, so that every tanh starts on its slope


def tensor(values: Array) -> Tensor:
    """A copy in double precision, which Levenberg–Marquardt needs, whatever torch's default type is."""
    return torch.from_numpy(np.array(values, dtype=float, order="C"))


@contextmanager
def single_threaded() -> Iterator[None]:
    """One thread in torch as well as in BLAS, with the caller's numbers put back afterwards."""
    threads = torch.get_num_threads()
    try:
        with one_thread():
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(threads)


class Tangent(NamedTuple):
    """The perceptron's `value` (d,) and `slope` (input, output) at 0. Both may have a first axis for the points."""

    value: Tensor
    slope: Tensor


class Linear(nn.Linear):
    """A linear layer made from a `matrix` (inputs + 1, outputs), whose last row is the bias."""

    def __init__(self, matrix: Array) -> None:
        super().__init__(len(matrix) - 1, matrix.shape[1], dtype=torch.float64)
        self.weight.data = tensor(matrix[:-1].T)
        self.bias.data = tensor(matrix[-1])

    def reset_parameters(self) -> None:
        """Draw nothing, so that torch's global generator stays as it is."""

    def matrix(self) -> Array:
        """A copy of the weights, in the form that made the layer."""
        return np.vstack([self.weight.numpy(force=True).T, self.bias.numpy(force=True)])


class Network(nn.Module):
    """V as a function of whitened points. Called on a tensor (n, d) of doubles, it gives a tensor (n,).

    Args:
        sizes: The widths of the layers, from the d inputs to the d outputs.
        weights: Layer by layer, each matrix (inputs + 1, outputs) by rows, with its bias last.
        scaling: The perceptron sees (x − centre) spread⁻¹, and its output is multiplied by the spread.

    `values` and `jets` serve the solver, in arrays. They remember the tangent at 0, so the solver never changes a
    network: it makes another by `with_weights`.

    >>> network = Network.quadratic((2, 8, 2), np.random.default_rng(0))
    >>> network(torch.tensor([[3.0, 4.0]], dtype=torch.float64)).item()
    12.5
    """

    centre: Tensor
    spread: Tensor
    shrink: Tensor

    def __init__(self, sizes: Sequence[int], weights: Array, scaling: Scaling) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        self.scaling = scaling
        for name in ("centre", "spread", "shrink"):
            self.register_buffer(name, tensor(getattr(scaling, name)))
        shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(sizes)]
        parts = np.split(weights, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
        self.linears = [Linear(part.reshape(shape)) for part, shape in zip(parts, shapes, strict=True)]
        hidden = [module for linear in self.linears[:-1] for module in (linear, nn.Tanh())]
        self.layers = nn.Sequential(*hidden, self.linears[-1])

    def perceptron(self, x: Tensor) -> Tensor:
        """The layers' output (n, d) at points (n, d)."""
        return self.layers((x - self.centre) @ self.shrink) @ self.spread

    def forward(self, x: Tensor, tangent: Tangent | None = None) -> Tensor:
        """V (n,) at points (n, d)."""
        value, slope = tangent or self.tangent()
        phi = x + self.perceptron(x) - value - (x[:, None] @ slope)[:, 0]
        return (phi * phi).sum(dim=1) / 2

    @torch.enable_grad()
    def tangent(self) -> Tangent:
        """The perceptron's value and slope at 0, as functions of the weights."""
        origins = torch.zeros_like(self.spread, requires_grad=True)  # one for each output
        outputs = self.perceptron(origins)
        (slopes,) = torch.autograd.grad(outputs.trace(), origins, create_graph=True)
        return Tangent(value=outputs[0], slope=slopes.T)

    @cached_property
    def fixed_tangent(self) -> Tangent:
        """The same, as constants."""
        return Tangent(*(part.detach() for part in self.tangent()))

    @torch.no_grad()
    def values(self, x: Array) -> Array:
        """V (n,) at points (n, d)."""
        return self(tensor(x), self.fixed_tangent).numpy()

    @torch.enable_grad()
    def jets(self, x: Array) -> tuple[Array, Array]:
        """V (n,) and ∇V (n, d) at points (n, d)."""
        points = tensor(x).requires_grad_()
        values = self(points, self.fixed_tangent)
        (slopes,) = torch.autograd.grad(values.sum(), points)
        return values.numpy(force=True), slopes.numpy()

    def gradient(self, x: Array) -> Array:
        """∇V (n, d) at points (n, d)."""
        return self.jets(x)[1]

    @staticmethod
    def quadratic(sizes: Sequence[int], random: np.random.Generator) -> Network:
        """An untrained network. Its last layer is zero, so V = ½|x|²."""
        matrices = [random.normal(size=(m + 1, n)) * GAIN / np.sqrt(m + 1) for m, n in itertools.pairwise(sizes)]
        matrices[-1] *= 0
        return Network(sizes, np.concatenate(matrices, axis=None), Scaling(np.zeros(sizes[0]), np.eye(sizes[0])))

    @property
    def weights(self) -> Array:
        """A copy of all the weights, in the constructor's order."""
        return np.concatenate([linear.matrix() for linear in self.linears], axis=None)

    def with_weights(self, weights: Array) -> Network:
        """A network of the same shape and scaling."""
        return Network(self.sizes, weights, self.scaling)

    def scaled_to(self, points: Array) -> Network:
        """The same function, with the scaling of `points` (n, d), so that training stays well conditioned."""
        old = self.scaling
        new = Scaling.around(points)
        matrices = [linear.matrix() for linear in self.linears]
        if matrices[-1].any():  # an untrained network is the quadratic under any scaling
            first = matrices[0]
            first[-1] += (new.centre - old.centre) @ old.shrink @ first[:-1]
            first[:-1] = new.spread @ old.shrink @ first[:-1]
            matrices[-1] = matrices[-1] @ old.spread @ new.shrink
        return Network(self.sizes, np.concatenate(matrices, axis=None), new)
