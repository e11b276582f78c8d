"""Renders a page. Everything is escaped, and its policy allows no request."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

import jinja2
from rich.filesize import decimal

from shardline.audit.report.request import Tab
from shardline.spec import Partitioning
from shardline.wording import COMMAND_LINE, counted, listed, ranges, worded

_UNITS = {"day": timedelta(days=1), "hour": timedelta(hours=1), "minute": timedelta(minutes=1)}


def render_page(template: str, content: Any, tab: Tab | None, partitioning: Partitioning | None = None) -> str:
    """`content` is a dataclass, whose fields the template has by their names."""

    def partition_ranges(names: Iterable[str], most: int = 4) -> str:
        return ranges(names, partitioning.follows if partitioning else lambda *_: False, most)

    def dates(first: str, last: str) -> list[str]:
        """The first and the last date of some partitions, as Airflow's form takes them."""
        start, end = (partitioning.window_named(name) if partitioning else None for name in (first, last))
        if not (partitioning and start and end):
            return []
        return [
            str(time.astimezone(partitioning.zone).date()) for time in (start.start, end.end - timedelta.resolution)
        ]

    in_words = partial(worded, words=tab.words if tab else COMMAND_LINE)
    helpers = {"tab": tab, "worded": in_words, "ranges": partition_ranges, "dates": dates}
    return _environment().get_template(f"{template}.html").render(vars(content) | helpers)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardline.audit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
        "size": decimal,
        "counted": counted,
        "listed": listed,
        "minute": lambda timestamp: f"{timestamp[:10]} {timestamp[11:16]} UTC",
        "age": _age,
    }
    return environment


def _age(timestamp: str, now: datetime) -> str:
    age = now - datetime.fromisoformat(timestamp)
    unit = next((name for name, length in _UNITS.items() if age >= 2 * length), None)
    return f"{counted(age // _UNITS[unit], unit)} ago" if unit else "just now"
