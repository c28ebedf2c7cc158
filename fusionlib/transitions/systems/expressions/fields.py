"""Functions of a system's variables, which solvers combine, differentiate and evaluate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fusionlib.transitions.systems.expressions.graph import Graph
from fusionlib.transitions.systems.expressions.tape import Array, Tape, evaluate


@dataclass(frozen=True)
class Function:
    """Compiled fields, as a function from points (..., inputs) to values (..., *shape)."""

    tape: Tape
    inputs: int
    shape: tuple[int, ...]

    def __call__(self, points: ArrayLike) -> Array:
        points = np.array(points, dtype=float, order="C", ndmin=1)
        if points.shape[-1] != self.inputs:
            raise ValueError(f"expected points with {self.inputs} coordinate(s) on the last axis, got {points.shape}")
        values = evaluate(*self.tape, points.reshape(-1, self.inputs))
        return values.reshape(points.shape[:-1] + self.shape)


@dataclass(frozen=True)
class Field:
    """A scalar function of a system's `dimension` variables. Arithmetic on fields and numbers gives new fields.

    >>> from fusionlib.transitions import load_system
    >>> x, y = load_system("maier_stein").coordinates
    >>> (x * y**2 + 1).gradient([2, 3])
    array([ 9., 12.])
    """

    graph: Graph = field(repr=False)
    node: int
    dimension: int

    __array_ufunc__ = None  # so that a NumPy number times a field is a field

    def apply(self, operation: str, other: Field | float | None = None) -> Field:
        """A named operation, such as "sqrt" or "min", on this field and any `other`."""
        second = None if other is None else self._like(other).node
        return replace(self, node=self.graph.apply(operation, self.node, second))

    def _like(self, other: Field | float) -> Field:
        return other if isinstance(other, Field) else replace(self, node=self.graph.constant(other))

    def __abs__(self) -> Field:
        return self.apply("abs")

    def __add__(self, other: Field | float) -> Field:
        return self.apply("add", other)

    def __sub__(self, other: Field | float) -> Field:
        return self.apply("sub", other)

    def __mul__(self, other: Field | float) -> Field:
        return self.apply("mul", other)

    def __truediv__(self, other: Field | float) -> Field:
        return self.apply("div", other)

    def __pow__(self, other: Field | float) -> Field:
        return self.apply("pow", other)

    def __radd__(self, other: float) -> Field:
        return self._like(other) + self

    def __rsub__(self, other: float) -> Field:
        return self._like(other) - self

    def __rmul__(self, other: float) -> Field:
        return self._like(other) * self

    def __rtruediv__(self, other: float) -> Field:
        return self._like(other) / self

    def __neg__(self) -> Field:
        return 0 - self

    def sqrt(self) -> Field:
        """The square root."""
        return self.apply("sqrt")

    def with_floored_roots(self) -> Field:
        """The same field, but with the square root of a negative number taken as almost zero."""
        return replace(self, node=self.graph.with_floored_roots(self.node))

    def along(self, velocity: Sequence[Field | float]) -> Field:
        """The rate of change while the first inputs move at `velocity`."""
        nodes = [self._like(speed).node for speed in velocity]
        return replace(self, node=self.graph.derivative(self.node, nodes))

    def partials(self, inputs: int | None = None) -> list[Field]:
        """The derivatives by each variable, or by each of the first `inputs` inputs."""
        return [self.along([0.0] * index + [1.0]) for index in range(inputs or self.dimension)]

    def at(self, variables: Sequence[Field]) -> Field:
        """The same field, with other fields in place of the variables."""
        return replace(self, node=self.graph.substituted(self.node, [variable.node for variable in variables]))

    def wrapped(self, period: float) -> Field:
        """The field less a whole number of periods, so that it lies within half a period of zero."""
        angle = self * (2 * np.pi / period)
        return angle.apply("sin").apply("atan2", angle.apply("cos")) * (period / (2 * np.pi))

    @property
    def steady(self) -> bool:
        """Whether the field is free of the time t."""
        return self.graph.time not in self.graph.parts([self.node])

    def operands(self, operation: str) -> list[Field]:
        """What the field is made from, if its last step is this operation, such as "min". Otherwise nothing."""
        return [replace(self, node=node) for node in self.graph.operands(self.node, operation)]

    def divisors(self) -> list[Field]:
        """The parts whose zeros may make this field infinite."""
        return [replace(self, node=node) for node in self.graph.divisors([self.node])]

    @property
    def constant(self) -> float | None:
        """The field's value, if it depends on nothing."""
        return self.graph.value(self.node)

    @cached_property
    def function(self) -> Function:
        """The field alone, compiled."""
        return compiled(self)

    @cached_property
    def gradient(self) -> Function:
        """From points (..., d) to the gradient (..., d)."""
        return compiled(self.partials())

    @cached_property
    def hessian(self) -> Function:
        """From points (..., d) to the second derivatives (..., d, d)."""
        return compiled([slope.partials() for slope in self.partials()])

    def __call__(self, points: ArrayLike) -> Array:
        """The values (...,) at points (..., d)."""
        return self.function(points)


def compiled(fields: Any, inputs: int | None = None) -> Function:
    """A field, or nested lists of them, as one function of the variables or of the first `inputs` inputs."""
    nested = np.array(fields, dtype=object)
    first: Field = nested.flat[0]
    inputs = inputs or first.dimension
    return Function(first.graph.tape([entry.node for entry in nested.flat], inputs), inputs, nested.shape)


def parts(fields: Sequence[Field]) -> list[Field]:
    """All that some fields are built from, themselves included, without the constants."""
    first = fields[0]
    found = (replace(first, node=node) for node in first.graph.parts(entry.node for entry in fields))
    return [part for part in found if part.constant is None]


def dot(weights: Iterable[Field | float], fields: Iterable[Field]) -> Field:
    """Σ weightᵢ fieldᵢ."""
    return reduce(Field.__add__, (weight * term for weight, term in zip(weights, fields, strict=True)))


def minimum(fields: Iterable[Field]) -> Field:
    """The least of some fields, at each point."""
    return reduce(lambda least, other: least.apply("min", other), fields)


def maximum(fields: Iterable[Field]) -> Field:
    """The greatest of some fields, at each point."""
    return reduce(lambda greatest, other: greatest.apply("max", other), fields)
