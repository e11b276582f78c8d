"""Consoles, progress bars and tables. Users' text is never read as markup or as control codes."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TextIO

from rich.console import Console
from rich.text import Text

from shardline.telemetry.progress import Advance, Progress, diverted

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Bars(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, message: str) -> None:
        say(self._console, message, style="dim")

    @contextmanager
    def step(self, description: str, total: int | None = None) -> Iterator[Advance]:
        if total == 0 or not self._console.is_terminal:
            yield lambda count: None
            return
        from rich import progress as bars  # late, like `Table`: a scheduled run shows neither

        count = [bars.MofNCompleteColumn()] if total else []
        columns = [bars.TextColumn("{task.description}"), bars.BarColumn(), *count, bars.TimeElapsedColumn()]
        with bars.Progress(
            *columns,
            console=self._console,
            transient=True,
            redirect_stderr=False,
            redirect_stdout=False,
            refresh_per_second=4,
        ) as display:
            task = display.add_task(description, total=total)
            yield lambda count: display.advance(task, count)


@contextmanager
def terminal(*, verbose: bool) -> Iterator[tuple[Console, Console]]:
    """Our own standard output and error. What libraries print, from C++ too, reaches neither unless asked."""
    with ExitStack() as stack:
        sink = sys.stderr if verbose else stack.enter_context(open(os.devnull, "w"))
        out, err = (stack.enter_context(diverted(stream, sink)) for stream in (sys.stdout, sys.stderr))
        yield _console(out), _console(err)


def say(console: Console, message: str, *, label: str = "", style: str = "") -> None:
    """Prints a line in a style. If it has a label, only the label gets the style."""
    text = Text.assemble((label + " ", style), plain(message)) if label else Text(plain(message), style)
    console.print(text, soft_wrap=True)


def say_each(console: Console, messages: Sequence[str], most: int, *, label: str, style: str) -> None:
    """Prints the messages. Of too many, one stands for all that differ only in numbers and dates."""
    groups: dict[str | int, list[str]] = {}
    for index, message in enumerate(messages):
        groups.setdefault(re.sub(r"\d+", "", message) if len(messages) > most else index, []).append(message)
    shown = list(groups.values())[:most]
    for first, *alike in shown:
        say(console, f"{first} ({len(alike):,} more like it.)" if alike else first, label=label, style=style)
    if len(messages) > most:
        rest = len(messages) - sum(map(len, shown))
        say(console, f"and {rest:,} more; --json lists all." if rest else "--json lists all.", label=label, style=style)


def show_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table, with columns of numbers aligned to the right."""
    from rich.table import Table

    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, name in enumerate(header):
        numeric = bool(rows) and all(type(row[index]) in (int, float) or row[index] is None for row in rows)
        table.add_column(Text(plain(name)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row))
    console.print(table)


def plain(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def minute(timestamp: str) -> str:
    """An ISO timestamp, to the minute."""
    return timestamp[:16].replace("T", " ")


def cell_text(value: object) -> str:
    if type(value) is int:
        return f"{value:,}"
    if type(value) is float:
        return f"{value:.4g}"
    return "" if value is None else plain(str(value))


def _console(file: TextIO) -> Console:
    if not file.isatty():
        return Console(file=file, highlight=False, width=200)
    return Console(file=file, highlight=False, width=os.get_terminal_size(file.fileno()).columns or None)
