"""What a benchmark module uses: its `measure()` yields `Row`s, and its docstring states its method."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One line of a table in docs/benchmarks.md. `loses` says that the peer does better.

    The `target`, and whether it is `met` (None if there is none), are printed during a run and stay off the page.
    """

    job: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool | None
    loses: bool = False


def timed[Result](function: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The median wall-clock seconds of `repeats` calls, and what the last one returned."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result
