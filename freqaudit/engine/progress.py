"""The progress bar, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, Task, TaskProgressColumn, TextColumn, TimeRemainingColumn

from freqaudit.base.errors import printable

_SECONDS_BETWEEN_LOG_LINES = 30


class ProgressBar:
    """One bar, which each stage of the work uses in turn. Unless `show` is set, it prints nothing."""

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
        self._logged_at = time.monotonic()

    @property
    def _task(self) -> Task:
        return self._progress.tasks[0]

    @contextmanager
    def showing(self, name: str, total: int | None) -> Iterator[None]:
        """Show the bar from zero while the block runs. Without a total, it shows only that work goes on."""
        self._progress.reset(self._id, description=name)
        self._task.total = total  # `reset` would take None to mean the last total.
        self._logged_at = time.monotonic()
        if self._progress.console.is_terminal:
            self._progress.start()
        try:
            yield
        finally:
            self._progress.live.stop()

    def say(self, lines: list[str]) -> None:
        """Print lines above the bar."""
        if self._progress.disable:
            return
        for line in lines:
            self._progress.console.print(printable(line), markup=False, emoji=False, soft_wrap=True)

    def stage(self, name: str, remaining: int) -> None:
        """Start a stage, with a fresh estimate of all the work that is left."""
        self._progress.update(self._id, description=name, total=self._task.completed + remaining)

    def skip(self, count: int) -> None:
        """Take work that an earlier run did off the total."""
        task = self._task
        self._progress.update(self._id, total=max((task.total or 0) - count, task.completed + 1))
        if count and not self._progress.disable:
            self._progress.console.print(f"{task.description}: {count:,} passes are stored already", markup=False)

    def advance(self, count: int) -> None:
        """Count so much more of the work as done."""
        task = self._task
        # Totals are estimates: a bar that reached its total would stop its clock.
        total = max(task.total or 0, task.completed + count + 1)
        self._progress.update(self._id, advance=count, total=total)
        if not self._progress.disable and not self._progress.console.is_terminal:
            self._log_if_due(task)

    def _log_if_due(self, task: Task) -> None:
        """Print a line of progress now and then, since a log file can't redraw a bar."""
        is_due = time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES
        if is_due and task.time_remaining:
            self._logged_at = time.monotonic()
            left = timedelta(seconds=int(task.time_remaining))
            self._progress.console.print(f"{task.description}: {task.percentage:.0f}% done, {left} left", markup=False)
