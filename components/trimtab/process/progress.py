"""Shows a run's progress on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

_PLAIN_PROGRESS_SECONDS = 30


class PlainReporter:
    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def started(self, step: str) -> None:
        self.say(step, "started")

    def say(self, step: str, text: str) -> None:
        self._last_line = time.monotonic()
        sys.stderr.write(f"{time.strftime('%H:%M:%S')} {step}: {printable(text)}\n")
        sys.stderr.flush()

    def advance(self, step: str, done: int, total: int, text: str) -> None:
        if time.monotonic() - self._last_line > _PLAIN_PROGRESS_SECONDS:
            self.say(step, f"{text}, {done / total:.0%}")

    def ended(self, step: str, text: str, is_good: bool) -> None:
        self.say(step, text)


class TerminalReporter(PlainReporter):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}

    def started(self, step: str) -> None:
        self._tasks[step] = self._bars.add_task(f"{step:<12}", total=None, note="")

    def say(self, step: str, text: str) -> None:
        self._bars.console.print(Text(f"  {step:<12} {printable(text)}", "dim"), soft_wrap=True)

    def advance(self, step: str, done: int, total: int, text: str) -> None:
        self._bars.update(self._tasks[step], completed=min(done, total * 0.999), total=total, note=text)

    def ended(self, step: str, text: str, is_good: bool) -> None:
        if step in self._tasks:
            self._bars.remove_task(self._tasks.pop(step))
        self._bars.console.print(Text.assemble(("✓", "green") if is_good else ("✗", "red"), f" {step:<12} {text}"))


@contextmanager
def reporter() -> Iterator[PlainReporter]:
    console = Console(stderr=True, highlight=False)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield PlainReporter()
        return
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, TextColumn("{task.fields[note]}"), console=console, transient=True) as bars:
        yield TerminalReporter(bars)


def printable(text: str) -> str:
    """Messages quote users' data, which must not be able to steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
