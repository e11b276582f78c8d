"""The `source` keys of JSON Lines, workbooks and Delta tables."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from shardline.spec.base import PARSE, SYNC, Effect, fault
from shardline.spec.source import FILES_KEY, CellOptions, FileEntry, FileSource, SourceSection, TextOptions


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
