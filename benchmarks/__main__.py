"""Run benchmark modules, and rewrite their sections of docs/benchmarks.md."""

import argparse
import importlib
import inspect
import platform
import re
from pathlib import Path

import joblib
import pandas as pd
import psutil

from fusionlib.files import write_atomically
from fusionlib.markup import markdown_table
from fusionlib.provenance import versions

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
TITLES = {
    "regression_speed": "Regression: speed",
    "regression_accuracy": "Regression: accuracy",
    "regression_botorch": "Regression: accuracy beside BoTorch",
    "regression_transport": "Regression: transport models and poor cheap levels",
    "transitions_speed": "Paths and passage times: speed",
    "default_speed": "Default mean times, and refusals",
    "transitions_growth": "Transitions: at ten times the size",
    "hard_paths": "Paths: cycles, singular noise and weak damping",
    "simulation_speed": "Ramps and cycles: simulation",
    "transitions_accuracy": "Transitions: accuracy",
    "passage_reliability": "Transitions: stated errors",
    "pde_accuracy": "The PDE on hard cases",
    "landscape_speed": "Quasipotentials: speed",
    "scan_speed": "Scans and cycles",
    "interfaces": "Command line and report",
}
INTRODUCTION = """# Benchmarks

`make bench` measures everything on this page and rewrites it; `make bench ONLY=interfaces` does so for one section.
Peers are timed in the same run, on the same machine. The published data come from `FUSIONLIB_DATA` or are downloaded.
Rows where a peer does better are in bold. Each section ends with the versions that it measured.
"""
OUTCOMES = {True: "met", False: "MISSED", None: "–"}


def machine() -> str:
    """The hardware and the software, in a sentence each."""
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    processor = models[0] if models else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    software = ", ".join(f"{name} {version}" for name, version in versions("smt", "mfmodeling", "botorch").items())
    return f"Measured on {joblib.cpu_count()} cores of {processor}, {memory:.0f} GiB, {platform.system()}. {software}."


def measure_section(name: str) -> str:
    """Run one module, printing its rows as they come, and return its section without the heading."""
    module = importlib.import_module(f"benchmarks.{name}")
    rows = []
    for row in module.measure():
        result = f"**{row.result}: we lose**" if row.loses else row.result
        rows.append([row.job, row.ours, row.peer, result])
        print(" | ".join([*rows[-1], row.target, OUTCOMES[row.met]]), flush=True)
    table = markdown_table(pd.DataFrame(rows, columns=["Job", "Ours", "Peer", "Result"]), index=False)
    return f"{inspect.getdoc(module)}\n\n{table}\n\n{machine()}"


def rewrite_page(title: str, section: str) -> None:
    """Replace one section of the page and keep the others."""
    parts = re.split(r"^## (.*)\n", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE) if PAGE.exists() else []
    sections = dict(zip(parts[1::2], parts[2::2], strict=True)) | {title: section}
    kept = [f"\n## {heading}\n\n{sections[heading].strip()}\n" for heading in TITLES.values() if heading in sections]
    write_atomically(PAGE, INTRODUCTION + "".join(kept))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(TITLES)} (default: all)")
    names = parser.parse_args().names or list(TITLES)
    if unknown := [name for name in names if name not in TITLES]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(TITLES)}")
    for name in names:
        print(f"\n{TITLES[name]}", flush=True)
        rewrite_page(TITLES[name], measure_section(name))


if __name__ == "__main__":
    main()
