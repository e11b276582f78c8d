"""What Airflow's tab asks for, and how its pages are cut and link to each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar
from urllib.parse import urlencode

from shardline.wording import Words


@dataclass(frozen=True)
class PageRequest:
    """The fields are the keys of a page's query."""

    view: Literal["health", "releases", "release", "compare", "partition", "rollback"] = "health"
    release: int | None = None
    """The default is the newest."""
    earlier: int | None = None
    """The release to compare it with."""
    partition: str = ""
    column: str = ""
    """A column's name, or a part of some."""
    page: int = 1
    whole: bool = False
    """Whether to chart all partitions of a long release."""


@dataclass(frozen=True)
class Tab:
    """Where the pages are served. A report in a file has none, and so no links."""

    address: str
    ingest_dag: str
    publish_dag: str
    words: Words
    """The fields of Airflow's forms, in place of the command line's flags."""
    script: str = ""
    notices: tuple[str, ...] = ()
    """Sentences for the top of the page."""
    blocked: tuple[str, ...] = ()
    """The partitions that were blocked by the run whose tab this is."""
    may_roll_back: bool = True
    """Whether the user may trigger the publish DAG."""

    def link(self, view: str, **query: object) -> str:
        return f"{self.address}?{urlencode({'view': view} | {key: value for key, value in query.items() if value})}"


# Cuts a long list into pages.

T = TypeVar("T")


@dataclass(frozen=True)
class Paging:
    page: int
    pages: int
    total: int


def page_of(items: Sequence[T], page: int, size: int) -> tuple[list[T], Paging]:
    """A number beyond either end gives the page at that end."""
    pages = max(-(-len(items) // size), 1)
    page = min(max(page, 1), pages)
    return list(items[(page - 1) * size : page * size]), Paging(page, pages, len(items))
