"""Delimiters of several characters, and the row of totals."""

import csv
import io
import random

import pytest

from shardline.errors import UsageError
from shardline.sources import open_source
from shardline.sources.csv import cells
from shardline.spec import load_spec

TEXTS = dict.fromkeys("abc", "string")


def source_of(project, columns, **options):
    return open_source(load_spec(project.declare(columns, source={"kind": "csv", "path": "drops"} | options).spec))


def rows_of(tables):
    return [[row[name] for name in row if name[0] != "_"] for table in tables for row in table.to_pylist()]


def in_pieces(source, file, size):
    pieces = source.pieces("drops/a.csv", file, size)
    assert len(pieces) > 1
    with file.open("rb") as stream:
        return [row for piece in pieces for row in rows_of(source.read_piece("drops/a.csv", stream, piece))]


@pytest.mark.parametrize("mark", ["::", "|~|", "§", ", ", " +++$+++ ", "\t\t", "]^"])
def test_rows_are_those_that_pythons_reader_gives_for_one_character(project, monkeypatch, mark):
    draw, text = random.Random(mark), io.StringIO()
    parts = ["x", "é", '"', "\n", "\0", f"x{mark[0]}x" * (len(mark) > 1)]
    rows = [["v" + "".join(draw.choices(parts, k=3)) + "w" for _ in "abc"] for _ in range(200)]
    csv.writer(text, delimiter="\0", lineterminator="\n").writerows([list("abc"), *rows])
    file = project.drop("a.csv", text.getvalue().replace("\0", mark).encode())
    source = source_of(project, TEXTS, delimiter=mark, quote="double")
    expected = [[cell.replace("\0", mark) for cell in row] for row in rows]
    monkeypatch.setattr(cells, "_BLOCK_BYTES", 257)
    monkeypatch.setattr(cells, "_HEAD_BYTES", 257)
    assert rows_of(source.read("drops/a.csv", file)) == in_pieces(source, file, 500) == expected


def test_quotes_amid_a_cell_are_text_and_a_bad_row_keeps_its_delimiters(project):
    project.drop("a.csv", "a::b::c", '1::"Great Performances" Cats::x', '2::Up:"b::c"', "3::short")
    project.declare(TEXTS, source={"kind": "csv", "path": "drops", "delimiter": "::"}, max_quarantined=0.9).ingest()
    assert project.staged(*"abc") == [("1", '"Great Performances" Cats', "x"), ("2", 'Up:"b', 'c"')]
    assert "3::short" in str(project.quarantined())


@pytest.mark.heavy
def test_an_erasure_keeps_the_files_delimiter(project):
    project.drop("a.csv", "user::note", "ann-1::x", "bob-2::sent by ann-1", "cy-3::y")
    project.declare(
        {"user": "string", "note": "string"}, source={"kind": "csv", "path": "drops", "delimiter": "::"}
    ).run()
    assert project.erase("ann-1", purge=True, blank=True)["purged"]
    assert project.staged("user", "note") == [("bob-2", "sent by"), ("cy-3", "y")]


@pytest.mark.parametrize("mark", ["comma", r"\x01", '"', "x" * 17, ""])
def test_a_delimiter_that_cannot_be_meant_is_refused(project, mark):
    with pytest.raises(UsageError, match=r"source\.delimiter: give"):
        source_of(project, TEXTS, delimiter=mark)


SALES = [f"s{n},{n + 10},x" for n in range(30)]


@pytest.mark.parametrize("last", ["Total,735,", "Grand Total:,735,all", "Summe,,", ",735,", 'TOTAL,"9,999",\n\n,,'])
def test_a_row_of_totals_is_skipped_with_a_note(project, last):
    project.drop("a.csv", "shop,amount,kind", *SALES, last)
    result = project.declare({"amount": "int"}).ingest()
    assert project.staged("amount") == list(range(10, 40))
    assert result["notes"] == ["drops/a.csv: skipped row 32, which has the totals."]


@pytest.mark.parametrize("last", [["Total,12,x"], ["Total,3,x", "Total,900,x"], [",12,"], ["Total Wine,735,x"]])
def test_a_row_that_only_resembles_one_stays(project, last):
    project.drop("a.csv", "shop,amount,kind", *SALES, *last)
    assert project.declare({"amount": "int"}).ingest()["notes"] == []
    assert len(project.staged("amount")) == 30 + len(last)


def test_totals_are_skipped_in_the_last_piece_alone(project):
    file = project.drop("a.csv", "shop,amount,kind", *SALES * 3, "Total,2205,x")
    source = source_of(project, {"amount": "int"})
    assert (
        in_pieces(source, file, 200)
        == rows_of(source.read("drops/a.csv", file))
        == [[str(n)] for n in range(10, 40)] * 3
    )
