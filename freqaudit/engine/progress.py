"""The progress bar, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from freqaudit.base.errors import printable

_SECONDS_BETWEEN_LOG_LINES = 30


class ProgressBar:
    def __init__(self, *, show: bool) -> None:
        self._progress = Progress(
            TextColumn("{task.description:<22}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=Console(stderr=True, highlight=False),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not show,
        )
        self._id = self._progress.add_task("", total=0)
        self._last_line = time.monotonic()

    @contextmanager
    def showing(self, name: str, total: int | None) -> Iterator[None]:
        self._progress.reset(self._id, description=name)
        self._progress.tasks[0].total = total
        self._last_line = time.monotonic()
        if self._progress.console.is_terminal:
            self._progress.start()
        try:
            yield
        finally:
            self._progress.live.stop()

    def say(self, lines: list[str]) -> None:
        for line in () if self._progress.disable else lines:
            self._progress.console.print(printable(line), markup=False, emoji=False, soft_wrap=True)

    def stage(self, name: str, remaining: int) -> None:
        """Start a stage, with a fresh estimate of all the work that is left."""
        self._progress.update(self._id, description=name, total=self._progress.tasks[0].completed + remaining)

    def skip(self, count: int) -> None:
        """Take work that an earlier run did off the total."""
        task = self._progress.tasks[0]
        self._progress.update(self._id, total=max((task.total or 0) - count, task.completed + 1))
        if count and not self._progress.disable:
            self._progress.console.print(f"{task.description}: {count:,} passes are stored already", markup=False)

    def advance(self, count: int) -> None:
        task = self._progress.tasks[0]
        # Totals are estimates: a bar that reached its total would stop its clock.
        total = max(task.total or 0, task.completed + count + 1)
        self._progress.update(self._id, advance=count, total=total)
        # A log file can't redraw a bar, so it gets a line now and then.
        in_log = not (self._progress.disable or self._progress.console.is_terminal)
        if in_log and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LOG_LINES and task.time_remaining:
            self._last_line = time.monotonic()
            left = timedelta(seconds=int(task.time_remaining))
            self._progress.console.print(f"{task.description}: {task.percentage:.0f}% done, {left} left", markup=False)
