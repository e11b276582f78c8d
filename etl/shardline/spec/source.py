"""The `source` section."""

import io
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PrivateAttr,
    model_validator,
)

from shardline.formats.manifest import SplitName
from shardline.spec.base import PARSE, RUN, SYNC, Effect, Section, Texts, fault

WHITESPACE = "whitespace"
"""The `delimiter` of aligned columns: any run of spaces and tabs."""

FILES_KEY = "In place of `path`. Each entry overrides options."


class CellOptions(Section):
    """How text becomes values, in any kind of source."""

    null_values: Annotated[Texts, PARSE] = Field([], description="Cells that mean null, besides the empty one.")
    decimal: Annotated[Literal[".", ","] | None, PARSE] = Field(
        None, description="The decimal mark. Default: a point, if beyond doubt."
    )
    thousands: Annotated[str | None, PARSE] = Field(
        None, min_length=1, max_length=1, pattern=r"^[^0-9eE+-]*$", description="The mark between groups of digits."
    )
    currency: Annotated[Texts, PARSE] = Field([], description="Symbols to remove from numbers.")
    trim: Annotated[bool, PARSE] = Field(True, description="Remove spaces around values.")

    @property
    def has_numeric_markers(self) -> bool:
        """Whether one of `null_values` may be a number or a time, which has other spellings and may come typed."""
        return any(map(str.isdigit, "".join(self.null_values)))

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.thousands == (self.decimal or "."):
            raise fault("thousands", "this is also the decimal mark. Set `decimal` too.")
        return self


class SourceSection(CellOptions):
    """The keys of one kind of source."""

    kind: Annotated[str, SYNC]

    @property
    def trims(self) -> bool:
        """Whether all of its text is trimmed."""
        return self.trim

    def without_secrets(self) -> "SourceSection":
        """Made anew, which leaves out private attributes. Any key of a plug-in may be a secret."""
        if not type(self).__module__.startswith("shardline."):
            return SourceSection(kind=self.kind)
        return type(self).model_construct(**{key: value for key, value in self if key != "url"})


class FileEntry(CellOptions):
    path: Annotated[str, SYNC | PARSE, Effect.PLACE] = Field(min_length=1, pattern=r"^[^\x00]*$")
    split: Annotated[SplitName | None, PARSE, Effect.PLACE] = Field(
        None, description="Puts all rows of these files in one split."
    )


@dataclass(frozen=True)
class Place:
    """Where to look for files, and what holds there."""

    path: str
    split: SplitName | None
    options: "FileSource"


class FileSource(SourceSection):
    path: Annotated[str | None, SYNC, Effect.PLACE] = Field(
        None, min_length=1, pattern=r"^[^\x00]*$", description="A file, folder or glob: relative, gs:// or s3://."
    )
    files: Annotated[list[FileEntry], SYNC | PARSE, Effect.PLACE] = Field([], description=FILES_KEY)
    settle: Annotated[NonNegativeFloat, SYNC, Effect.PLACE] = Field(
        0, description="Seconds for which a file must be unchanged."
    )
    marker: Annotated[str | None, SYNC, Effect.PLACE] = Field(
        None, description="A file that says a drop is whole: `_SUCCESS`, `{name}.ok`."
    )
    mirror: Annotated[bool | None, SYNC] = Field(None, description="Whether a file that has gone takes its rows along.")
    append: Annotated[bool | None, SYNC] = Field(
        None, description="Whether a file's new version adds to the old one's rows, in place of replacing them."
    )

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (not self.files):
            raise fault("path", "give either `path` or `files`.")
        if self.mirror and self.append:
            raise fault("append", "a mirror has only the rows that its files have now. Remove one of the two keys.")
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


class TextOptions(CellOptions):
    encoding: Annotated[str | None, PARSE] = Field(None, description="Default: UTF-8, or what a byte order mark says.")

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise fault("encoding", "unknown encoding. Try utf-8, utf-16, latin-1 or cp1252.") from None
        return self


class CsvOptions(TextOptions):
    delimiter: Annotated[str | None, PARSE] = Field(
        None, description="Text, `tab`, or `whitespace`. Default: whichever of , ; | and tab splits the header."
    )
    quote: Annotated[Literal["double", "none"] | None, PARSE] = Field(
        None, description="`double`: quotes enclose cells. `none`: they are text. Default: double, if beyond doubt."
    )
    skip_rows: Annotated[NonNegativeInt | None, PARSE] = Field(
        None, description="Lines to skip. A title is skipped without it."
    )
    names: Annotated[list[str] | None, PARSE] = Field(
        None, min_length=1, description="Column names, for files without a header."
    )

    @model_validator(mode="before")
    @classmethod
    def _spelled_tab(cls, raw: Any) -> Any:
        return raw | {"delimiter": "\t"} if isinstance(raw, dict) and raw.get("delimiter") in (r"\t", "tab") else raw

    @model_validator(mode="after")
    def _readable(self) -> Self:
        mark = None if self.delimiter == WHITESPACE else self.delimiter
        if mark is not None and not re.fullmatch(r'[^"\r\n\0]{1,16}', mark):
            raise fault("delimiter", "give up to 16 characters, with no quote or line end, or `tab` or `whitespace`.")
        if mark is not None and re.fullmatch(r"[A-Za-z]{2,}|\\\w+", mark):
            raise fault("delimiter", 'give the characters themselves, such as ";", or "\\x01" in double quotes.')
        return self


class CsvEntry(FileEntry, CsvOptions):
    pass


class CsvSource(FileSource, CsvOptions):
    files: Annotated[list[CsvEntry], SYNC | PARSE, Effect.PLACE] = Field([], description=FILES_KEY)  # type: ignore[assignment]


class SqlSource(SourceSection):
    url: Annotated[str | None, SYNC, Effect.PLACE] = Field(
        None, repr=False, description="A SQLAlchemy URL. `${NAME}` reads the environment."
    )
    connection: Annotated[str | None, SYNC, Effect.PLACE] = Field(None, description="The id of an Airflow Connection.")
    table: Annotated[str | None, SYNC] = Field(None, min_length=1, description="`table` or `schema.table`.")
    query: Annotated[str | None, SYNC] = Field(None, min_length=1, description="A SELECT. It may bind :start and :end.")
    # It changes no row, so it is left out of every dump of the spec, and so of every fingerprint.
    connections: Annotated[int, RUN] = Field(
        4, ge=1, le=16, exclude=True, description="The most queries that run at once."
    )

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
    name: Annotated[str, SYNC, Effect.PLACE] = Field(
        "data", min_length=1, description="Names the drop. Data under the same name replaces it."
    )

    _data: Any = PrivateAttr(None)

    @property
    def data(self) -> Any:
        return self._data

    def holding(self, data: Any) -> Self:
        copy = self.model_copy()
        copy._data = data
        return copy


# The `source` keys of JSON Lines, workbooks and Delta tables.


class JsonLinesEntry(FileEntry, TextOptions):
    pass


class JsonLinesSource(FileSource, TextOptions):
    files: Annotated[list[JsonLinesEntry], SYNC | PARSE, Effect.PLACE] = Field([], description=FILES_KEY)  # type: ignore[assignment]


class ExcelOptions(CellOptions):
    sheet: Annotated[str | None, PARSE] = Field(
        None, min_length=1, description="Default: the one sheet that has the declared columns."
    )
    skip_rows: Annotated[NonNegativeInt | None, PARSE] = Field(
        None, description="Rows to skip. A title is skipped without it."
    )
    names: Annotated[list[str] | None, PARSE] = Field(
        None, min_length=1, description="Column names, for sheets without a header."
    )


class ExcelEntry(FileEntry, ExcelOptions):
    pass


class ExcelSource(FileSource, ExcelOptions):
    files: Annotated[list[ExcelEntry], SYNC | PARSE, Effect.PLACE] = Field([], description=FILES_KEY)  # type: ignore[assignment]

    @model_validator(mode="after")
    def _one_sheet_a_file(self) -> Self:
        paths = [entry.path for entry in self.files]
        for index, path in enumerate(paths):
            if path in paths[:index]:
                raise fault(("files", index), "a workbook gives one sheet. Save each sheet as a file of its own.")
        return self


class DeltaSource(SourceSection):
    path: Annotated[str, SYNC, Effect.PLACE] = Field(
        min_length=1, pattern=r"^[^\x00]*$", description="The table's folder: relative, gs:// or s3://."
    )
