"""Systems whose answers are known in closed form, and changes of coordinates that must not alter them."""

from dataclasses import dataclass

import numpy as np

from fusionlib import transitions as tr


def model(drifts, noise="1", span=(-2, 2), **options):
    """A system from a dictionary of drifts, with one noise and range for all variables unless given for each."""
    return tr.System(
        {
            name: tr.Variable(
                drift=drift,
                noise=noise[name] if isinstance(noise, dict) else noise,
                range=span[name] if isinstance(span, dict) else span,
            )
            for name, drift in drifts.items()
        },
        **options,
    )


def chain_drifts(dimension):
    """A double well in x0 and x1, which drives a chain of further variables. They do not act back on it."""
    return {"x0": "x0 - x0**3 + 0.2*x1"} | {f"x{k}": f"0.5*x{k - 1} - x{k}" for k in range(1, dimension)}


@dataclass
class Known:
    """A system with its quasipotential from `start`, and the prefactor of the mean time of a whole transition."""

    system: tr.System
    start: np.ndarray
    saddle: np.ndarray
    end: np.ndarray
    barrier: float
    prefactor: float

    def potential(self, points):
        return self.system.expression("V")(points)


def constructed(dimension, rotation=1.0, seed=0):
    """b = (−½ + R)∇V with unit noise and R antisymmetric: not a gradient, yet exp(−V/ε) is stationary.

    V is a double well in x0 with a curved valley. The prefactor is that of Eyring and Kramers, with the saddle's true
    unstable eigenvalue (Bouchet and Reygner, Ann. Henri Poincaré 17, 3499).
    """
    random = np.random.default_rng(seed)
    stiffness, bend = random.uniform(1, 3, dimension).tolist(), random.uniform(-0.4, 0.4, dimension).tolist()
    others = range(1, dimension)
    definitions = {f"y{i}": f"x{i} - ({bend[i]})*(x0**2 - 1)" for i in others}
    definitions["V"] = "(x0**2 - 1)**2/2" + "".join(f" + {stiffness[i]}*y{i}**2/2" for i in others)
    definitions["V0"] = "2*x0*(x0**2 - 1)" + "".join(f" - 2*({stiffness[i] * bend[i]})*x0*y{i}" for i in others)
    definitions |= {f"V{i}": f"{stiffness[i]}*y{i}" for i in others}
    upper = np.triu(random.choice([-1, 1], (dimension, dimension)), 1) * rotation / np.sqrt(2 * dimension)
    mixing = upper - upper.T - np.eye(dimension) / 2
    drifts = {f"x{i}": " + ".join(f"({m})*V{j}" for j, m in enumerate(row)) for i, row in enumerate(mixing.tolist())}
    start, saddle = -np.eye(dimension)[0], -np.array([0, *bend[1:]])
    unstable = np.linalg.eigvals(mixing @ np.diag([-2, *stiffness[1:]])).real.max()
    prefactor = 2 * np.pi / unstable * np.sqrt(2 / 4)
    return Known(model(drifts, definitions=definitions), start, saddle, -start, 0.5, prefactor)


def transformed(system, matrix, time=1.0):
    """The system in the coordinates z = matrix·x, with its unit of time made 1/`time` times as long."""
    names = [f"z{i}" for i in range(system.dimension)]

    def combine(row, terms):
        return " + ".join(f"({float(m)!r})*({term})" for m, term in zip(row, terms, strict=True) if m) or "0"

    old = list(system.variables.values())
    sigma = [v["noise"] if isinstance(v["noise"], list) else [v["noise"] if v is w else 0 for w in old] for v in old]
    inverse = {name: combine(row, names) for name, row in zip(system.names, np.linalg.inv(matrix), strict=True)}
    centre, half = matrix @ (system.lower + system.upper) / 2, np.linalg.norm(matrix * system.width / 2, axis=1)
    variables = {
        name: tr.Variable(
            drift=combine(row / time, [v["drift"] for v in old]),
            noise=[combine(row / np.sqrt(time), column) for column in zip(*sigma, strict=True)],
            range=(centre[i] - half[i], centre[i] + half[i]),
        )
        for i, (name, row) in enumerate(zip(names, matrix, strict=True))
    }
    definitions = system.definitions | inverse
    return tr.System(variables, parameters=system.parameters, definitions=definitions, calculus=system.calculus)


def rotated(system):
    """The system turned by 45° in its first two variables, and the matrix that maps points into it."""
    matrix = np.eye(system.dimension)
    matrix[:2, :2] = np.array([[1, -1], [1, 1]]) / np.sqrt(2)
    return transformed(system, matrix), matrix


def rescaled(system):
    """The system with variables scaled by 1e19 and 1e-3 and times by 1e-4, and the matrix that maps points into it."""
    matrix = np.diag(np.resize([1e19, 1e-3], system.dimension))
    return transformed(system, matrix, time=1e-4), matrix
