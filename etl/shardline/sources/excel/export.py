"""Writes a workbook's sheets as CSV files, and describes them as JSON on standard output.

It runs as a script, in a process of limited memory: calamine holds every cell of a sheet's rectangle, and aborts if
it cannot. So it imports nothing of Shardline.
"""

import csv
import json
import posixpath
import re
import resource
import sys
import zipfile
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

Cells = dict[int, dict[int, Any]]
"""Values by row and column, from 0."""

# An error's text, or a formula with no result. Calamine tells neither from a value.
_SUSPECT = re.compile(rb"""\bt=["']e["']|<(?:\w+:)?f[ >]""")
_CELL = re.compile(rb"<(?:\w+:)?c( [^>]*[^/>])>(.*?)</(?:\w+:)?c>", re.DOTALL)
_PLACE = re.compile(rb"""\br=["']([A-Z]{1,3})([0-9]+)["']""")
_TYPE = re.compile(rb"""\bt=["'](\w+)["']""")
_FORMULA = re.compile(rb"<(?:\w+:)?f(?: [^>]*[^/>])?>([^<]*)<")
# Excel's AutoSum and Subtotal add a range of the cell's own column, and a table's totals row names that column.
_SUM = re.compile(
    rb"=?(?:SUM\(|SUBTOTAL\([0-9]+, ?)\$?([A-Z]{1,3})\$?[0-9]+:\$?\1\$?([0-9]+)\)|=?SUBTOTAL\(1[01][0-9],\w*\[.*\]\)"
)
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula that has no saved result."""
_RESULT = re.compile(rb"<(?:\w+:)?v>([^<]+)<")


def export(file: str, folder: Path, wanted: str | None, decimal: str, width: int) -> list[dict[str, Any]]:
    """Exports the `wanted` sheet, or else the visible ones. The others are only named."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with open(file, "rb") as stream:
        workbook = CalamineWorkbook.from_filelike(stream)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    found = []
    for number, sheet in enumerate(sheets):
        entry: dict[str, Any] = {"name": sheet.name}
        if _plain(sheet.name) == _plain(wanted) if wanted else sheet.visible == SheetVisibleEnum.Visible:
            corrections, totals = _hidden_by_calamine(file, sheet.name)
            target = folder / f"{number}.csv"
            rows = _write(workbook.get_sheet_by_name(sheet.name), corrections, totals, target, decimal, width)
            entry |= {"file": str(target), "rows": rows, "totals": sorted(totals)}
        found.append(entry)
    return found


def _plain(name: str) -> str:
    return name.strip().casefold()


def _write(sheet: "CalamineSheet", corrections: Cells, totals: set[int], target: Path, decimal: str, width: int) -> int:
    """Writes rows from column A on, of at least `width` cells. Returns how many are not blank.

    A value that is merged over several rows is that of each.
    """
    left, filled, above = [""] * (sheet.start[1] if sheet.start else 0), 0, list[Any]()
    merged: dict[int, list[int]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in range(top + 1, min(bottom, sheet.end[0] if sheet.end else 0) + 1):
            merged.setdefault(row, []).append(column)
    with target.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        # Calamine's rectangle ends before the cells that it takes for empty.
        width = max(width, 1 + (sheet.end[1] if sheet.end else 0), *(1 + max(own) for own in corrections.values()))
        below = [()] * (max(corrections, default=-1) - (sheet.end[0] if sheet.end else -1))
        for row, values in enumerate(chain(sheet.iter_rows(), below)):
            cells: list[Any] = [*left, *values, *[""] * (width - len(left) - len(values))]
            for column, text in corrections.get(row, {}).items():
                cells[column] = text
            is_filled = any(cell != "" for cell in cells) and row + 1 not in totals
            for column in merged.get(row, ()):
                cells[column : column + 1] = above[column : column + 1]
            writer.writerow(
                [cell if type(cell) is str else _text(cell, decimal) for cell in cells] if is_filled else []
            )
            filled, above = filled + is_filled, cells
    return filled


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        if abs(value) >= 1e15:  # past its 15 digits Excel has zeros, so this must not pass for an exact id
            return format(Decimal(repr(value)).normalize(), "E").replace(".", decimal)
        return str(int(value)) if value.is_integer() else repr(value).replace(".", decimal)
    if isinstance(value, bool):
        return "true" if value else "false"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _hidden_by_calamine(file: str, sheet: str) -> tuple[Cells, set[int]]:
    """Of an .xlsx sheet, the cells that calamine misreads, and the numbers of the rows that add up those above them.

    Those cells are errors such as #DIV/0!, formulas without a result, and the zeros that XlsxWriter saves for one.
    """
    corrections: Cells = {}
    totals, zeros, has_results = set(), [], False
    for rows in filter(_SUSPECT.search, _sheet_xml(file, sheet)):
        for attributes, content in _CELL.findall(rows):
            if not _SUSPECT.search(attributes + content) or not (place := _PLACE.search(attributes)):
                continue
            kind, result, formula = _TYPE.search(attributes), _RESULT.search(content), _FORMULA.search(content)
            added = formula and _SUM.fullmatch(formula[1])
            if added and (not added[1] or (added[1] == place[1] and int(added[2]) < int(place[2]))):
                totals.add(int(place[2]))
            if not result:
                if not (kind and kind[1].lower().endswith(b"str")):
                    _correct(corrections, place[1], place[2], UNCALCULATED)
            elif kind and kind[1] == b"e":
                _correct(corrections, place[1], place[2], result[1].decode())
            elif result[1] == b"0":
                zeros.append(place.groups())
            else:
                has_results = True
    if zeros and not has_results and _awaits_calculation(file):
        for letters, number in zeros:
            _correct(corrections, letters, number, UNCALCULATED)
    return corrections, totals


def _correct(cells: Cells, letters: bytes, number: bytes, text: str) -> None:
    column = sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))
    cells.setdefault(int(number) - 1, {})[column - 1] = text


def _awaits_calculation(file: str) -> bool:
    """A script asks Excel to calculate all on opening, and Excel drops the request when it saves."""
    with zipfile.ZipFile(file) as archive:
        return bool(re.search(rb"""fullCalcOnLoad=["'](1|true)""", archive.read("xl/workbook.xml")))


def _sheet_xml(file: str, sheet: str) -> Iterator[bytes]:
    """A sheet's XML, in whole rows. Other formats than .xlsx give none."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        listed = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        [attributes] = [element.attrib for element in listed if element.get("name") == sheet]
        [link] = [value for key, value in attributes.items() if key.endswith("}id")]
        targets = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        [target] = [element.get("Target", "") for element in targets if element.get("Id") == link]
        with archive.open(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")) as stream:
            rest = b""
            while chunk := stream.read(2**22):
                rows, _, rest = (rest + chunk).rpartition(b"row>")
                yield rows


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (order["memory"] if hard < 0 else min(order["memory"], hard), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        print(
            json.dumps(
                {
                    "sheets": export(
                        order["file"], Path(order["folder"]), order["sheet"], order["decimal"], order["width"]
                    )
                }
            )
        )
    except BaseException as error:  # a panic in calamine is no Exception
        print(json.dumps({"error": type(error).__name__, "text": str(error), "errno": getattr(error, "errno", None)}))
