import gzip
import io
import json
import random
import re
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.columns.parse import parse_table
from shardline.columns.schema import REASON, ROW
from shardline.errors import DataError
from shardline.sources import open_source
from shardline.sources.jsonl import cells
from shardline.sources.jsonl.cells import LINE, read_lines
from shardline.spec import Column, parse_spec
from shardline.spec.source import CellOptions
from tests.helpers.tables import json_lines, mutated

ROWS = [
    {"id": 1, "name": 'Zoë "Z"\u2028\\', "at": "2024-01-02T03:04:05Z", "tags": ["a", "b,c"], "home": {"city": "Oslo"}},
    {"id": 2**62 + 1, "name": None, "at": "2024-01-03T00:00:00+01:00", "tags": [], "home": None},
]
COLUMNS = {"id": "int", "name": "string", "at": "timestamp", "tags": "list[string]"}
COLUMNS["city"] = {"type": "string", "from": "home.city"}
VALUES = [
    (1, 'Zoë "Z"\u2028\\', datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC), ["a", "b,c"], "Oslo"),
    (2**62 + 1, None, datetime(2024, 1, 2, 23, tzinfo=UTC), [], None),
]
CLEAN = json_lines(ROWS)


def source_of(columns, **options):
    raw = {"name": "d", "source": {"kind": "jsonl", "path": "a"} | options, "columns": columns}
    return open_source(parse_spec(raw, Path("d.yaml")))


def typed(source, tables):
    return [row for t in tables for row in parse_table(t, source.spec.columns, source.spec.source, "UTC").to_pylist()]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The sound rows as tuples, and the others as (line, reason)."""
    file = tmp_path_factory.mktemp("jsonl") / "a"

    def read(data, columns=COLUMNS, **options):
        file.write_bytes(data if isinstance(data, bytes) else data.encode())
        rows = typed(source := source_of(columns, **options), source.read("a", file))
        sound = [tuple(row[name] for name in columns) for row in rows if not row["__reason"]]
        return sound, [(row["__row"], row["__reason"]) for row in rows if row["__reason"]]

    return read


RESPELLINGS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "blank lines and padding": b"\n \t\n" + CLEAN.replace(b"\n", b" \n\n  "),
    "joined files with marks": b"".join(b"\xef\xbb\xbf" + line for line in CLEAN.splitlines(True)),
    "rfc 7464": b"".join(b"\x1e" + line for line in CLEAN.splitlines(True)),
    "utf-16": CLEAN.decode().encode("utf-16"),
    "gzip": gzip.compress(CLEAN),
    "unescaped": json_lines(ROWS, ensure_ascii=False, separators=(",", ":"), sort_keys=True),
    "nulls left out": json_lines({k: v for k, v in row.items() if v is not None} for row in ROWS),
    "nan for null": CLEAN.replace(b"null", b"NaN"),
    "numbers as strings": json_lines(row | {"id": str(row["id"])} for row in ROWS),
    "keys in two cases": json_lines([ROWS[0], {key.title(): value for key, value in ROWS[1].items()}]),
    "flattened": json_lines([ROWS[0] | {"home": {"city": "no"}, "home.city": "Oslo"}, ROWS[1]]),
    "a key in another case beside it": json_lines([ROWS[0] | {"Name": "x"}, {"Name": "y"} | ROWS[1]]),
}


@pytest.mark.parametrize("name", RESPELLINGS)
def test_respellings_give_the_same_rows(read, name):
    assert read(RESPELLINGS[name]) == (VALUES, [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (json.dumps(ROWS), "begins with a JSON array.*jq -c"),
        (json.dumps(ROWS, indent=2), "begins with a JSON array"),
        ("\n".join(json.dumps(row, indent=2) for row in ROWS), "spread over several lines"),
        ("\n".join(map(repr, ROWS)), "no line of it is a JSON object.*row 1.*Python's quotes"),
        (CLEAN.replace(b"\n", b",\n"), "a comma follows"),
        ("id,name\n1,a\n", "no line of it is a JSON object.*check `kind`"),
        (CLEAN + b'{"name": "Zo\xeb"}\n', "line 3 is not valid utf-8.*`encoding`"),
        (CLEAN.replace(b'"name"', b'"nme"'), "no column 'name'. Did you mean 'nme'"),
        (CLEAN.replace(b'"city"', b'"cty"'), "no column 'home.city'. Did you mean 'home.cty'"),
        (gzip.compress(CLEAN)[:-9], "cannot be unpacked"),
    ],
)
def test_a_file_that_is_no_json_lines_is_refused_with_the_cause(read, data, cause):
    with pytest.raises(DataError, match=cause):
        read(data)


def test_half_an_emoji_becomes_the_replacement_character(read):
    lines = [r'{"t": "a \ud83d"}', r'{"t": "\ud83d\ude00 \\ud83d", "other": "\uDE00"}']
    assert read("\n".join(lines), {"t": "string"}) == ([("a \ufffd",), ("😀 \\ud83d",)], [])


def test_a_bad_line_is_quarantined_with_its_number_and_costs_no_other(read):
    bad = {
        '{"id": 2': "not closed on its line",
        '{"id": 3}{"id": 4}': "two objects",
        "[5]": "JSON, but not an object",
        '{"id": 6, "id": 7}': "id: the object has its key twice",
        '{"id": 1.23457e17}': "id: .*last digits may be lost",
        '{"id": {"a": 1}}': "id: not a valid int",
        '{"id": 8, "home": "unknown"}': "home: not a JSON object",
        '{"id": 9, "home": {"city": "\\u00g0"}}': "not valid JSON",
    }
    text = "\n".join(['{"id": 1, "home": {"city": "Oslo"}}', "", *bad, '{"id": 10, "x": 1, "x": 2}'])
    sound, faults = read(text, {"id": "int", "city": COLUMNS["city"]})
    assert sound == [(1, "Oslo"), (10, None)]
    assert [line for line, _ in faults] == list(range(3, 11))
    assert [
        reason for (_, reason), cause in zip(faults, bad.values(), strict=True) if not re.search(cause, reason)
    ] == []


def test_the_marks_of_numbers_hold_for_strings_alone(read):
    columns = {"x": "float", "xs": "list[float]", "words": {"type": "list[string]", "separator": "|"}}
    rows = [{"x": 1.125, "xs": [1.125, 2], "words": ["a|b"]}, {"x": "1.125,5", "xs": None, "words": "a|b"}]
    found = read(json_lines(rows), columns, decimal=",", thousands=".")
    assert found == ([(1.125, [1.125, 2.0], ["a|b"]), (1125.5, None, ["a", "b"])], [])


def test_numbers_as_other_programs_write_them(read):
    columns = {"x": "float", "xs": "list[float]", "ids": "list[int]", "y": {"type": "int", "from": "inner.y"}}
    rows = [
        {"x": "NaN", "xs": ["1.5", "NaN"], "ids": ["12", 3.0], "inner": json.dumps({"y": 1})},
        {"ids": [1.23457e17]},
        {"inner": {"y": 2.0**53}},
    ]
    sound, faults = read(json_lines(rows), columns)
    assert sound == [(None, [1.5, None], [12, 3], 1)]
    assert [(line, "last digits may be lost" in reason) for line, reason in faults] == [(2, True), (3, True)]


def test_fields_of_an_array_of_objects_make_a_list_and_truths_are_numbers(read):
    rows = [{"paid": True, "items": [{"price": 1.5}, {}, {"price": 2}]}, {"paid": 0, "items": []}, {"paid": False}]
    columns = {"paid": "int", "prices": {"type": "list[float]", "from": "items.price"}}
    assert read(json_lines(rows), columns) == ([(1, [1.5, None, 2.0]), (0, []), (0, None)], [])


TEXT = st.text(st.characters(categories=["Ll", "Nd", "Po", "Ps", "Cc", "So"], max_codepoint=0x33F), min_size=1)


@given(st.lists(st.tuples(st.integers(1 - 2**63, 2**63 - 1), st.floats(-1e38, 1e38), TEXT), min_size=1), TEXT)
def test_values_are_those_that_python_wrote(read, rows, key):
    columns = {"a": "int", "b": "double", "c": {"type": "string", "from": f"_{key}_c"}}
    data = json_lines(dict(zip(["a", "b", f"_{key}_c"], row, strict=True)) for row in rows)
    assert read(data, columns, trim=False) == (rows, [])


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_pieces_and_small_blocks_give_the_rows_of_the_whole(tmp_path, monkeypatch, end):
    data = b"\xef\xbb\xbf" + (json_lines(ROWS, ensure_ascii=False) + b"\nbad\n").replace(b"\n", end) * 6
    (file := tmp_path / "a").write_bytes(data)
    source = source_of(COLUMNS)
    whole = typed(source, source.read("a", file))
    monkeypatch.setattr(cells, "_CHUNK_BYTES", 97)
    pieces = source.pieces("a", file, 400)
    assert len(pieces) > 2
    assert [row["__row"] for row in whole[:4]] == [1, 2, 4, 5]
    assert typed(source, (t for piece in pieces for t in source.read_piece("a", io.BytesIO(data), piece))) == whole
    assert typed(source, source.read("a", file)) == whole


def test_short_lines_come_in_bounded_blocks_and_an_endless_one_is_refused(tmp_path):
    (file := tmp_path / "a").write_bytes(gzip.compress(b'{"x":1}\n' * 300_000))
    sizes = [len(table) for table in source_of({"x": "int"}).read("a", file)]
    assert (sum(sizes), max(sizes)) == (300_000, 131_072)
    file.write_bytes(gzip.compress(b'{"x":1}\n{"x":"' + b"a" * 70 * 2**20, 1))
    with pytest.raises(DataError, match="line 2 is longer than the limit of 64 MiB"):
        pa.concat_tables(source_of({"x": "int"}).read("a", file))


def test_any_damage_gives_rows_or_a_refusal_and_no_line_goes_uncounted(read):
    generator, refused = random.Random(19), 0
    for _ in range(100):
        data = mutated(CLEAN * 2, generator)
        try:
            sound, faults = read(data)
        except DataError:
            refused += 1
        else:
            assert len(sound) + len(faults) == sum(bool(line.strip(b" \0")) for line in data.splitlines())
    assert 0 < refused < 70


ODD_LINES = [
    "",
    '{"n": 1, "x": 2, "s": "a", "more": {"deep": [1]}}',
    '{"n": 1.0, "x": "2.5", "s": 3}',
    '{"n": true, "x": NaN, "s": "NaN"}',
    '{"n": 1, "x": Infinity, "s": " a "}',
    '{"n": 1, "x": 1e39, "s": ""}',
    '{"n": -999, "x": -999.0, "s": "-999"}',
    '{"n": 9223372036854775808, "x": 1, "s": "a"}',
    '{"n": -9223372036854775808, "x": 123456789012345678901234567890, "s": "a"}',
    '{"n": 1, "n": 2, "x": 1, "s": "a"}',
    '{"N": 7, "x": 1, "s": "a"}',
    '{"n": 1, "x": 1, "s": "\\ud83d"}',
    '{"n": 1, "x": 1, "s": "\\ude00 \\n \\u00e9"}',
    '{"n": 1, "x": 1, "s": "a"}{"n": 2, "x": 1, "s": "a"}',
    '{"n": 1, "x": 1, "s": "a",}',
    '{"n": 1, "x": 1,\n"s": "a"}',
    "{}",
    "[1]",
]


@pytest.mark.parametrize("odd", ODD_LINES)
def test_plain_lines_give_what_the_general_reading_gives(monkeypatch, odd):
    columns = {"n": Column(type="int"), "x": Column(type="float"), "s": Column(type="string")}
    options = CellOptions(null_values=["", "-999"])
    lines = [json.dumps({"n": n, "x": n / 7, "s": f"é{n}", "more": None}) for n in range(100)] + odd.splitlines()

    def rows():
        [cells] = read_lines([pa.table({LINE: lines, ROW: range(len(lines))})], columns, options)
        parsed = parse_table(cells, columns, options, "UTC")
        return cells["n"].type, parsed.select([*columns, REASON]).to_pylist()

    general = rows()
    monkeypatch.setattr("shardline.sources.jsonl.plain._FEWEST_LINES", 1)
    kind, plain = rows()
    assert plain == general[1]
    assert odd or (kind, general[0]) == (pa.int64(), pa.string())
