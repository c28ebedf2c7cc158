"""Choosing notebooks, checking their parameters, and running them with papermill."""

import ast
import difflib
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import joblib
import nbformat

from fusionlib.provenance import commit, versions
from fusionlib.report.images import embed_images
from fusionlib.report.pages import Page, notebook_number

AT_ONCE = 2
# By run time at default parameters, so that no core idles while a long notebook finishes alone.
LONGEST_FIRST = (6, 3, 8, 10, 7, 5, 12, 11, 4, 9, 2, 1)
_SWITCH = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)


class NotebookError(ValueError):
    """A notebook did not run to its end."""


@dataclass(frozen=True)
class Run:
    """A notebook, the source of its default parameters, and the values that the user typed over them."""

    path: Path
    defaults: dict[str, str]
    parameters: dict[str, str]


def plan_runs(folder: Path, chosen: list[str], parameters: dict[str, str]) -> list[Run]:
    """The chosen notebooks, longest first, each with those of the parameters that it has."""
    defaults = {path: _default_parameters(path) for path in _choose(folder, chosen)}
    known = sorted({name for names in defaults.values() for name in names})
    for name in parameters:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"they have {', '.join(known) or 'none'}"
            raise ValueError(f"no chosen notebook has a parameter {name}; {hint}")
    runs = [
        Run(
            path, names, {name: _spelt(name, value, names[name]) for name, value in parameters.items() if name in names}
        )
        for path, names in defaults.items()
    ]
    rank = {number: place for place, number in enumerate(LONGEST_FIRST)}
    return sorted(runs, key=lambda run: rank.get(notebook_number(run.path.stem), -1))


def _spelt(name: str, value: str, default: str) -> str:
    """A value as papermill must see it. It takes `false` for text, which a notebook would take for true."""
    word = value.strip().lower()
    if default in ("True", "False"):
        if word not in _SWITCH:
            raise ValueError(f"the parameter {name} must be true or false, not {value!r}")
        return str(_SWITCH[word])
    is_text = default.startswith(("'", '"'))
    return word.title() if word in ("true", "false", "none") and not is_text else value


def _choose(folder: Path, chosen: list[str]) -> list[Path]:
    available = sorted(folder.glob("[0-9]*.ipynb"))
    if not available:
        raise ValueError(f"{folder} holds no notebook whose name starts with a number, such as 01_example.ipynb")
    paths = []
    for word in chosen:
        matches = [
            path
            for path in available
            if word in (path.stem, path.name) or (word.isdecimal() and int(word) == notebook_number(path.stem))
        ]
        if not matches:
            raise ValueError(f"there is no notebook {word}; choose from {', '.join(path.stem for path in available)}")
        paths += matches
    return paths or available


def _default_parameters(path: Path) -> dict[str, str]:
    # papermill's own inspection loses any line with a second "=", even in a comment.
    try:
        cells = nbformat.read(path, as_version=4).cells
        source = next((cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])), "")
        statements = ast.parse(source).body
    except (ValueError, SyntaxError, nbformat.ValidationError) as error:
        raise ValueError(f"cannot read notebook {path.stem} and its parameters: {error}") from error
    defaults = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                defaults[name] = ast.unparse(value)
    return defaults


def run_notebooks(runs: list[Run], scratch: Path, check: Callable[[Page], None]) -> list[Page]:
    """Run the notebooks in the working folder, two at a time, and `check` each page. A failure stops the rest."""
    cores = joblib.cpu_count()
    at_once = min(AT_ONCE, len(runs), cores)
    environment = _kernel_environment(scratch, cores // at_once)
    stop = threading.Event()
    print(f"Running {', '.join(run.path.stem for run in runs)}", file=sys.stderr)
    with ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(_execute, run, scratch, environment, stop) for run in runs]
        try:
            for future in as_completed(futures):
                check(future.result())
            return [future.result() for future in futures]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _kernel_environment(scratch: Path, cores: int) -> dict[str, str]:
    # Found before the user's own `python3` kernel, which may belong to another environment.
    kernel = scratch / "kernels" / "python3" / "kernel.json"
    kernel.parent.mkdir(parents=True)
    command = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel.write_text(json.dumps({"argv": command, "display_name": "Python 3", "language": "python"}))
    return {
        **os.environ,
        "JUPYTER_PATH": str(scratch),
        "TQDM_DISABLE": "1",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        # BLAS sums depend on the number of threads, so a notebook's share of the cores goes to tasks instead.
        **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"),
        **dict.fromkeys(["LOKY_MAX_CPU_COUNT", "NUMBA_NUM_THREADS"], str(cores)),
    }


def _execute(run: Run, scratch: Path, environment: dict[str, str], stop: threading.Event) -> Page:
    name, executed = run.path.stem, scratch / run.path.name
    log = executed.with_suffix(".log")
    # papermill reads its two paths as format strings.
    paths = [re.sub(r"[{}]", r"\g<0>\g<0>", str(path.resolve())) for path in (run.path, executed)]
    options = ["--kernel=python3", "--language=python", "--no-progress-bar", "--no-request-save-on-cell-execute"]
    options += [word for item in run.parameters.items() for word in ("-p", *item)]
    start = time.perf_counter()
    with log.open("wb") as output:
        command = [sys.executable, "-P", "-m", "papermill", *paths, *options]
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    while process.poll() is None:
        if stop.wait(0.05):
            process.kill()  # the kernel watches its parent, and follows
    if cause := _failure(executed, log, process.returncode):
        raise NotebookError(f"notebook {name} failed, and no report was written: {cause}")

    notebook = nbformat.read(executed, as_version=4)
    embed_images(notebook, run.path.parent)
    # JSON has no infinity or NaN, so those are recorded as text.
    typed = json.loads(json.dumps(notebook.metadata.papermill.parameters), parse_constant=str)
    notebook.metadata.fusionlib = {
        "parameters": typed,
        "seeds": {key: str(typed.get(key, default)) for key, default in run.defaults.items() if "seed" in key},
        "seconds": round(time.perf_counter() - start, 1),
        "finished": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "commit": commit(),
        "versions": versions(),
    }
    print(f"{name}: {notebook.metadata.fusionlib.seconds:.0f} s", file=sys.stderr)
    return Page(name, notebook)


def _failure(executed: Path, log: Path, status: int) -> str | None:
    # Read whatever the status: papermill counts a cell's `sys.exit()` as success, and skips the rest.
    for cell in nbformat.read(executed, as_version=4).cells if executed.exists() else []:
        for output in cell.get("outputs", []):
            if output.output_type == "error":
                return f"cell {cell.execution_count} raised {output.ename}: {output.evalue}"
    if status == 0:
        return None
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return "its kernel died" if "DeadKernelError" in last_line else last_line or f"papermill ended with status {status}"
