"""Chooses a workbook's sheet, and reads its cells."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.cell_edits import CellEditor
from shardline.columns.schema import REASON, ROW, VALUE, notes_of, with_column, with_notes
from shardline.errors import DataError
from shardline.sources.csv.cells import open_csv, open_for_sample, read_csv
from shardline.sources.csv.copies import edit_csv, write_csv_without
from shardline.sources.excel.export import UNCALCULATED
from shardline.sources.excel.sheets import Sheet, export_sheets, kept_sheet, write_sheet
from shardline.sources.sample import OpenedFile
from shardline.sources.text import text_chunks
from shardline.spec import Column
from shardline.spec.source import CsvOptions, ExcelOptions
from shardline.wording import listed

_EXPORTED_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:]{8}(\.[0-9]{6})?)?$"


def read_workbook(file: Path, options: ExcelOptions, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    with tempfile.TemporaryDirectory() as folder:
        _, sheet, notes = _chosen_sheet(file, options, columns, Path(folder))
        for table in read_csv(sheet, _as_csv(options), columns):
            _check_calculated(table)
            yield with_notes(_with_times(table, columns), notes + notes_of(table))
            notes = []


def read_all_cells(file: Path, options: ExcelOptions, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    with tempfile.TemporaryDirectory() as folder:
        yield from open_for_sample(_chosen_sheet(file, options, columns, Path(folder))[1], _as_csv(options)).tables


def write_sheet_without(
    file: Path, options: ExcelOptions, columns: Mapping[str, Column], rows: NDArray[np.int64], target: Path
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        name, sheet, _ = _chosen_sheet(file, options, columns, Path(folder))
        write_csv_without(sheet, _as_csv(options), columns, rows, kept := Path(folder, "kept"))
        write_sheet(name, b"".join(text_chunks(kept, None, 2**20, ())), target)


def edit_sheet(
    file: Path, options: ExcelOptions, columns: Mapping[str, Column], editor: CellEditor, target: Path
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        name, sheet, _ = _chosen_sheet(file, options, columns, Path(folder))
        edit_csv(sheet, _as_csv(options), columns, editor, kept := Path(folder, "kept"))
        write_sheet(
            editor.edited(None, name.encode()).decode() or "1", b"".join(text_chunks(kept, None, 2**20, ())), target
        )


def _chosen_sheet(
    file: Path, options: ExcelOptions, columns: Mapping[str, Column], folder: Path
) -> tuple[str, Path, list[str]]:
    """The name of the sheet to read, a file from which it can be read as CSV, and notes."""
    if name := kept_sheet(file, options.sheet):
        return name, file, []
    sheets = export_sheets(file, options, folder)
    sheet = _with_columns(_filled(sheets), _as_csv(options), columns)
    assert sheet.file
    return sheet.name, sheet.file, sheet.notes + ([] if options.sheet else _choice_notes(sheet, sheets))


def open_workbook_for_sample(file: Path, options: ExcelOptions, scratch: Path) -> OpenedFile:
    """Unless a sheet is named, it takes the longest."""
    sheets = _filled(export_sheets(file, options, Path(tempfile.mkdtemp(dir=scratch))))
    sheet, keys, notes = max(sheets, key=lambda sheet: sheet.rows), {}, []
    if others := [repr(other.name) for other in sheets if other is not sheet]:
        keys = {"sheet": sheet.name}
        notes = [f"read the longest sheet, {sheet.name!r}, and not {listed(others)}. Choose with --set sheet=NAME."]
    assert sheet.file
    opened = open_for_sample(sheet.file, _as_csv(options))
    tables = map(_check_calculated, opened.tables)
    return replace(
        opened, tables=tables, delimiter=None, keys=keys | opened.keys, notes=[*notes, *sheet.notes, *opened.notes]
    )


def _check_calculated(table: pa.Table) -> pa.Table:
    """A script saves formulas without results. Nulls in their place would pass for missing values."""
    for name in (name for name in table.column_names if name not in (ROW, REASON, VALUE)):
        if pa.types.is_string(table[name].type) and (at := pc.index(table[name], UNCALCULATED).as_py()) >= 0:
            row = f"row {table[ROW][at].as_py():,}: " if ROW in table.column_names else ""
            raise DataError(f"{row}{name}: its formula has no saved result. Open the workbook in Excel, and save it.")
    return table


def _as_csv(options: ExcelOptions) -> CsvOptions:
    shared = options.model_dump(include=set(CsvOptions.model_fields))
    return CsvOptions(**shared | {"delimiter": ",", "quote": "double", "decimal": options.decimal or "."})


def _filled(sheets: list[Sheet]) -> list[Sheet]:
    if not (filled := [sheet for sheet in sheets if sheet.rows]):
        names = listed([repr(sheet.name) for sheet in sheets])
        raise DataError(f"there is not even a header to read. Deliver it again, or set `sheet`: it has {names}.")
    return filled


def _with_columns(sheets: list[Sheet], options: CsvOptions, columns: Mapping[str, Column]) -> Sheet:
    """The one sheet that has the declared columns."""
    if len(sheets) == 1:
        return sheets[0]
    fitting, faults = [], {}
    for sheet in sheets:
        assert sheet.file
        try:
            open_csv(sheet.file, options, columns)
            fitting.append(sheet)
        except DataError as error:
            faults[sheet.name] = error
    if len(fitting) > 1:
        names = listed([repr(sheet.name) for sheet in fitting])
        raise DataError(f"its sheets {names} may each be the table. Choose one with `sheet`.")
    if not fitting:
        longest = max(sheets, key=lambda sheet: sheet.rows).name
        raise DataError(f"none of its sheets has the declared columns. Of the longest, {longest!r}: {faults[longest]}")
    return fitting[0]


def _choice_notes(chosen: Sheet, sheets: list[Sheet]) -> list[str]:
    others = [repr(sheet.name) for sheet in sheets if sheet is not chosen and (sheet.rows or not sheet.file)]
    if not others:
        return []
    return [f"read the sheet {chosen.name!r}, and not {listed(others)}. `sheet` names it without this note."]


def _with_times(table: pa.Table, columns: Mapping[str, Column]) -> pa.Table:
    """A column's `format` is for text, so cells that Excel holds as dates get their type here.

    A column of both stays text. Excel has then likely taken some days for months, so those are best quarantined.
    """
    for name in (name for name in table.column_names if name in columns and columns[name].format):
        if pc.all(pc.match_substring_regex(table[name], _EXPORTED_TIME)).as_py():
            with suppress(pa.ArrowInvalid):
                table = with_column(table, name, table[name].cast(pa.timestamp("us")))
    return table
