"""The `fusionlib` command."""

import io
import logging
import os
import signal
import sys
from typing import TextIO

import typer

from fusionlib.commands import notebooks, regression, transitions

_INTERRUPTED = 130  # the status by which a shell knows Ctrl-C

# Plain help: importing rich would double the time that `--help` takes.
app = typer.Typer(
    help="Rerun two fusion papers, and apply their methods to your own tables and models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    notebooks.report,
    notebooks.copy,
    regression.fit,
    regression.predict,
    regression.validate,
    regression.suggest,
    transitions.transitions,
):
    app.command()(command)


def main() -> None:
    """Run the command line. Bad input, or Ctrl-C, ends it with one line on stderr."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _interrupt)
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short would pass for a whole one.
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, sys.stdout.errors, closefd=False)
    notices = logging.getLogger("fusionlib")
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    try:
        app(prog_name="fusionlib")
    except (ValueError, OSError) as error:
        try:
            sys.stdout.flush()
        except OSError:
            _discard(sys.stdout)  # or Python would report the same failed write again as it exits
        sys.exit("Error: " + " ".join(str(error).splitlines()))
    finally:
        if signal.getsignal(signal.SIGINT) is _stop:
            sys.exit(_INTERRUPTED)


def _interrupt(*_: object) -> None:
    """Say one line, and unwind in silence, so that drafts are removed and workers stopped.

    Compiled code turns the KeyboardInterrupt into errors of its own, and its callbacks swallow it.
    """
    signal.signal(signal.SIGINT, _stop)
    os.write(sys.stderr.fileno(), b"Interrupted.\n")
    _discard(sys.stderr)
    sys.unraisablehook = lambda lost: _stop() if lost.exc_type is KeyboardInterrupt else None
    raise KeyboardInterrupt


def _stop(*_: object) -> None:
    os._exit(_INTERRUPTED)


def _discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
