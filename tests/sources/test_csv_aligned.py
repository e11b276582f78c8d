import random

import pyarrow as pa
import pytest

from shardline.sources.csv import cells
from shardline.sources.csv.cells import read_csv
from shardline.sources.csv.copies import csv_pieces, read_csv_piece
from shardline.spec import Column
from shardline.spec.source import CsvOptions

COLUMNS = dict.fromkeys("abc", Column(type="string"))
ALIGNED = CsvOptions(delimiter="whitespace")


def rows_of(tables):
    rows = pa.concat_tables(tables, promote_options="default").to_pylist()
    return [(row["__row"], row.get("__reason") or [row[name] for name in COLUMNS]) for row in rows]


def aligned(generator, rows, ending):
    def gap(least):
        return "".join(generator.choices("  \t", k=generator.randint(least, 4)))

    def spelled(cell):
        return '"{}"'.format(cell.replace('"', '""')) if cell.split() != [cell] or cell[0] == '"' else cell

    return "".join(gap(0) + gap(1).join(map(spelled, row)) + gap(0) + ending for row in rows).encode()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("odd", [[], ["two  words", "a\n\tb", '"q"', ""], ['5"', "x y"]], ids=str)
def test_runs_of_spaces_part_the_cells_whole_or_in_pieces(tmp_path, monkeypatch, ending, odd):
    generator, file = random.Random(3), tmp_path / "copy"
    rows = [[str(n), *generator.choices(["1.5", "é,;", *odd], k=2)] for n in range(300)]
    file.write_bytes(aligned(generator, [["Title"], list(COLUMNS), *rows], ending))
    expected = list(enumerate(rows, 3))
    monkeypatch.setattr(cells, "_BLOCK_BYTES", 170)
    monkeypatch.setattr(cells, "_HEAD_BYTES", 170)
    assert rows_of(read_csv(file, ALIGNED, COLUMNS)) == expected

    pieces = csv_pieces(file, ALIGNED, COLUMNS, 500)
    assert len(pieces) > 5 or '5"' in odd  # a quote amid a cell has the rest read whole
    with file.open("rb") as stream:
        assert rows_of([t for piece in pieces for t in read_csv_piece(stream, piece, ALIGNED, COLUMNS)]) == expected


def test_a_row_with_a_gap_is_quarantined_and_not_shifted(tmp_path):
    (tmp_path / "copy").write_text('a  b  c\n1     3\n   \n"4 5" 6 7\n7  8  9  ')
    assert rows_of(read_csv(tmp_path / "copy", ALIGNED, COLUMNS)) == [
        (2, "too few cells for the 3 columns"),
        (4, ["4 5", "6", "7"]),
        (5, ["7", "8", "9"]),
    ]
    plain = CsvOptions(delimiter="whitespace", quote="none")
    assert rows_of(read_csv(tmp_path / "copy", plain, COLUMNS))[1][1].startswith("too many cells")
