"""The `source` section."""

import io
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PrivateAttr,
    model_validator,
)

from shardline.formats.manifest import SplitName
from shardline.spec.base import Section, Texts, fault

WHITESPACE = "whitespace"
"""The `delimiter` of aligned columns: any run of spaces and tabs."""


class CellOptions(Section):
    """How text becomes values, in any kind of source."""

    null_values: Texts = Field([], description="Cells that mean null, besides the empty one.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark. Default: a point, if beyond doubt.")
    thousands: str | None = Field(
        None, min_length=1, max_length=1, pattern=r"^[^0-9eE+-]*$", description="The mark between groups of digits."
    )
    currency: Texts = Field([], description="Symbols to remove from numbers.")
    trim: bool = Field(True, description="Remove spaces around values.")

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.thousands == (self.decimal or "."):
            raise fault("thousands", "this is also the decimal mark. Set `decimal` too.")
        return self

    def reading(self) -> dict[str, Any]:
        """The settings that decide which values a copy gives, apart from where the source is."""
        return self.settings(*CellOptions.model_fields)


class SourceSection(CellOptions):
    """The keys of one kind of source."""

    kind: str

    @property
    def trims(self) -> bool:
        """Whether all of its text is trimmed."""
        return self.trim


class FileEntry(CellOptions):
    path: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    split: SplitName | None = Field(None, description="Puts all rows of these files in one split.")


@dataclass(frozen=True)
class Place:
    """Where to look for files, and what holds there."""

    path: str
    split: SplitName | None
    options: "FileSource"


class FileSource(SourceSection):
    path: str | None = Field(
        None, min_length=1, pattern=r"^[^\x00]*$", description="A file, folder or glob: relative, gs:// or s3://."
    )
    files: list[FileEntry] = Field([], description="In place of `path`. Each entry overrides options.")
    settle: NonNegativeFloat = Field(0, description="Seconds for which a file must be unchanged.")
    marker: str | None = Field(None, description="A file that says a drop is whole: `_SUCCESS`, `{name}.ok`.")
    mirror: bool = Field(False, description="A file that has gone takes its rows along.")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (not self.files):
            raise fault("path", "give either `path` or `files`.")
        for index, place in enumerate(self.places()):
            if place.options.thousands == (place.options.decimal or "."):
                raise fault(("files", index), "`thousands` is also the decimal mark here. Set both in this entry.")
        return self

    @property
    def trims(self) -> bool:
        return all(place.options.trim for place in self.places())

    def places(self) -> list[Place]:
        places = []
        for entry in self.files or [FileEntry(path=self.path or "")]:
            own = entry.model_dump(exclude_unset=True, exclude={"split"})
            places.append(Place(entry.path, entry.split, self.model_copy(update=own | {"files": []})))
        return places

    def reading(self) -> dict[str, Any]:
        return self.settings(*set(type(self).model_fields) - {"kind", "path", "settle", "marker", "mirror"})


class TextOptions(CellOptions):
    encoding: str | None = Field(None, description="Default: UTF-8, or what a byte order mark says.")

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise fault("encoding", "unknown encoding. Try utf-8, utf-16, latin-1 or cp1252.") from None
        return self


class CsvOptions(TextOptions):
    delimiter: str | None = Field(
        None, description="A character, `tab`, or `whitespace`. Default: whichever of , ; | and tab splits the header."
    )
    quote: Literal["double", "none"] | None = Field(
        None, description="`double`: quotes enclose cells. `none`: they are text. Default: double, if beyond doubt."
    )
    skip_rows: NonNegativeInt | None = Field(None, description="Lines to skip. A title is skipped without it.")
    names: list[str] | None = Field(None, min_length=1, description="Column names, for files without a header.")

    @model_validator(mode="before")
    @classmethod
    def _spelled_tab(cls, raw: Any) -> Any:
        return raw | {"delimiter": "\t"} if isinstance(raw, dict) and raw.get("delimiter") in (r"\t", "tab") else raw

    @model_validator(mode="after")
    def _readable(self) -> Self:
        mark = None if self.delimiter == WHITESPACE else self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise fault(
                "delimiter", "give one ASCII character other than a quote or a line end, `tab` or `whitespace`."
            )
        return self


class CsvEntry(FileEntry, CsvOptions):
    pass


class CsvSource(FileSource, CsvOptions):
    files: list[CsvEntry] = Field([], description="In place of `path`. Each entry overrides options.")  # type: ignore[assignment]


class SqlSource(SourceSection):
    url: str | None = Field(None, repr=False, description="A SQLAlchemy URL. `${NAME}` reads the environment.")
    connection: str | None = Field(None, description="The id of an Airflow Connection.")
    table: str | None = Field(None, min_length=1, description="`table` or `schema.table`.")
    query: str | None = Field(None, min_length=1, description="A SELECT. It may bind :start and :end.")
    # It changes no row, so it is left out of every dump of the spec, and so of every fingerprint.
    connections: int = Field(4, ge=1, le=16, exclude=True, description="The most queries that run at once.")

    _written_url: str | None = PrivateAttr(None)

    @property
    def url_is_template(self) -> bool:
        """Whether `${NAME}` is expanded. It is not in an Airflow Connection's URL, whose password may hold `${`."""
        return self.url == self._written_url

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        self._written_url = self.url
        if (self.url is None) == (self.connection is None):
            raise fault("url", "give either `url` or `connection`.")
        if (self.table is None) == (self.query is None):
            raise fault("table", "give either `table` or `query`.")
        return self


class MemorySource(SourceSection):
    name: str = Field("data", min_length=1, description="Names the drop. Data under the same name replaces it.")

    _data: Any = PrivateAttr(None)

    @property
    def data(self) -> Any:
        return self._data

    def holding(self, data: Any) -> Self:
        copy = self.model_copy()
        copy._data = data
        return copy
