import io
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from shardline.columns.parse import parse_table
from shardline.columns.schema import notes_of
from shardline.errors import DataError, UsageError
from shardline.sources import excel, open_source
from shardline.spec import parse_spec
from tests.helpers.tables import mutated, write_workbook

HEADER = ["id", "price", "zip", "at", "paid"]
ROWS = [
    [1, 0.1 + 0.2, "00501", datetime(2024, 1, 2, 3, 4, 5), True],
    [10**14 + 1, 12, 'a,"b"\nc', date(2024, 2, 1), False],
]
COLUMNS = {"id": "int", "price": "double", "zip": "string", "at": "timestamp", "paid": "bool"}
VALUES = [
    (1, pytest.approx(0.3), "00501", datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC), True),
    (10**14 + 1, 12.0, 'a,"b"\nc', datetime(2024, 2, 1, tzinfo=UTC), False),
]


def read(file, columns=COLUMNS, **options):
    """The sound rows as tuples, the others as (row, reason, value), and the notes."""
    raw = {"name": "d", "source": {"kind": "excel", "path": "a"} | options, "columns": columns}
    source = open_source(parse_spec(raw, Path("d.yaml")))
    tables = list(source.read("a", file))
    rows = [r for t in tables for r in parse_table(t, source.spec.columns, source.spec.source, "UTC").to_pylist()]
    sound = [tuple(row[name] for name in columns) for row in rows if not row["__reason"]]
    faults = [(row["__row"], row["__reason"], row["__value"]) for row in rows if row["__reason"]]
    return sound, faults, [note for table in tables for note in notes_of(table)]


def by_openpyxl(file, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file


AS_TEXT = [
    [" 1", "0.3", "00501 ", "2024-01-02 03:04:05", "TRUE"],
    ["100000000000001", "12", ROWS[1][2], "2024-02-01", 0],
]
RESPELLINGS = {
    "clean": lambda file: write_workbook(file, [HEADER, *ROWS]),
    "another writer": lambda file: by_openpyxl(file, [HEADER, *ROWS]),
    "inline strings": lambda file: write_workbook(file, [HEADER, *ROWS], options={"constant_memory": True}),
    "dates from 1904": lambda file: write_workbook(file, [HEADER, *ROWS], options={"date_1904": True}),
    "away from the corner": lambda file: write_workbook(file, [HEADER, *ROWS], at=(3, 2)),
    "a title and blank rows": lambda file: write_workbook(file, [["Sales"], [], HEADER, ROWS[0], [], ROWS[1], [" "]]),
    "numbers as text": lambda file: write_workbook(file, [[f"{name.upper()} " for name in HEADER], *AS_TEXT]),
    "a remark beside it": lambda file: write_workbook(file, [HEADER, [*ROWS[0], None, "check"], ROWS[1]]),
    "among other sheets": lambda file: write_workbook(file, Notes=[["Read me"]], Data=[HEADER, *ROWS], Empty=[]),
}


@pytest.mark.parametrize("name", RESPELLINGS)
def test_respellings_give_the_same_rows(tmp_path, name):
    assert read(RESPELLINGS[name](tmp_path / "a"))[:2] == (VALUES, [])


def test_a_sheet_is_chosen_by_name_or_by_its_columns_and_never_by_chance(tmp_path):
    file = write_workbook(tmp_path / "a", Notes=[["hi"]], Jan=[HEADER, ROWS[0]], Feb=[[*HEADER, "x"], ROWS[1]])
    assert read(file, sheet="feb") == (VALUES[1:], [], [])
    assert "read the sheet 'Feb', and not 'Notes'" in read(file, {"x": "string"})[2][0]
    with pytest.raises(DataError, match=r"'Jan'.* 'Feb' may each be the table. Choose one with `sheet`"):
        read(file)
    with pytest.raises(DataError, match=r"no sheet 'Fev'. Did you mean 'Feb'"):
        read(file, sheet="Fev")
    with pytest.raises(DataError, match=r"none of its sheets.* no column 'prize'. Did you mean 'price'"):
        read(file, {"id": "int", "prize": "float"})


def test_errors_and_rounded_ids_are_quarantined_under_the_sheets_row_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a") as book:
        sheet = book.add_worksheet()
        sheet.write_row("AA3", ["id", "x"])
        sheet.write_column("AA4", [1, 2, 3, 4111111111111110])
        for cell, result in (("AB4", 7), ("AB5", "#DIV/0!"), ("AB6", "#N/A")):
            sheet.write_formula(cell, "=1/0", None, result)
    sound, faults, _ = read(tmp_path / "a", {"id": "int", "x": "float"}, null_values=["#N/A"])
    assert sound == [(1, 7.0), (3, None)]
    assert [(row, value) for row, _, value in faults] == [(5, "#DIV/0!"), (7, "4.11111111111111E+15")]


@pytest.mark.parametrize("write", [by_openpyxl, partial(write_workbook, options={"strings_to_formulas": True})])
def test_a_formula_that_was_never_calculated_refuses_the_file_if_its_column_is_read(tmp_path, write):
    file = write(tmp_path / "a", [["id", "x"], [1, 5], [2, "=A3*2"]])
    assert read(file, {"id": "int"}) == ([(1,), (2,)], [], [])
    with pytest.raises(DataError, match="row 3: x: its formula has no saved result"):
        read(file, {"id": "int", "x": "float"})
    with pytest.raises(DataError, match="row 3: id: its formula"):
        read(write(tmp_path / "b", [["id"], [1], ["=A2+1"]]), {"id": "int"})


def test_the_totals_of_a_table_and_the_subtotals_of_a_list_are_skipped(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a") as book:
        columns = [{"header": "shop"}, {"header": "x", "total_function": "average", "total_value": 1.5}]
        book.add_worksheet().add_table("A1:B4", {"data": [["a", 1], ["b", 2]], "columns": columns, "total_row": True})
    rows = [["shop", "x"], ["a", 1], ["East", "=SUBTOTAL(9,B2:B2)"], ["b", 2], ["All", "=SUM($B$2:$B$4)"]]
    for file, skipped in ((tmp_path / "a", "1 row of totals: 4."), (by_openpyxl(tmp_path / "b", rows), "3, 5.")):
        sound, faults, [note] = read(file, {"shop": "string", "x": "float"})
        assert (sound, faults, note.endswith(skipped)) == ([("a", 1), ("b", 2)], [], True), note


def test_names_count_from_column_a_though_the_outer_columns_are_empty(tmp_path):
    file = write_workbook(tmp_path / "a", [[None, 30]])
    assert read(file, dict.fromkeys("abc", "float"), names=list("abc"))[:2] == ([(None, 30, None)], [])


def test_two_sheets_of_one_file_are_refused():
    with pytest.raises(UsageError, match="a workbook gives one sheet"):
        read(None, path=None, files=[{"path": "a", "sheet": "Jan"}, {"path": "a", "sheet": "Feb"}])


def test_a_value_merged_over_rows_is_that_of_each(tmp_path):
    frame = pd.DataFrame({"shop": list("aab"), "day": [1, 2, 1], "sold": [5, 6, 7]})
    frame.set_index(["shop", "day"]).to_excel(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", {"shop": "string", "sold": "int"})[0] == [("a", 5), ("a", 6), ("b", 7)]


def test_format_and_decimal_are_for_cells_that_are_text(tmp_path):
    columns = {"day": {"type": "date", "format": "%d/%m/%Y"}, "x": "float"}
    for day in (date(2024, 2, 1), "01/02/2024"):
        file = write_workbook(tmp_path / "a", [["day", "x"], [day, 1.125], [day, "1.125,5"]])
        assert read(file, columns, decimal=",", thousands=".")[0] == [(date(2024, 2, 1), x) for x in (1.125, 1125.5)]


def test_a_date_that_is_formatted_as_a_number_gets_its_cure(tmp_path):
    [(_, reason, _)] = read(write_workbook(tmp_path / "a", [["day", "x"], [45361, 1]]), {"day": "date"})[1]
    assert "format the cells as dates" in reason


def test_what_is_no_workbook_or_past_the_limit_is_refused(tmp_path):
    (file := tmp_path / "a").write_text("id,price\n1,2\n")
    with pytest.raises(DataError, match=r"cannot be read as a workbook.*If it is CSV"):
        read(file)
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", HEADER)
        sheet.write("XFD1048576", "stray")
    with pytest.raises(DataError, match=r"over 2 GiB.*far from the table"):
        read(file)


def test_without_the_extra_its_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(excel, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"pip install '\.\[excel\]'"):
        read(tmp_path / "a")


def test_any_damage_gives_rows_or_a_refusal(tmp_path):
    whole = write_workbook(tmp_path / "a", [HEADER, *ROWS]).read_bytes()
    archive = zipfile.ZipFile(io.BytesIO(whole))
    parts = {name: archive.read(name) for name in archive.namelist()}

    def is_read(seed):
        generator, file = random.Random(seed), tmp_path / str(seed)
        if seed % 5 == 0:
            file.write_bytes(mutated(whole, generator))
        else:
            damaged = generator.choice([name for name in parts if name.startswith("xl/") and "theme" not in name])
            with zipfile.ZipFile(file, "w") as copy:
                for name, part in parts.items():
                    copy.writestr(name, mutated(part, generator) if name == damaged else part)
        try:
            return bool(read(file))
        except DataError:
            return False

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(is_read, range(40))) == {True, False}
