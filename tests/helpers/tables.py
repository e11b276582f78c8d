"""Writes rows in the formats of table sources."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter


def write_parquet(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file)
    return file


def json_lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def write_workbook(file, rows=None, at=(0, 0), options=None, **sheets):
    """`rows` are those of a sheet named Sheet1. The keywords name further sheets."""
    file.parent.mkdir(parents=True, exist_ok=True)
    defaults = {"default_date_format": "dd/mm/yyyy hh:mm", "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(file, defaults | (options or {})) as book:
        for name, content in (({"Sheet1": rows} if rows else {}) | sheets).items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(content, at[0]):
                sheet.write_row(number, at[1], row)
    return file


def mutated(data, random):
    """The bytes with a few changed, dropped, repeated or cut off."""
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(data) or 1)
        span = slice(at, at + random.randint(1, 8))
        match random.randrange(5):
            case 0:
                data[span] = random.randbytes(len(data[span]))
            case 1:
                del data[span]
            case 2:
                data[at:at] = data[span] * random.randint(1, 50)
            case 3:
                data[at:at] = random.choice([b'"', b"{", b"}", b"[", b"]", b"\\", b"\n", b"\r", b"\0", b"9e999", b"-"])
            case _:
                del data[max(at, len(data) * 3 // 4) :]
    return bytes(data)
