"""Run a list of arithmetic instructions on many points at once.

One compiled loop serves every model, so a model is never turned into code and never waits for a compiler.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusionlib.compiling import jit
from fusionlib.transitions.systems.expressions.dispersion import dispersion
from fusionlib.transitions.systems.expressions.sines import LARGEST_ANGLE, turned_sine

Array = NDArray[np.float64]

LANES = 64  # points that go through a tape together: enough to share the cost of reading each instruction
OPERATIONS = (
    "add", "sub", "mul", "div", "pow", "min", "max", "sqrt", "exp", "log", "abs", "sign", "sin", "cos", "tan", "tanh",
    "sinh", "cosh", "asin", "acos", "atan", "atan2", "erf", "reZ", "imZ",
)  # fmt: skip
(
    ADD, SUB, MUL, DIV, POW, MIN, MAX, SQRT, EXP, LOG, ABS, SIGN, SIN, COS, TAN, TANH,
    SINH, COSH, ASIN, ACOS, ATAN, ATAN2, ERF, RE_Z, IM_Z,
) = range(len(OPERATIONS))  # fmt: skip


class Tape(NamedTuple):
    """Instructions (operation, result, left, right) on registers, the first of which hold the inputs."""

    instructions: NDArray[np.int64]
    initial: Array  # what each register starts as: this is where the constants are
    outputs: NDArray[np.int64]


@jit()
def _elementary(operation: int, a: float, b: float) -> float:
    # fmt: off
    if operation == EXP: return math.exp(a)
    if operation == POW: return a**b
    if operation == LOG: return np.log(a)
    if operation == SIGN: return np.sign(a)
    if operation == SIN: return math.sin(a)
    if operation == COS: return math.cos(a)
    if operation == TAN: return math.tan(a)
    if operation == TANH: return math.tanh(a)
    if operation == SINH: return math.sinh(a)
    if operation == COSH: return math.cosh(a)
    if operation == ASIN: return math.asin(a)
    if operation == ACOS: return math.acos(a)
    if operation == ATAN: return math.atan(a)
    if operation == ATAN2: return math.atan2(a, b)
    # fmt: on
    return math.erf(a)


@jit()
def execute(instructions: NDArray[np.int64], registers: Array, lanes: int) -> None:
    """Run the instructions in place on the first `lanes` columns of `registers`."""
    for row in range(len(instructions)):
        operation = instructions[row, 0]
        out = instructions[row, 1]
        a = instructions[row, 2]
        b = instructions[row, 3]
        # The cheap operations have loops of their own, which the compiler vectorises.
        if operation == MUL:
            for k in range(lanes):
                registers[out, k] = registers[a, k] * registers[b, k]
        elif operation == ADD:
            for k in range(lanes):
                registers[out, k] = registers[a, k] + registers[b, k]
        elif operation == SUB:
            for k in range(lanes):
                registers[out, k] = registers[a, k] - registers[b, k]
        elif operation == DIV:
            for k in range(lanes):
                registers[out, k] = registers[a, k] / registers[b, k]
        elif operation == SQRT:
            for k in range(lanes):
                registers[out, k] = np.sqrt(registers[a, k])
        elif operation == ABS:
            for k in range(lanes):
                registers[out, k] = abs(registers[a, k])
        elif operation == MAX:
            for k in range(lanes):
                registers[out, k] = np.maximum(registers[a, k], registers[b, k])
        elif operation == MIN:
            for k in range(lanes):
                registers[out, k] = np.minimum(registers[a, k], registers[b, k])
        elif operation in (SIN, COS):
            for k in range(lanes):
                registers[out, k] = turned_sine(registers[a, k], operation == COS)
            for k in range(lanes):
                if abs(registers[a, k]) > LARGEST_ANGLE:
                    registers[out, k] = _elementary(operation, registers[a, k], 0.0)
        elif operation in (RE_Z, IM_Z):
            dispersion(registers[a, :lanes], registers[b, :lanes], registers[out, :lanes], operation == IM_Z)
        else:
            for k in range(lanes):
                registers[out, k] = _elementary(operation, registers[a, k], registers[b, k])


@jit()
def new_registers(initial: Array, lanes: int) -> Array:
    """Registers for `lanes` points, with the constants in place."""
    registers = np.empty((len(initial), lanes))
    for row in range(len(initial)):
        for k in range(lanes):
            registers[row, k] = initial[row]
    return registers


@jit()
def evaluate(instructions: NDArray[np.int64], initial: Array, outputs: NDArray[np.int64], points: Array) -> Array:
    """A tape's outputs (m, outputs) at `points` (m, inputs)."""
    values = np.empty((len(points), len(outputs)))
    registers = new_registers(initial, min(LANES, len(points)))
    for first in range(0, len(points), LANES):
        lanes = min(LANES, len(points) - first)
        for column in range(points.shape[1]):
            for k in range(lanes):
                registers[column, k] = points[first + k, column]
        execute(instructions, registers, lanes)
        for column in range(len(outputs)):
            for k in range(lanes):
                values[first + k, column] = registers[outputs[column], k]
    return values
