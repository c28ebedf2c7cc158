"""What a fit says about its data: which inputs matter, and which rows do not fit."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from fusionlib.multifidelity.data.levels import Level
from fusionlib.multifidelity.gp.process import Sample

_SHUFFLED_POINTS = 512  # an index is then good to about a tenth of its value


def total_indices(predicted: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, seed: int) -> np.ndarray:
    """Sobol's total indices (d, k) of a function from (m, d) to (m, k), with each input drawn from `rows` (n, d)."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.choice(column, _SHUFFLED_POINTS) for column in rows.T])
    before = predicted(x)
    variance = np.where(before.var(0) > 0, before.var(0), np.inf)  # no input matters to a constant
    indices = []
    for column in range(x.shape[1]):
        shuffled = x.copy()
        shuffled[:, column] = np.roll(x[:, column], 1)
        indices.append(((predicted(shuffled) - before) ** 2).mean(0) / (2 * variance))
    return np.array(indices)


def outlying_rows(
    levels: Sequence[Level], features: Callable[[np.ndarray, int], np.ndarray], name: Callable[[int, int], str]
) -> pd.DataFrame:
    """The table of `Model.unexplained`, given the model's `features` for a level and the `name` of each output."""
    from fusionlib.multifidelity.gp.outliers import outliers  # a loaded model that only predicts can do without

    lines = []
    doubted: set[bytes] = set()  # a bad value below makes a good one above it look odd
    for number, level in enumerate(levels):
        z = features(level.x, number)
        beneath = frozenset(doubted)
        for k, y in enumerate(level.y.T):
            found = outliers(Sample(z, y, level.errors[:, k] ** 2))
            for row, expected, std in zip(found.rows, found.expected, found.std, strict=True):
                doubted.add(level.x[row].tobytes())
                stands_out = np.ptp(y) > 2 * np.ptp(np.delete(y, row))
                if stands_out or level.x[row].tobytes() not in beneath:
                    lines.append((number, name(number, k), level.label(row), y[row], expected, std))
    return pd.DataFrame(lines, columns=["level", "output", "row", "value", "expected", "std"])
