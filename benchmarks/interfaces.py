"""Wall-clock time of whole commands, each in a new process, with compiled code cached except where the row says.

The tables have three inputs: 100 low rows, 20 high rows and 1,000 points, and then ten times as many of each. The
model is a double well that drives a chain, in 2 variables and then in 20. From the time of `predict` we also subtract
that of a process that only imports the third-party modules that the command imported; both take the median of seven
runs. The report and the tests run once, at default parameters.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from benchmarks.harness import Row, timed
from benchmarks.regression_problems import threshold_flux
from tests.transitions.models import chain_drifts

FUSIONLIB = str(Path(sys.executable).with_name("fusionlib"))
LIST_LIBRARIES = """
import atexit, sys
from fusionlib.cli import main
def list_libraries():
    modules = [name for name, module in sys.modules.items() if "site-packages" in str(vars(module).get("__file__"))]
    open("libraries.txt", "w").write(" ".join(name for name in modules if not name.startswith("fusionlib")))
atexit.register(list_libraries)
main()
"""
IMPORT_LIBRARIES = "for name in open('libraries.txt').read().split(): __import__(name)"
COLUMNS = ("--all-inputs", "--target=flux")
PREDICT = ("predict", "model.json", "points.csv")
ON_TABLES = {
    "`fusionlib fit`": ("fit", "low.csv", "high.csv", *COLUMNS),
    "`fusionlib predict`": PREDICT,
    "`fusionlib suggest`": ("suggest", "model.json", "points.csv"),
    "`fusionlib validate`, 5 splits": ("validate", "low.csv", "high.csv", *COLUMNS, "--splits=5"),
    "Notebook 09, 5 splits, with its page": (
        *("report", "09", "-p", "files", "low.csv,high.csv", "-p", "inputs", "None"),
        *("-p", "candidates", "points.csv", "-p", "splits", "5"),
    ),
}
ON_MODELS = {
    "`fusionlib transitions`": ("transitions", "chain.toml", "--eps=0.1"),
    "Notebook 10, with its page": ("report", "10", "-p", "model", "chain.toml"),
}


def seconds(folder: str | None, *command: str, repeats: int = 1) -> float:
    return timed(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), repeats)[0]


def write_tables(folder: str, size: int) -> None:
    for seed, (name, rows) in enumerate({"low": 100, "high": 20, "points": 1000}.items()):
        x, low, high = threshold_flux(rows * size, seed, inputs=3)
        table = pd.DataFrame(x, columns=list("abc")).assign(flux=low if name == "low" else high)
        table.to_csv(Path(folder, f"{name}.csv"), index=False)


def write_model(folder: str, size: int) -> None:
    variable = '[variables.{}]\ndrift = "{}"\nnoise = 1\nrange = [-2, 2]\n'
    Path(folder, "chain.toml").write_text("".join(variable.format(*each) for each in chain_drifts(2 * size).items()))


def growth(folder: str, jobs: dict[str, tuple[str, ...]], write: Callable[[str, int], None]) -> Iterator[Row]:
    taken = {}
    for size in (1, 10):
        write(folder, size)
        taken[size] = [seconds(folder, FUSIONLIB, *command) for command in jobs.values()]
    for job, small, large in zip(jobs, *taken.values(), strict=True):
        yield Row(job, f"{small:.1f} s, then {large:.1f} s", "–", f"grows {large / small:.1f}×", "–", None)


def beyond_imports(folder: str) -> Row:
    write_tables(folder, 1)
    seconds(folder, FUSIONLIB, *ON_TABLES["`fusionlib fit`"])
    seconds(folder, sys.executable, "-c", LIST_LIBRARIES, *PREDICT)
    imports = seconds(folder, sys.executable, "-c", IMPORT_LIBRARIES, repeats=7)
    taken = seconds(folder, FUSIONLIB, *PREDICT, repeats=7)
    beyond = f"{taken - imports:.2f} s beyond imports"
    return Row("`fusionlib predict`, small", f"{taken:.2f} s", "–", beyond, "under 0.5 s beyond", taken - imports < 0.5)


def first_command(folder: str) -> Row:
    command = (FUSIONLIB, "transitions", "maier_stein", "--eps=0.1")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "compiled"))}
    (first, run), (later, _) = (
        timed(lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True))
        for _ in range(2)
    )
    said = b"Compiling" in run.stderr
    job = "`fusionlib transitions maier_stein`, after installation and then again"
    result = "says that it is compiling" if said else "silent"
    return Row(job, f"{first:.0f} s, then {later:.1f} s", "–", result, "says so", said)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(folder, FUSIONLIB, "--help", repeats=7)
        yield Row("`fusionlib --help`", f"{taken:.2f} s", "–", "–", "under 0.3 s", taken < 0.3)
        yield beyond_imports(folder)
        yield from growth(folder, ON_TABLES, write_tables)
        yield first_command(folder)
        yield from growth(folder, ON_MODELS, write_model)

    taken = seconds(None, "make", "report")
    yield Row("`make report`", f"{taken:.0f} s", "–", "–", "under 300 s", taken < 300)
    taken = seconds(None, "make", "test")
    yield Row("`make test`", f"{taken:.0f} s", "–", "–", "under 240 s", taken < 240)
