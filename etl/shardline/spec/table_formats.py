"""The `source` keys of JSON Lines, workbooks and Delta tables."""

from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from shardline.spec.base import fault
from shardline.spec.source import CellOptions, FileEntry, FileSource, SourceSection, TextOptions

_FILES = "In place of `path`. Each entry overrides options."


class JsonLinesEntry(FileEntry, TextOptions):
    pass


class JsonLinesSource(FileSource, TextOptions):
    files: list[JsonLinesEntry] = Field([], description=_FILES)  # type: ignore[assignment]


class ExcelOptions(CellOptions):
    sheet: str | None = Field(None, min_length=1, description="Default: the one sheet that has the declared columns.")
    skip_rows: NonNegativeInt | None = Field(None, description="Rows to skip. A title is skipped without it.")
    names: list[str] | None = Field(None, min_length=1, description="Column names, for sheets without a header.")


class ExcelEntry(FileEntry, ExcelOptions):
    pass


class ExcelSource(FileSource, ExcelOptions):
    files: list[ExcelEntry] = Field([], description=_FILES)  # type: ignore[assignment]

    @model_validator(mode="after")
    def _one_sheet_a_file(self) -> Self:
        paths = [entry.path for entry in self.files]
        for index, path in enumerate(paths):
            if path in paths[:index]:
                raise fault(("files", index), "a workbook gives one sheet. Save each sheet as a file of its own.")
        return self


class DeltaSource(SourceSection):
    path: str = Field(min_length=1, pattern=r"^[^\x00]*$", description="The table's folder: relative, gs:// or s3://.")
