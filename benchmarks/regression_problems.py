"""Test problems for regression: standard functions, the random family, and cheap levels that are noisy or useless."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import qmc

Function = Callable[[np.ndarray], np.ndarray]


class Problem(NamedTuple):
    """Training levels, test data, and words that say what kind of problem it is."""

    levels: list[Any]
    x: np.ndarray
    y: np.ndarray
    kind: dict[str, str]


def forrester(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Low and high fidelity of Forrester's function, as emukit has it."""
    high = (6 * x[:, 0] - 2) ** 2 * np.sin(12 * x[:, 0] - 4)
    return 0.5 * high + 10 * (x[:, 0] - 0.5) - 5, high


def currin(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Low and high fidelity of Currin's function, as in Xiong, Qian and Wu (2013)."""

    def exact(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
        return (1 - np.exp(-0.5 / np.maximum(b, 1e-12))) * ratio

    a, b = x.T
    return sum(exact(a + da, b + db) for da in (-0.05, 0.05) for db in (-0.05, 0.05)) / 4, exact(a, b)


def park(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Low and high fidelity of Park's function, as in Xiong, Qian and Wu (2013)."""
    a, b, c, d = x.T
    high = (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))
    return (1 + np.sin(a) / 10) * high - 2 * a + b**2 + c**2 + 0.5, high


def borehole(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Low and high fidelity of the flow through a borehole, as in Xiong, Qian and Wu (2013)."""
    radius, reach, upper_flow, upper_head, lower_flow, lower_head, length, conductivity = x.T
    log = np.log(reach / radius)
    drive = upper_flow * (upper_head - lower_head) / log
    resistance = 2 * length * upper_flow / (log * radius**2 * conductivity) + upper_flow / lower_flow
    return 5 * drive / (1.5 + resistance), 2 * np.pi * drive / (1 + resistance)


_BOREHOLE_BOX = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855], [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]
ANALYTIC = {  # function, box, low rows, high rows
    "Forrester": (forrester, ([0], [1]), 12, 5),
    "Currin": (currin, ([0] * 2, [1] * 2), 40, 8),
    "Park": (park, ([0] * 4, [1] * 4), 60, 10),
    "Borehole": (borehole, _BOREHOLE_BOX, 80, 12),
}


def analytic_problem(name: str, seed: int) -> Problem:
    """A Latin hypercube in raw units, with the high-fidelity points drawn from among the low."""
    function, box, low_rows, high_rows = ANALYTIC[name]
    x = qmc.scale(qmc.LatinHypercube(len(box[0]), seed=seed).random(low_rows), *box)
    test = np.random.default_rng([seed, 1]).uniform(*box, (500, len(box[0])))
    low, high = function(x)
    return Problem([(x, low), (x[:high_rows], high[:high_rows])], test, function(test)[1], {"function": name})


def _shape(name: str, inputs: int, rng: np.random.Generator, wiggle: float = 1.0) -> Function:
    """A random function on the unit cube with mean 0 and standard deviation 1, in which some inputs matter more."""
    relevance = rng.lognormal(0, rng.uniform(0, 1.3), inputs)
    relevance /= np.linalg.norm(relevance)
    tails = rng.standard_t({"rough": 3, "additive": 8}.get(name, 1000), (60, 1))
    directions = (
        np.eye(inputs)[rng.integers(inputs, size=60)] * inputs**0.5
        if name == "additive"
        else rng.normal(size=(60, inputs))
    )
    waves = (
        wiggle * rng.uniform(2, 4 + 8 / inputs) * tails * directions * relevance / np.abs(tails) ** (name == "smooth")
    )
    phases = rng.uniform(0, 7, 60)
    slope = rng.choice([-1, 1], inputs) * relevance
    centre = rng.uniform(0.3, 0.7, inputs)
    power = rng.uniform(1, 2)
    width = rng.uniform(0.05, 0.3)

    mixes = 2 * rng.normal(size=(3, inputs)) * relevance

    def raw(x: np.ndarray) -> np.ndarray:
        field = np.cos(x @ waves.T + phases).sum(1) / 30**0.5
        ridge = (x - centre) @ slope
        match name:
            case "cusp":
                return 0.3 * field + 3 * np.exp(-np.abs(ridge) / width)
            case "threshold":
                return np.maximum(ridge + 0.1 + 0.05 * field, 0) ** power
            case "step":
                return 0.3 * field + np.tanh(2 * ridge / width)
            case "power law":
                return np.exp(np.log(np.abs(x) + 2 * width) @ (power * slope))
            case "formula":  # products and quotients of slowly varying terms, as in an engineering formula
                a, b, c = (
                    1 + 0.8 * np.tanh((x - centre) ** degree @ mix)
                    for degree, mix in zip((1, 1, 2), mixes, strict=True)
                )
                return a**power * b / (1 + c) + width * c
            case "quadratic":
                return (x - centre) @ mixes[0] + (x - centre) ** 2 @ mixes[1]
            case "trend":
                return 0.3 * field + 3 * ridge
        return field

    values = raw(rng.random((500, inputs)))
    return lambda x: (raw(x) - values.mean()) / values.std()


SHAPES = ("smooth", "rough", "additive", "cusp", "threshold", "step", "power law", "trend", "formula")
RELATIONS = ("affine", "affine", "factor", "factor", "nonlinear", "shifted", "local fault", "useless")


def random_problem(seed: int) -> Problem:
    """One member of the family: 1 to 12 inputs, 3 to 60 high-fidelity rows, any shape, relation, noise and design."""
    rng = np.random.default_rng([2024, seed])
    inputs = int(rng.choice([1, 1, 2, 3, 5, 8, 12]))
    shape = rng.choice(SHAPES)
    relation = RELATIONS[seed % len(RELATIONS)]
    design = rng.choice(["uniform", "uniform", "skewed", "profile", "clusters"][: 3 if inputs < 3 else 5])
    high_rows = int(np.clip(rng.uniform(2, 6) * (inputs + 1) ** 0.8 * rng.choice([0.6, 1, 1.5]), 3, 60))
    high_rows = int(rng.integers(3, 9)) if design == "profile" else high_rows
    low_rows = min(int(high_rows * rng.uniform(3, 8)), 150)

    count = low_rows + high_rows + 200
    u = rng.random((count, inputs))
    batch = np.zeros(count)
    if design == "profile":  # every input follows one coordinate
        u = np.abs(rng.integers(2, size=inputs) - u[:, :1] ** rng.lognormal(0, 0.5, inputs))
    if design == "clusters":  # runs that share most of their settings, and an offset that no input explains
        group = rng.integers(20, size=count)
        u = 0.7 * rng.random((20, inputs))[group] + 0.3 * u[:, :1] * rng.random(inputs) + 0.02 * u
        batch = rng.normal(0, rng.uniform(0, 0.3), 20)[group]

    base = _shape(shape, inputs, rng)
    other = _shape(
        rng.choice([rng.choice(SHAPES), rng.choice(["trend", "quadratic"])]), inputs, rng, rng.choice([0.1, 0.5])
    )(u)
    high = base(u)
    gap = np.exp(rng.uniform(np.log(0.02), np.log(0.8)))
    high = (
        high - high.min() * rng.uniform(1, 1.5)
        if shape in ("threshold", "power law", "formula") or rng.random() < 0.3
        else high + rng.normal(0, 1.5)
    )
    match relation:
        case "affine":
            low = high + gap * other + rng.normal() * rng.choice([gap, 2])
        case "factor":
            low = high * np.exp(0.6 * gap * other)
        case "nonlinear":
            bend = [np.square, np.tanh, lambda f: np.exp(f / 2), lambda f: np.sin(1.5 * f)][rng.integers(4)]
            low = high
            high = bend(base(u)) * (1 + 0.5 * gap * other)
        case "shifted":
            low = base(u + 0.15 * gap * rng.normal(size=inputs)) + high.mean()
        case "local fault":
            low = high + 5 * gap * np.exp(-np.abs(u[:, 0] - rng.random()) / 0.1)
        case _:
            low = _shape(rng.choice(SHAPES), inputs, rng)(u) + rng.normal(1, 2)
    noise = rng.choice(["none", "none", "independent", "independent", "shared"])
    scatter = rng.normal(size=(3, count)) * np.exp(rng.uniform(np.log(0.02), np.log(0.3), (3, 1)))
    scatter *= np.array([noise != "none", noise != "none", noise == "shared"])[:, None]
    low = low + low.std() * (scatter[0] + scatter[2])
    high = high + high.std() * (scatter[1] + scatter[2] + batch)

    if seed % 5 == 0:  # a few low-fidelity runs go wrong
        low = low + low.std() * rng.normal(0, 2, count) * (rng.random(count) < 0.06)

    x = np.where(rng.random(inputs) < 0.6, np.exp(4 * u), u) if design == "skewed" else u + rng.normal(0, 1, inputs)
    layout = rng.choice(["nested", "tabulated", "apart"])  # tabulated: the test rows are in the low-fidelity table
    train = np.arange(high_rows) + (low_rows if layout == "apart" else 0)
    test = np.arange(high_rows, low_rows) if layout == "tabulated" else np.arange(count - 200, count)
    kind = {"shape": shape, "relation": relation, "design": design, "noise": noise, "layout": layout}
    return Problem([(x[:low_rows], low[:low_rows]), (x[train], high[train])], x[test], high[test], kind)


def _wavy(x: np.ndarray) -> np.ndarray:
    return (5 * x - 1.5) ** 2 * np.sin(11 * x - 3)


def noisy_problem(seed: int) -> Problem:
    """Ten precise rows above 80 whose noise is 25 times as large. Both have error bars."""
    rng = np.random.default_rng([3, seed])
    x_low = rng.random(80)
    x = np.linspace(0, 1, 10)
    cheap = (x_low, rng.normal(0.55 * _wavy(x_low) + 9 * x_low - 8.5, 0.5), np.full(80, 0.5))
    dear = (x, rng.normal(_wavy(x), 0.02), np.full(10, 0.02))
    test = np.linspace(0.02, 0.98, 200)
    return Problem([cheap, dear], test, _wavy(test), {})


def few_rows_problem(rows: int, seed: int) -> Problem:
    """A few random rows of a function that is large only near one end, above 12 cheap ones."""
    x_low = np.linspace(0, 1, 12)
    x = np.random.default_rng([4, seed]).random(rows)
    test = np.linspace(0.02, 0.98, 200)
    return Problem([(x_low, 0.55 * _wavy(x_low) + 9 * x_low - 8.5), (x, _wavy(x))], test, _wavy(test), {})


def pure_noise_problem(seed: int) -> Problem:
    """8 to 20 rows of random waves in 1 to 3 inputs, above 50 random numbers. Even seeds share their points."""
    rng = np.random.default_rng([5, seed])
    inputs = 1 + seed % 3
    rows = (8, 12, 20)[seed // 3 % 3]
    x = rng.random((570, inputs))
    waves = rng.normal(size=(inputs, 8)) * rng.uniform(2, 5) / inputs**0.5
    y = rng.normal(np.cos(x @ waves + rng.uniform(0, 7, 8)).sum(1) / 2, 0.05)
    train = np.arange(rows) + 50 * (seed % 2)
    return Problem([(x[:50], rng.normal(size=50)), (x[train], y[train])], x[70:], y[70:], {})


def threshold_flux(rows: int, seed: int, inputs: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A flux above a critical gradient that depends on every input, at two fidelities."""
    x = np.random.default_rng(seed).random((rows, inputs))
    threshold = 0.4 + 0.2 * np.sin(3 * x[:, 1:] @ np.linspace(1, 0.1, inputs - 1) / inputs**0.5)
    low = np.logaddexp(0, 10 * (x[:, 0] - threshold)) * (1 + 0.5 * np.cos(4 * x[:, 1] * x[:, 2]))
    return x, low, low * (1.3 - 0.3 * x[:, -1]) + 0.2 * x[:, 1]
