"""One progress bar for each long call, on a terminal and in Jupyter. `TQDM_DISABLE=1` turns them all off.

Work inside other work draws no bar of its own: it keeps the outer one moving, and is named at its end.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

QUIET_SECONDS = 2.0  # shorter work shows nothing
REDRAW_SECONDS = 0.2
_COUNTED = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}{postfix}]"
_OPEN_ENDED = "{desc} [{elapsed}{postfix}]"


class Work:
    """Something long, of `total` steps if that is known. Call `advance` after each."""

    def __init__(self, label: str, total: int | None) -> None:
        self.label = label
        self.total = total
        self.done = 0
        self._outer = _OUTERMOST.get()
        self._started = time.time()
        self._next_drawing = self._started + QUIET_SECONDS
        self._bar: Any = None

    def advance(self) -> None:
        self.done += 1
        if self._outer:
            self._outer.draw(f"{self.label} {self.done}" + (f"/{self.total}" if self.total else ""))
        else:
            self.draw()

    def draw(self, detail: str | None = None) -> None:
        """Show how far the work is, if it is time to. `detail` says what goes on inside the present step."""
        if time.time() < self._next_drawing:
            return
        self._next_drawing = time.time() + REDRAW_SECONDS
        if self._bar is None:
            self._bar = self._new_bar()  # no sooner: in Jupyter even a hidden bar costs milliseconds
        self._bar.n = self.done
        if detail is not None:
            self._bar.set_postfix_str(detail, refresh=False)
        self._bar.refresh()

    def _new_bar(self) -> Any:
        from tqdm.auto import tqdm  # in Jupyter this imports the widgets

        in_worker = threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process()
        silent = bool(in_worker or os.environ.get("TQDM_DISABLE"))
        layout = _COUNTED if self.total else _OPEN_ENDED
        # With None, tqdm draws nothing into a pipe or a file.
        bar = tqdm(desc=self.label, total=self.total, bar_format=layout, leave=False, disable=silent or None)
        bar.start_t = self._started
        return bar

    def close(self) -> None:
        if self._bar is not None:
            self._bar.n = self.total or self.done  # Jupyter keeps an unfinished bar, in red
            self._bar.close()


_OUTERMOST: ContextVar[Work | None] = ContextVar("outermost work", default=None)


@contextmanager
def working(label: str, total: int | None = None) -> Iterator[Work]:
    """A block, or as a decorator a function, within which all progress goes to one bar.

    >>> with working("adding", total=3) as work:
    ...     for _ in range(3):
    ...         work.advance()
    """
    with closing(Work(label, total)) as work:
        token = _OUTERMOST.set(_OUTERMOST.get() or work)
        try:
            yield work
        finally:
            _OUTERMOST.reset(token)


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """The items, each counted as a step of long work."""
    # Not `working`: a generator that is left unfinished would stay the outermost work for good.
    with closing(Work(label, len(items) if isinstance(items, Sized) else total)) as work:
        for item in items:
            yield item
            work.advance()


def still_working() -> None:
    """Keep the clock of the enclosing work's bar running, from a loop whose steps mean nothing to a user."""
    if work := _OUTERMOST.get():
        work.draw()
