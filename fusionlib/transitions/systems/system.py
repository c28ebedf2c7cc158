"""A stochastic system dx = b(x) dt + √ε σ(x) dW, with a = σσᵀ."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from itertools import chain
from typing import Any, Concatenate, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fusionlib.checks import check_table, finite_number, naming, overridden
from fusionlib.errors import Refused
from fusionlib.results import FrozenDict, frozen
from fusionlib.transitions.systems.box import Box
from fusionlib.transitions.systems.expressions.fields import Field, Function, compiled, dot
from fusionlib.transitions.systems.expressions.scope import MAX_WIENER_PROCESSES, TIME, Scope
from fusionlib.transitions.systems.expressions.syntax import read_point
from fusionlib.transitions.systems.expressions.tape import Array
from fusionlib.transitions.systems.soundness import check_equations
from fusionlib.transitions.systems.variables import Variable, check_size, checked_variable, describe_point
from fusionlib.transitions.systems.zeros import ZeroFinder

SINGULAR = 1e-12  # least eigenvalue of the noise's correlation matrix, below which its inverse is round-off


class Hamiltonian(NamedTuple):
    """H = b·p + ½pᵀap and its second term, as fields whose inputs after the variables are the momenta p."""

    energy: Field
    cost: Field


class System:
    """A small stochastic system, built from expressions. It cannot be changed: `with_parameters` makes another.

    Args:
        variables: A `Variable`, or a mapping with its fields, for each name.
        parameters: Named numbers.
        definitions: Named expressions, in any order.
        name: For display.
        calculus: How noise that depends on the state is read, "ito" or "stratonovich".

    `t` is the time, unless the model defines that name; `steady` says whether the model is free of it. Then `drift`,
    `jacobian`, `noise` and `diffusion` take points of shape (..., d).

    >>> well = System({"x": Variable(drift="r*x - x**3", noise="1", range=(-2, 2))}, parameters={"r": 1})
    >>> well.drift([0.5])
    array([0.375])
    """

    def __init__(
        self,
        variables: Mapping[str, Variable | Mapping[str, Any]],
        *,
        parameters: Mapping[str, float] | None = None,
        definitions: Mapping[str, str | float] | None = None,
        name: str = "model",
        calculus: str = "ito",
    ) -> None:
        parameters = parameters or {}
        definitions = definitions or {}
        check_size(variables, parameters, definitions)
        self.name = str(name)
        self.calculus = str(calculus).lower().replace("ô", "o")
        if self.calculus not in ("ito", "stratonovich"):
            raise ValueError(f'calculus must be "ito" or "stratonovich", not {calculus!r}')
        self.variables = FrozenDict({key: checked_variable(key, variable) for key, variable in variables.items()})
        self.parameters = FrozenDict({key: finite_number(x, f"parameter {key}") for key, x in parameters.items()})
        self.definitions = FrozenDict(definitions)
        self.names = tuple(variables)
        self.dimension = len(variables)
        self.lower = frozen([variable["range"][0] for variable in self.variables.values()])
        self.upper = frozen([variable["range"][1] for variable in self.variables.values()])

        self._scope = Scope(self.names, self.parameters, self.definitions)
        self.coordinates = tuple(self._scope.inputs(0, self.dimension))
        self.drift_fields = tuple(self._read(v["drift"], f"drift of {key}") for key, v in self.variables.items())
        self.noise_fields = self._read_noise()
        self.periods = frozen([self._read_period(key) for key in self.names])  # 0 where there is none
        self.steady = all(field.steady for field in chain(self.drift_fields, *self.noise_fields))
        model = {key: getattr(self, key) for key in ("name", "calculus", "parameters", "definitions", "variables")}
        self._description = json.dumps(model, default=lambda value: value.tolist())  # without NumPy's types
        self._remembered: dict[Any, Any] = {}
        if self.steady:
            check_equations(self.names, self.drift_fields, self.noise_fields, self._declared_box)
        else:
            self.with_clock(duration=1e-9)  # which checks the model at its first instant

    def __setattr__(self, name: str, value: Any) -> None:
        if "_remembered" in vars(self):
            raise AttributeError(f"a System cannot be changed; use with_parameters, or build another, to set {name}")
        super().__setattr__(name, value)

    def _read(self, text: str | float, place: str) -> Field:
        with naming(place):
            return self._scope.expression(text)

    def _read_noise(self) -> tuple[tuple[Field, ...], ...]:
        """σ: first the Wiener processes that the lists share, then one for each variable that has its own."""
        rows = {name: v["noise"] for name, v in self.variables.items() if isinstance(v["noise"], list)}
        lengths = sorted({len(row) for row in rows.values()}) or [0]
        if len(lengths) > 1 or (rows and not 1 <= lengths[0] <= MAX_WIENER_PROCESSES):
            raise ValueError(f"the noise lists must share one length, from 1 to {MAX_WIENER_PROCESSES}, not {lengths}")
        owners = [name for name in self.names if name not in rows]
        sigma = []
        for name, variable in self.variables.items():
            shared = rows.get(name, (0,) * lengths[0])
            own: list[Any] = [variable["noise"] if owner == name else 0 for owner in owners]
            sigma.append(tuple(self._read(entry, f"noise of {name}") for entry in (*shared, *own)))
        return tuple(sigma)

    def _read_period(self, name: str) -> float:
        if "period" not in self.variables[name]:
            return 0.0
        period = self._read(self.variables[name]["period"], f"period of {name}").constant
        if period is None or period <= 0:
            raise ValueError(
                f"the period of {name} must be a positive constant, not {self.variables[name]['period']!r}"
            )
        return period

    def expression(self, text: str) -> Field:
        """Any arithmetic in the model's names, as a function of points (..., d)."""
        return self._read(text, "expression")

    def condition(self, text: str) -> Field:
        """A field that is negative where a condition, such as "x > 1 or y < 0", holds, and positive elsewhere."""
        return self._scope.condition(text)

    def constant(self, value: float) -> Field:
        """The field that is `value` everywhere."""
        return self._scope.constant(value)

    def extra_inputs(self, count: int) -> list[Field]:
        """Inputs that follow the variables in a compiled function: momenta, or Wiener increments."""
        return self._scope.inputs(self.dimension, count)

    def linear(self, matrix: Array, origin: Array) -> list[Field]:
        """The components of matrix · (x − origin)."""
        offsets = [coordinate - centre for coordinate, centre in zip(self.coordinates, origin, strict=True)]
        return [dot(row, offsets) for row in matrix]

    @cached_property
    def _declared_box(self) -> Box:
        periodic = self.periods > 0
        return Box(self.lower, np.where(periodic, self.lower + self.periods, self.upper), periodic)

    @cached_property
    def zeros(self) -> ZeroFinder:
        """The search for the drift's zeros."""
        return ZeroFinder(self.drift, self.jacobian, self._declared_box).focused()

    @property
    def box(self) -> Box:
        """Where solvers look: the range, one turn of an angle, and no more of a vast range than the drift needs."""
        return self.zeros.box if self.steady else self._declared_box

    @property
    def width(self) -> Array:
        """The sides of `box`, which are the solvers' units of length."""
        return self.box.width

    @cached_property
    def drift(self) -> Function:
        """b, of shape (..., d)."""
        return compiled(self.drift_fields)

    @cached_property
    def noise(self) -> Function:
        """σ, of shape (..., d, Wiener processes)."""
        return compiled(self.noise_fields)

    @cached_property
    def jacobian(self) -> Function:
        """∂bᵢ/∂xⱼ, of shape (..., d, d)."""
        return compiled([component.partials() for component in self.drift_fields])

    @cached_property
    def diffusion(self) -> Function:
        """a = σσᵀ, of shape (..., d, d)."""
        return compiled([[dot(row, other) for other in self.noise_fields] for row in self.noise_fields])

    @property
    def noise_columns(self) -> list[tuple[Field, ...]]:
        """The columns of σ: the direction in which each Wiener process pushes."""
        return list(zip(*self.noise_fields, strict=True))

    def noise_drift(self, calculus: str) -> list[Field]:
        """c, such that b + εc is the drift when the equation is read in `calculus`. It is 0 or ±½(σ·∇)σ."""
        if calculus == self.calculus:
            return [self.constant(0)] * self.dimension
        half = 0.5 if calculus == "ito" else -0.5
        return [
            dot([half] * len(row), map(Field.along, row, self.noise_columns, strict=True)) for row in self.noise_fields
        ]

    @cached_property
    def hamiltonian(self) -> Hamiltonian:
        """The Freidlin–Wentzell Hamiltonian."""
        momenta = self.extra_inputs(self.dimension)
        kicks = [dot(column, momenta) for column in self.noise_columns]
        cost = dot(kicks, kicks) / 2
        return Hamiltonian(energy=dot(self.drift_fields, momenta) + cost, cost=cost)

    def precision(self, points: ArrayLike) -> Array:
        """a⁻¹, of shape (..., d, d). Refuses where the noise vanishes or is singular."""
        a = self.diffusion(points)
        with np.errstate(all="ignore"):
            size = np.sqrt(np.diagonal(a, axis1=-2, axis2=-1))
            scale = size[..., :, None] * size[..., None, :]
            correlation = np.nan_to_num(a / scale, posinf=0, neginf=0)
        singular = np.linalg.eigvalsh(correlation)[..., 0] < SINGULAR
        if singular.any():
            place = self.describe(np.reshape(points, (-1, self.dimension))[np.argmax(singular)])
            raise Refused(f"the noise vanishes or is singular at {place}, where the action needs its inverse")
        return np.linalg.inv(correlation) / scale

    def point(self, value: Any, what: str = "the point") -> Array:
        """An array (d,) from coordinates, a mapping from names to them, either as text, or a fixed point or cycle."""
        value = read_point(value, what) if isinstance(value, str) else value
        value = getattr(value, "position", value)
        if isinstance(value, Mapping):
            check_table(value, what, self.names, ())
            value = [value[name] for name in self.names]
        coordinates = [finite_number(x, f"each coordinate of {what}") for x in np.ravel(np.array(value, dtype=object))]
        if len(coordinates) != self.dimension:
            raise ValueError(f"{what} must give {', '.join(self.names)}; it has {len(coordinates)} coordinate(s)")
        return np.array(coordinates)

    def sample(self, count: int, seed: int = 0) -> Array:
        """Random points (count, d) in the range."""
        return self.box.sample(count, seed)

    def distance(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The distance between points, with each variable in units of its range, and angles the short way round."""
        return self.box.distance(a, b)

    def describe(self, point: Array) -> str:
        """A point in words, for messages."""
        return describe_point(self.names, point)

    def with_parameters(self, /, **parameters: float) -> System:
        """The same model with other values of some parameters."""
        return System.from_dict(self.to_dict() | {"parameters": overridden(self.parameters, parameters)})

    def nudged(self, /, **parameters: float) -> System:
        """As `with_parameters`, but in this model's box, which is quicker and keeps the units of length."""
        other = self.with_parameters(**parameters)
        if np.array_equal(other.periods, self.periods):
            vars(other)["zeros"] = ZeroFinder(other.drift, other.jacobian, self.box)
        return other

    def with_clock(self, duration: float) -> System:
        """The same model made steady: the time t, up to `duration`, is its last variable. The name must be free."""
        model = self.to_dict()
        model["variables"][TIME] = {"drift": 1, "noise": 0, "range": [0, duration]}
        return System.from_dict(model)

    @cached_property
    def unwrapped(self) -> System:
        """The same model with its angles on the whole line, so that turns are counted."""
        model = self.to_dict()
        for variable in model["variables"].values():
            variable.pop("period", None)
        return System.from_dict(model) if self.periods.any() else self

    def to_dict(self) -> dict[str, Any]:
        """The model with the keys of a model file."""
        return json.loads(self._description)

    @staticmethod
    def from_dict(model: Mapping[str, Any]) -> System:
        """The system that a model file's keys describe."""
        check_table(model, "the model", ("variables",), ("name", "calculus", "parameters", "definitions"))
        return System(**model)

    def __reduce__(self) -> tuple[Any, ...]:
        return System.from_dict, (self.to_dict(),)  # workers get the short description, not the graph

    def __repr__(self) -> str:
        return f"System({self.name!r}, variables={self.names}, parameters={self.parameters})"


def remembered[**Options, Answer](
    solve: Callable[Concatenate[System, Options], Answer],
) -> Callable[Concatenate[System, Options], Answer]:
    """Keep a function's results with the system that they belong to. Its other arguments must be hashable."""

    @wraps(solve)
    def solve_once(system: System, /, *args: Options.args, **kwargs: Options.kwargs) -> Answer:
        key = (solve, args, *kwargs.items())
        if key not in system._remembered:
            system._remembered[key] = solve(system, *args, **kwargs)
        return system._remembered[key]

    return solve_once
