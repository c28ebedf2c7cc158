"""Arithmetic as a graph, in which equal sub-expressions are shared and derivatives are exact."""

import ast
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fusionlib.errors import Refused
from fusionlib.transitions.systems.expressions.tape import OPERATIONS, Tape, evaluate

MAX_NODES = 1_000_000  # operations in a model and its derivatives
MAX_EXPANDED_POWER = 64  # whole powers up to this become products, which are exact for negative numbers too
TINY = 1e-200  # stands for zero under a floored root, where its reciprocal must stay finite

# The derivatives of f = operation(a, b) by a and by b. Their number is the number of arguments.
PARTIALS = {
    "add": ("1", "1"),
    "sub": ("1", "-1"),
    "mul": ("b", "a"),
    "div": ("1/b", "-f/b"),
    "pow": ("b*a**(b - 1)", "f*log(a)"),
    "min": ("(1 - sign(a - b))/2", "(1 + sign(a - b))/2"),
    "max": ("(1 + sign(a - b))/2", "(1 - sign(a - b))/2"),
    "sqrt": ("0.5/f",),
    "exp": ("f",),
    "log": ("1/a",),
    "abs": ("sign(a)",),
    "sign": ("0",),
    "sin": ("cos(a)",),
    "cos": ("-sin(a)",),
    "tan": ("1 + f**2",),
    "sinh": ("cosh(a)",),
    "cosh": ("sinh(a)",),
    "tanh": ("1 - f**2",),
    "asin": ("1/sqrt(1 - a**2)",),
    "acos": ("-1/sqrt(1 - a**2)",),
    "atan": ("1/(1 + a**2)",),
    "atan2": ("b/(a**2 + b**2)", "-a/(a**2 + b**2)"),
    "erf": ("2/sqrt(pi)*exp(-a**2)",),
    "reZ": ("-2*(1 + a*f - b*imZ(a, b))", "2*(a*imZ(a, b) + b*f)"),  # from Z' = −2(1 + zZ)
    "imZ": ("-2*(a*f + b*reZ(a, b))", "-2*(1 + a*reZ(a, b) - b*f)"),
}
SHORTHANDS = {
    "ln": "log(a)",
    "log10": "log(a)/log(10)",
    "log2": "log(a)/log(2)",
    "erfc": "1 - erf(a)",
    "arcsin": "asin(a)",
    "arccos": "acos(a)",
    "arctan": "atan(a)",
    "asinh": "log(a + sqrt(a**2 + 1))",
    "acosh": "log(a + sqrt(a**2 - 1))",
    "atanh": "log((1 + a)/(1 - a))/2",
}
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
FUNCTIONS = sorted({*PARTIALS, *SHORTHANDS} - {"add", "sub", "mul", "div"})

Lookup = Callable[[str], int]  # from a name to its node


class _Node(NamedTuple):
    """An operation on two earlier nodes (the same one twice, if it takes one), an input, or a constant."""

    operation: str
    a: int = 0
    b: int = 0
    value: float | None = None


@cache
def _formula_syntax(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Graph:
    """Expressions in some inputs. A node is a number. The first `inputs` nodes are the inputs, and `time` follows."""

    def __init__(self, inputs: int) -> None:
        self._nodes = [_Node("input", index) for index in range(inputs + 1)]
        self.time = inputs
        self._numbers: dict[_Node, int] = {}
        self._derivatives: dict[tuple[int, ...], dict[int, int]] = {}
        self._tapes: dict[tuple[int, ...], Tape] = {}
        self.zero = self.constant(0)
        self.one = self.constant(1)

    def _number(self, node: _Node) -> int:
        if node not in self._numbers:
            if len(self._nodes) >= MAX_NODES:
                raise ValueError(f"the model and its derivatives pass the size limit of {MAX_NODES:,} operations")
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return self._numbers[node]

    def constant(self, value: float) -> int:
        """The node for a number."""
        return self._number(_Node("constant", value=float(value)))

    def value(self, node: int) -> float | None:
        """A node's value if it is constant."""
        return self._nodes[node].value

    def operands(self, node: int, operation: str) -> tuple[int, ...]:
        """The operands of a node if it is the result of this operation, and otherwise none."""
        found = self._nodes[node]
        return tuple(dict.fromkeys((found.a, found.b))) if found.operation == operation else ()

    def apply(self, operation: str, a: int, b: int | None = None) -> int:
        """The node for `operation(a, b)`, with constants folded."""
        b = a if b is None else b
        left = self.value(a)
        right = self.value(b)
        if left is not None and right is not None:
            instruction = np.array([[OPERATIONS.index(operation), 2, 0, 1]])
            return self.constant(evaluate(instruction, np.zeros(3), np.array([2]), np.array([[left, right]]))[0, 0])
        match operation, left, right:
            case ("add" | "sub", _, 0) | ("mul" | "div" | "pow", _, 1) | ("mul" | "div", 0, _):
                return a
            case ("add", 0, _) | ("mul", 1, _) | ("mul", _, 0):
                return b
            case "pow", _, 0:
                return self.one
            case "pow", _, 0.5:
                return self.apply("sqrt", a)
            case "pow", _, float(power) if power.is_integer() and 1 < power <= MAX_EXPANDED_POWER:
                smaller_half = self.apply("pow", a, self.constant(power // 2))
                larger_half = self.apply("pow", a, self.constant((power + 1) // 2))
                return self.apply("mul", smaller_half, larger_half)
        return self._number(_Node(operation, a, b))

    def formula(self, text: str, **nodes: int) -> int:
        """The node for one of the library's own formulas, whose names stand for `nodes`."""
        names = {"pi": self.constant(math.pi), **nodes}
        return self.read(_formula_syntax(text), names.__getitem__, checked=False)

    def read(self, tree: ast.expr, lookup: Lookup, checked: bool = True) -> int:
        """The node for a syntax tree. Whatever is not listed here is refused, so text is never run as code."""
        match tree:
            case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
                node = self.constant(number if number < 1e308 else math.inf)
            case ast.Name(id=name):
                node = lookup(name)
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                operation = "add" if isinstance(sign, ast.UAdd) else "sub"
                node = self.apply(operation, self.zero, self.read(operand, lookup, checked))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                operands = [self.read(side, lookup, checked) for side in (left, right)]
                node = self.apply(_OPERATORS[type(operator)], *operands)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                node = self._call(name, [self.read(argument, lookup, checked) for argument in arguments])
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("^ is not arithmetic here: write powers with **")
            case _:
                raise ValueError(f"{ast.unparse(tree)[:80]!r} is not arithmetic")
        if checked and not math.isfinite(self.value(node) or 0):
            raise ValueError(f"{ast.unparse(tree)[:80]} is not a finite number within the size limit of 1e308")
        return node

    def _call(self, name: str, arguments: list[int]) -> int:
        if name not in FUNCTIONS:
            raise ValueError(f"unknown function {name!r}; arithmetic may use {', '.join(FUNCTIONS)}")
        expected = 1 if name in SHORTHANDS else len(PARTIALS[name])
        if len(arguments) != expected:
            raise ValueError(f"{name} takes {expected} argument(s), not {len(arguments)}")
        if name in SHORTHANDS:
            return self.formula(SHORTHANDS[name], a=arguments[0])
        return self.apply(name, *arguments)

    def parts(self, nodes: Iterable[int], known: Callable[[int], bool] = lambda node: False) -> list[int]:
        """The nodes that these are built from, operands first. The search stops at those that are `known`."""
        found = set()
        waiting = list(nodes)
        while waiting:
            number = waiting.pop()
            if number not in found and not known(number):
                found.add(number)
                node = self._nodes[number]
                if node.operation in PARTIALS:
                    waiting += [node.a, node.b]
        return sorted(found)

    def derivative(self, node: int, velocity: Sequence[int]) -> int:
        """The node for the rate of change of `node` while the first inputs move at the nodes `velocity`."""
        rates = self._derivatives.setdefault(tuple(velocity), dict(enumerate(velocity)))
        for part in self.parts([node], rates.__contains__):
            operation, a, b, _ = self._nodes[part]
            rates[part] = self.zero
            for rule, operand in zip(PARTIALS.get(operation, ()), (a, b), strict=False):
                if rates[operand] != self.zero:
                    term = self.apply("mul", self.formula(rule, a=a, b=b, f=part), rates[operand])
                    rates[part] = self.apply("add", rates[part], term)
        return rates[node]

    def divisors(self, nodes: Iterable[int]) -> list[int]:
        """The nodes whose zeros may make these infinite: the factors of denominators and of logarithms' arguments."""
        waiting = []
        for part in self.parts(nodes):
            operation, a, b, _ = self._nodes[part]
            if operation == "div":
                waiting.append(b)
            elif operation == "tan":
                waiting.append(self.apply("cos", a))
            elif operation == "log" or (operation == "pow" and (self.value(b) or 0) < 0):
                waiting.append(a)
        found = []
        while waiting:
            part = waiting.pop()
            if part not in found and self.value(part) is None:
                found.append(part)
                operation, a, b, _ = self._nodes[part]
                if operation in ("mul", "abs", "sqrt"):
                    waiting += [a, b]
        return found

    def with_floored_roots(self, node: int) -> int:
        """The same expression, but with the square root of a negative number taken as almost zero."""
        copies: dict[int, int] = {}
        for part in self.parts([node]):
            operation, a, b, _ = self._nodes[part]
            if operation == "sqrt":
                copies[part] = self.apply("sqrt", self.apply("max", copies[a], self.constant(TINY)))
            elif operation in PARTIALS:
                copies[part] = self.apply(operation, copies[a], copies[b])
            else:
                copies[part] = part
        return copies[node]

    def substituted(self, node: int, inputs: Sequence[int]) -> int:
        """The same expression, with other nodes in place of the first inputs."""
        copies = dict(enumerate(inputs))
        for part in self.parts([node], copies.__contains__):
            operation, a, b, _ = self._nodes[part]
            copies[part] = self.apply(operation, copies[a], copies[b]) if operation in PARTIALS else part
        return copies[node]

    def tape(self, outputs: Sequence[int], inputs: int) -> Tape:
        """Instructions that compute `outputs` from the first `inputs` inputs."""
        key = (inputs, *outputs)
        if key not in self._tapes:
            order = self.parts([*range(inputs), *outputs])
            if self.time in order:
                raise Refused(
                    "the time t appears, and this method needs a steady model and condition; "
                    "passage_times and simulate take time"
                )
            self._tapes[key] = _assembled({number: self._nodes[number] for number in order}, outputs)
        return self._tapes[key]


def _assembled(nodes: dict[int, _Node], outputs: Sequence[int]) -> Tape:
    """The tape of some nodes, operands first. Results share registers, so that these fit the processor's cache."""
    steps = {number: node for number, node in nodes.items() if node.operation in PARTIALS}
    given = [number for number in nodes if number not in steps]
    register = {number: row for row, number in enumerate(given)}
    initial = [nodes[number].value or 0.0 for number in given]
    last_reader = {operand: number for number, node in steps.items() for operand in (node.a, node.b)}
    last_reader |= dict.fromkeys([*given, *outputs], -1)  # which are kept
    free: list[int] = []
    instructions = []
    for number, node in steps.items():
        if not free:
            free.append(len(initial))
            initial.append(0.0)
        register[number] = free.pop()  # never an operand's, or the loop over the points could not be vectorised
        instructions.append((OPERATIONS.index(node.operation), register[number], register[node.a], register[node.b]))
        free += [register[operand] for operand in {node.a, node.b} if last_reader[operand] == number]
    return Tape(
        instructions=np.array(instructions, dtype=np.int64).reshape(-1, 4),
        initial=np.array(initial),
        outputs=np.array([register[number] for number in outputs], dtype=np.int64),
    )
