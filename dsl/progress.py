"""A progress bar that appears only once a run has proved long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Callable[[str, int, int], None]]:
    """Yields `report(phase, done, total)`, where a total of 0 is an unknown one."""
    started = time.monotonic()
    bar: Any = None

    def report(phase: str, done: int, total: int) -> None:
        nonlocal bar
        if not enabled or time.monotonic() - started < QUIET_SECONDS:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            is_watched = console.is_terminal or console.is_jupyter  # a log needs no bar, and a pipe may close
            bar = stack.enter_context(Progress(console=console, transient=True, disable=not is_watched))
        # Each phase has a task of its own, since the time left is estimated from the task's pace so far.
        if bar.tasks and (bar.tasks[0].description != phase or bar.tasks[0].completed > done):
            bar.remove_task(bar.task_ids[0])
        if not bar.tasks:
            bar.add_task(phase, total=total or None)
        bar.update(bar.task_ids[0], completed=done, total=total or None)

    with ExitStack() as stack:
        yield report
