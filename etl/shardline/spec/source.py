"""The `source` section."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, NonNegativeFloat, NonNegativeInt, PrivateAttr, Tag, model_validator

from shardline.manifest import SplitName
from shardline.spec.base import Section, Texts, fault


class CellOptions(Section):
    """How text becomes values, in any kind of source."""

    null_values: Texts = Field([], description="Cells that mean null, besides the empty one.")
    decimal: Literal[".", ","] = "."
    thousands: str | None = Field(None, min_length=1, max_length=1)
    currency: Texts = Field([], description="Symbols to remove from numbers.")
    trim: bool = Field(True, description="Remove spaces around values.")

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.thousands == self.decimal:
            raise fault("thousands", "this is also the decimal mark. Set `decimal` too.")
        return self

    def reading(self) -> dict[str, Any]:
        """The settings that decide which values a copy gives, apart from where the source is."""
        return self.settings(*CellOptions.model_fields)


class CsvOptions(CellOptions):
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    encoding: str | None = None
    skip_rows: NonNegativeInt | None = Field(None, description="Lines above the header.")
    names: list[str] | None = Field(None, description="Column names, for files without a header.")

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise fault("encoding", "unknown encoding. Try utf-8, utf-16, latin-1 or cp1252.") from None
        return self

    def reading(self) -> dict[str, Any]:
        return self.settings(*CsvOptions.model_fields)


class FileEntry(CsvOptions):
    path: str = Field(min_length=1)
    split: SplitName | None = None

    def reading(self) -> dict[str, Any]:
        return self.settings(*CsvOptions.model_fields, "split")


class FileSource(CsvOptions):
    kind: Literal["csv"]
    path: str | None = Field(None, min_length=1, description="A file, folder or glob, relative to the spec.")
    files: list[FileEntry] = Field([], description="In place of `path`. Each entry overrides options.")
    settle: NonNegativeFloat = Field(0, description="Seconds for which a file must be unchanged.")
    marker: str | None = Field(None, description="A file that says a drop is whole: `_SUCCESS`, `{name}.ok`.")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (not self.files):
            raise fault("path", "give either `path` or `files`.")
        return self

    def entries(self) -> list[FileEntry]:
        """Each place to look, with the options that hold there."""
        shared = {key: getattr(self, key) for key in CsvOptions.model_fields}
        return [
            FileEntry.model_construct(**shared | entry.model_dump(exclude_unset=True))
            for entry in self.files or [FileEntry(path=self.path or "")]
        ]

    def reading(self) -> dict[str, Any]:
        return self.settings(*CsvOptions.model_fields, "files")


class SqlSource(CellOptions):
    kind: Literal["sql"]
    url: str | None = Field(None, repr=False, description="A SQLAlchemy URL. `${NAME}` reads the environment.")
    connection: str | None = Field(None, description="The id of an Airflow Connection.")
    table: str | None = Field(None, min_length=1, description="`table` or `schema.table`.")
    query: str | None = Field(None, min_length=1, description="A SELECT. It may bind :start and :end.")

    _written_url: str | None = PrivateAttr(None)

    @property
    def url_is_template(self) -> bool:
        """Not if `model_copy` set it, as for an Airflow Connection, whose password may hold `${`."""
        return self.url == self._written_url

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        self._written_url = self.url
        if (self.url is None) == (self.connection is None):
            raise fault("url", "give either `url` or `connection`.")
        if (self.table is None) == (self.query is None):
            raise fault("table", "give either `table` or `query`.")
        return self


def _section_of(raw: Any) -> str | None:
    kind = raw.get("kind") if isinstance(raw, dict) else getattr(raw, "kind", None)
    return {"csv": "<files>", "sql": "<sql>"}.get(kind) if isinstance(kind, str) else None


# Tags stand in angle brackets so that error messages can tell them from keys.
Source = Annotated[
    Annotated[FileSource, Tag("<files>")] | Annotated[SqlSource, Tag("<sql>")],
    Discriminator(_section_of, custom_error_type="kind", custom_error_message="set `kind` to csv or sql."),
]
