"""Each test imports a small program afresh, as a new process would, with numba's cache left on disk."""

import importlib
import os
import subprocess
import sys
import tempfile

import pytest

from fusionlib.compiling import jit

PARTS = """
from typing import NamedTuple
import numpy as np
from fusionlib.compiling import jit
from demo_constants import DEEP

NAMED = 10
DOTTED = 100
TABLE = np.full(2000, 1000)

class Pair(NamedTuple):
    first: int; second: int

@jit()
def inner(x):
    return x + DEEP
"""
MAIN = """
import numpy as np
import demo_parts
from demo_parts import NAMED, TABLE, Pair, inner
from fusionlib.compiling import jit

@jit(fastmath={"reassoc", "contract"})
def total(pair: Pair):
    return inner(pair.first) + NAMED + demo_parts.DOTTED + TABLE[len(np.empty_like(TABLE)) // 2]
"""
FILES = {"demo_constants": "DEEP = 1\nUNUSED = 5\n", "demo_parts": PARTS, "demo_main": MAIN}
SUM = 1111  # of the four constants


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache misses edits within one second
    return tmp_path


def run():
    """The program's answer, and whether it came from the cache."""
    main = importlib.import_module("demo_main")
    answer = main.total(main.Pair(0, 7))
    for name in FILES:
        del sys.modules[name]
    return answer, bool(main.total.stats.cache_hits)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new", "change"),
    [
        ("demo_parts", "x + DEEP", "x - DEEP", -2),
        ("demo_parts", "NAMED = 10", "NAMED = 20", 10),
        ("demo_parts", "DOTTED = 100", "DOTTED = 200", 100),
        ("demo_parts", "first: int; second: int", "second: int; first: int", 7),
        ("demo_constants", "DEEP = 1", "DEEP = 2", 1),
    ],
)
def test_a_change_in_another_file_is_seen(folder, name, old, new, change):
    assert run() == (SUM, False)
    edit(folder / f"{name}.py", old, new)
    assert run() == (SUM + change, False)


def test_an_unrelated_edit_keeps_the_cache(folder):
    assert run() == (SUM, False)
    edit(folder / "demo_constants.py", "UNUSED = 5", "UNUSED = 6")
    assert run() == (SUM, True)


def test_code_runs_with_no_writable_folder(folder, monkeypatch):
    def read_only(*args, **kwargs):
        raise PermissionError

    # This is how numba tries each folder. Permissions would not stop a test that runs as root.
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    assert run() == run() == (SUM, False)
    assert not list(folder.rglob("*.nbi"))


def test_every_process_looks_for_the_same_cache_files(folder):
    code = "import demo_main; print(demo_main.total.__qualname__)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    names = {
        subprocess.check_output([sys.executable, "-c", code], env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(names) == 1


def test_a_name_defined_too_late_is_an_error():
    def early():
        return LATE  # noqa: F821

    with pytest.raises(NameError, match="LATE must be defined above early"):
        jit()(early)


def test_the_first_command_says_once_that_it_is_compiling(tmp_path):
    program = """
from fusionlib import cli
@cli.app.command()
def trial():
    from fusionlib.multifidelity.gp.decay import decay
    print(decay(0.0), decay(0))
cli.main()
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", program, "trial"], capture_output=True, text=True, env=environment)
        for _ in range(2)
    )
    assert first.stdout == second.stdout == "1.0 1.0\n"
    assert [line.split()[0] for line in first.stderr.splitlines()] == ["Compiling"]
    assert second.stderr == ""
