"""Compile with numba, with a cache on disk that never serves stale code.

numba builds constants and called functions into the machine code, yet looks for changes only in the function's own
file. It names its cache files after the function, so `jit` adds to that name a digest of all that is built in.
"""

import builtins
import dis
import hashlib
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import is_jitted

# Threads may run compiled code side by side, and a division by zero gives infinity, as in NumPy.
DEFAULTS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
DIGEST_BYTES = 8  # enough to tell all versions of one function apart, and short enough for a file's name
ROUNDER = 1.5 * 2**52  # adding it rounds a float to a whole number, which it leaves in the lowest bits


class _Announcer(event.Listener):
    """Logs one line when a process first has to compile something of ours. The command line shows it."""

    said = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.said and compilation.data["dispatcher"].py_func.__module__.startswith("fusionlib."):
            self.said = True
            logging.getLogger(__name__).info("Compiling the solvers for this installation. Later runs are quicker.")

    def on_end(self, compilation: event.Event) -> None:
        """There is nothing to add."""


event.register("numba:compile", _Announcer())


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit(cache=True, **options)`. With no writable cache folder, each process compiles.

    The constants and functions that a compiled function uses must be defined above it, and an argument that is a
    named tuple must be annotated as one.
    """
    options = DEFAULTS | options

    def decorate(function: Any) -> Any:
        description = _describe((options, function, *_built_in(function)))
        digest = hashlib.blake2b(description.encode(), digest_size=DIGEST_BYTES).hexdigest()
        function.__qualname__ += f"_{digest}"
        dispatcher = njit(**options)(function)
        if is_jitted(dispatcher):  # NUMBA_DISABLE_JIT leaves it plain, for a debugger
            with suppress(RuntimeError):  # numba found no folder that it can write to
                dispatcher.enable_caching()
        return dispatcher

    return decorate


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The bytecode of a function, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _built_in(function: Any) -> list[Any]:
    """The values from outside a function that its machine code depends on."""
    known = vars(builtins) | function.__globals__ | {function.__name__: None}
    values: list[Any] = []
    for instruction in _instructions(function.__code__):
        name = instruction.argval
        if instruction.opname == "LOAD_GLOBAL":
            if name not in known:
                raise NameError(f"{name} must be defined above {function.__name__}, which is compiled with it")
            values.append(known[name])
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and values and isinstance(values[-1], ModuleType):
            values[-1] = getattr(values[-1], name)
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    annotations = inspect.get_annotations(function, eval_str=True)
    return [*values, *enclosed, function.__defaults__, annotations]


def _describe(value: Any) -> str:
    """Text that is the same in every process, and changes when the value does."""
    if is_jitted(value):
        return value.py_func.__qualname__  # which ends in its own digest
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    if isinstance(value, set):
        return repr(sorted(value))
    if isinstance(value, dict):
        return _describe(tuple(value.items()))
    if isinstance(value, tuple):
        return repr([getattr(value, "_fields", None), *map(_describe, value)])
    if isinstance(value, type) and hasattr(value, "_fields"):  # a named tuple's fields are compiled as positions
        return _describe((value._fields, inspect.get_annotations(value)))
    if inspect.isfunction(plain := inspect.unwrap(value)):
        return hashlib.blake2b(Path(inspect.getfile(plain)).read_bytes()).hexdigest()
    if inspect.isbuiltin(plain):  # NumPy's may print their address
        return f"{plain.__module__}.{plain.__qualname__}"
    return repr(value)
