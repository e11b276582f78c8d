"""Workbooks. A sheet is written out as CSV, so titles, headers and row numbers are found as in any CSV file."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shardline.errors import UsageError
from shardline.sources.excel.sheets import kept_sheet
from shardline.sources.files import Files
from shardline.spec import Spec
from shardline.spec.source import ExcelSource
from shardline.wording import install_extra

if TYPE_CHECKING:
    import pyarrow as pa

    from shardline.columns.cell_edits import CellEditor
    from shardline.sources.base import RowNumbers
    from shardline.sources.sample import Sample


class ExcelFiles(Files):
    section = ExcelSource
    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    _corrections = ("no totals",)

    def read_file(self, file: Path, options: ExcelSource) -> Iterator["pa.Table"]:
        from shardline.sources.excel.cells import read_workbook

        _check_installed(self.spec)
        return read_workbook(file, options, self.spec.read_columns)

    def write_without(self, name: str, file: Path, rows: "RowNumbers", target: Path) -> bool:
        from shardline.sources.excel.cells import write_sheet_without

        options = cast(ExcelSource, self.options(name))
        write_sheet_without(file, options, self._in_file(name).read_columns, rows, target)
        return True

    def edit_cells(self, name: str, file: Path, editor: "CellEditor", target: Path) -> None:
        from shardline.sources.excel.cells import edit_sheet

        edit_sheet(file, cast(ExcelSource, self.options(name)), self._in_file(name).read_columns, editor, target)

    def all_cells(self, name: str, file: Path) -> Iterator["pa.Table"]:
        from shardline.sources.excel.cells import read_all_cells

        return read_all_cells(file, cast(ExcelSource, self.options(name)), self._in_file(name).read_columns)

    def holds_more_than_rows(self, file: Path) -> bool:
        return kept_sheet(file) is None

    def sample(self, scratch: Path) -> "Sample":
        from shardline.sources.excel.cells import open_workbook_for_sample
        from shardline.sources.sample import sample_files

        _check_installed(self.spec)
        opened = partial(open_workbook_for_sample, options=cast(ExcelSource, self.spec.source), scratch=scratch)
        return sample_files(self.spec, self._listing, scratch, opened)


def _check_installed(spec: Spec) -> None:
    if find_spec("python_calamine") is None:
        raise UsageError(f"{spec.source_place}: workbooks need a library. {install_extra('excel')}")
