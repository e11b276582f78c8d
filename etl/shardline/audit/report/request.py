"""What Airflow's tab asks for, and how its pages link to each other."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

from shardline.wording import Words


@dataclass(frozen=True)
class PageRequest:
    """The fields are the keys of a page's query."""

    view: Literal["health", "releases", "release", "compare", "partition"] = "health"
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

    def link(self, view: str, **query: object) -> str:
        return f"{self.address}?{urlencode({'view': view} | {key: value for key, value in query.items() if value})}"
