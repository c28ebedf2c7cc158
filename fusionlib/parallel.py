"""Independent tasks on local cores, or on the joblib backend that the caller has chosen (Dask, say)."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from fusionlib.progress import working
from fusionlib.threads import one_thread


def _run[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    with one_thread():
        return function(task)


def run_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    jobs: int = -1,
    progress: str = "working",
    prefer: Literal["processes", "threads"] = "processes",
) -> list[Result]:
    """`[function(task) for task in tasks]` on `jobs` workers (-1: all). A task carries its own seed.

    An enclosing `joblib.parallel_config` overrides `prefer` with its backend, and `jobs=-1` with its `n_jobs`.
    `progress` labels the bar that long work shows.
    """
    # Bound here, not passed through joblib: its Dask backend would scatter a large argument to one worker,
    # and lose it for good if that worker died.
    calls = [delayed(partial(_run, function, task))() for task in tasks]
    backend, configured_jobs = get_active_backend()
    if len(calls) < 2 or backend.nesting_level:  # inside a task, every core is already busy
        jobs = 1
    elif jobs == -1:
        jobs = configured_jobs or -1
    streams = backend.supports_return_generator
    # Threads share one BLAS setting: without this outer limit, the first task to end would lift it for the rest.
    with one_thread(), working(progress, len(calls)) as work:
        results = []
        for result in Parallel(n_jobs=jobs, prefer=prefer, return_as="generator" if streams else "list")(calls):
            results.append(result)
            work.advance()
        return results
