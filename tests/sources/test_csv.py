import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
import zipfile
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.columns.parse import parse_table
from shardline.columns.schema import notes_of
from shardline.errors import DataError
from shardline.sources.csv import cells
from shardline.sources.csv.cells import read_csv
from shardline.spec import Column
from shardline.spec.source import CsvOptions
from tests.helpers.project import SHARED_DATA

COLUMNS = {"id": "int", "zip_code": "string", "note": "string"}
TAG = re.compile(r"<\d+[abc]>")
SAMPLE = 'id,zip_code,note\n1,00501,"a\nb, c"\n9007199254740993,NA,café\n,None,"say ""hi"""\n'
ROWS = [(1, "00501", "a\nb, c"), (9007199254740993, "NA", "café"), (None, "None", 'say "hi"')]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Rows as tuples of values. `traced` puts the row number first, and gives a bad row's reason and text."""
    file = tmp_path_factory.mktemp("csv") / "copy"

    def read(content, columns=COLUMNS, traced=False, block=2**20, **keys):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        declared, options = {n: Column.model_validate(c) for n, c in columns.items()}, CsvOptions(**keys)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cells, "_BLOCK_BYTES", block)
            patch.setattr(cells, "_HEAD_BYTES", min(block + 100, 2**20))
            tables = [parse_table(table, declared, options, "UTC") for table in read_csv(file, options, declared)]
        rows = pa.concat_tables(tables).to_pylist() if tables else []
        keys = [("__reason", "__value") if row["__reason"] else columns for row in rows]
        return [(row["__row"],) * traced + tuple(row[key] for key in own) for row, own in zip(rows, keys, strict=True)]

    return read


@pytest.fixture
def notes(tmp_path):
    def notes(content, columns, **keys):
        (tmp_path / "copy").write_bytes(content.encode())
        declared = {name: Column.model_validate(column) for name, column in columns.items()}
        return [note for table in read_csv(tmp_path / "copy", CsvOptions(**keys), declared) for note in notes_of(table)]

    return notes


def saved(rows=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows or csv.reader(io.StringIO(SAMPLE)))
    return text.getvalue()


def zipped(*names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, SAMPLE)
    return packed.getvalue()


HEADER, BODY = SAMPLE.split("\n", 1)
TABLE = list(csv.reader(io.StringIO(SAMPLE)))
FORMS = {
    **{name: SAMPLE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{f"delimiter {d!r}": saved(delimiter=d) for d in ";\t|"},
    "crlf": saved(),
    "cr": saved(lineterminator="\r"),
    "no last line end": SAMPLE.rstrip(),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "gzip": gzip.compress(SAMPLE.encode()),
    "joined gzip": gzip.compress(SAMPLE[:30].encode()) + gzip.compress(SAMPLE[30:].encode()),
    "joined with headers": saved(TABLE[:2]) + "\ufeff" + saved(TABLE[:1] + TABLE[2:]),
    "bzip2": bz2.compress(SAMPLE.encode()),
    "xz": lzma.compress(SAMPLE.encode()),
    "zip": zipped("export/a.CSV", "README.txt", "__MACOSX/._a.csv"),
    "title": 'Sales, "final\n\nid\n' + SAMPLE,
    "excel's hint": "sep=;\n" + saved(delimiter=";"),
    "blank rows": f'\n{HEADER}\n\n,,\n , ,\n"","",""\n,\n{BODY}  \n,,,,\n\x1a',
    "header case": " ID ,Zip Code,NOTE\n" + BODY,
    "order and extras": saved([[c, "x", a, b] for a, b, c in TABLE]),
    "rows end in a delimiter": saved(TABLE[:1] + [[*row, ""] for row in TABLE[1:]]),
    "header ends in a delimiter": f"{HEADER},\n{BODY}",
    "spaces": SAMPLE.replace(',"', ', "').replace('"\n', '" \n').replace(",NA,", " , NA\u00a0, "),
    "spelled ints": SAMPLE.replace("\n1,", "\n1.0,").replace("9007199254740993", "9.007199254740993e15"),
    "decomposed": SAMPLE.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sample_saved_another_way_gives_the_same_rows(read, form):
    assert read(FORMS[form]) == ROWS


def test_declared_options(read):
    assert read(SAMPLE.encode("latin-1"), encoding="latin-1") == ROWS
    assert read(saved(delimiter="^"), delimiter="^") == ROWS
    assert read(saved(delimiter="\t"), delimiter="tab") == ROWS
    assert read(saved(TABLE[1:], delimiter=";"), names=list(COLUMNS)) == ROWS
    assert read("a,b,c\n" + BODY, names=list(COLUMNS), skip_rows=1) == ROWS
    assert read("x\n1,5\n", {"x": "float"}, decimal=",") == [(1.5,)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAMPLE.encode("latin-1"), f"line 4 is not valid utf-8, at byte {SAMPLE.index('é')}. Set `encoding`"),
        pytest.param(gzip.compress(SAMPLE.encode())[:-9], "cannot be unpacked", id="cut gzip"),
        (zipped("a.csv", "b.csv"), "it holds a.csv, b.csv"),
        (zipped("[Content_Types].xml", "xl/workbook.xml"), "spreadsheet"),
        (b"PAR1\x15\x04", "`kind: parquet`"),
        ("\n", "it is empty"),
        (BODY, "give `names`"),
        (saved(delimiter="^"), "`delimiter`"),
        ("Title\n" + SAMPLE.replace("note", "notes"), "no column 'note'. Did you mean 'notes'"),
        ("id,zip_code,note,note\n", "2 columns named 'note'"),
        ("a,b,c\n1,2,3\n4,5,6\n" + SAMPLE, "`skip_rows: 3`"),
        pytest.param(HEADER + ",x" * 20_000 + "\n", "over 20,000 columns", id="wide"),
    ],
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("a,b", "1,2", {"a": "int", "b": "int"}),
        ("a,b", "x,y", {"a": "string", "b": "string"}),
        ("a,b", "1,", {"a": "int", "b": "int"}),
        ("a,b,c,d", "1,x,,y", {"a": "int", "b": "string"}),
        ("a", "1", {"a": "int"}),
    ],
)
def test_rows_above_the_header_refuse_the_file(read, header, row, columns):
    with pytest.raises(DataError, match=r"header is in row 61, below what looks like data.*`skip_rows: 60`"):
        read("\n".join([*[row] * 60, header, *[row] * 10]), columns)


@pytest.mark.parametrize(
    ("title", "table", "columns"),
    [
        ("Station,Oslo\nUnit,mm\nYear,2024\n", "day,rain\n1,2\n", {"day": "int", "rain": "int"}),
        ("Report,Sales,,\nBy,Ann,,\nFor,Bo,,\n", "a,b,c,d\nw,x,y,1\n", {"a": "string", "d": "int"}),
        ("Sales\nMarch\nDraft\n", "a,b\nx,y\n", {"a": "string", "b": "string"}),
    ],
)
def test_a_title_is_skipped_with_a_note(read, notes, title, table, columns):
    assert read(title + table, columns) == read(table, columns)
    [note] = notes(title + table, columns)
    assert re.match(r"skipped 3 lines above the header as a title: '(Station|Report|Sales).*`skip_rows: 3`", note)
    assert notes(title + table, columns, skip_rows=3) == notes("\n,\n" + table, columns) == []


def test_a_row_taken_for_a_title_is_shown_even_if_none_follows(notes):
    assert "1 line above the header as a title: '7,8'" in notes("7,8\na,b\n", {"a": "int"})[0]


@pytest.mark.parametrize("kind", ["int", "string"])
@pytest.mark.parametrize(
    "second", ["id,qty,unit_price", "QTY,Unit Price,ID", '\ufeff"qty","id","unit_price"', "qty,id,x,unit_price"]
)
def test_a_second_header_in_another_order_refuses_the_file(read, kind, second):
    text = "id,unit_price,qty\n" + "1,20,3\n" * 40 + f"{second}\n2,3,20\n"
    with pytest.raises(DataError, match=r"row 42 is a second header.*Split the file"):
        read(text, dict.fromkeys(["id", "unit_price", "qty"], kind), block=64)


def test_a_second_header_is_found_wherever_it_would_misplace_values(read):
    renamed = ("a,b,c\n1,2,3\nb,a,z\n2,1,3\n", dict.fromkeys("abc", "int"))
    one_declared = ("a,b,c\nx,y,z\nb,a,c\ny,x,z\n", {"a": "string"})
    shorter_than_the_rows = ("a,b\n1,2,\nb,a\n2,1,\n".replace("1,2,\n", "1,2,\n" * 120), dict.fromkeys("ab", "int"))
    for text, columns in (renamed, one_declared, shorter_than_the_rows):
        with pytest.raises(DataError, match="second header"):
            read(text, columns)


def test_a_second_header_that_moves_no_declared_column_is_no_row(read):
    assert read("a,b,c\n1,x,y\nA,c,b\n2,y,x\n", {"a": "int"}) == [(1,), (2,)]


def test_text_that_happens_to_name_columns_is_data(read):
    columns = {"word": "string", "text": "string", "label": "int"}
    assert read("word,text,label\ntext,word,1\nword,text,0\n", columns) == [("text", "word", 1), ("word", "text", 0)]


QUOTING = {"id": "int", "text": "string", "label": "int"}
STRAY_QUOTES = 'id\ttext\tlabel\n1\tok\t1\n2\t"Well\t0\n3\tso\t1\n\n4\tbye"\t1\n5\t"hi"\t0\n'


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", "\t|")
def test_quotes_around_whole_rows_refuse_the_file_until_the_spec_decides(read, delimiter, ending):
    text = STRAY_QUOTES.replace("\t", delimiter).replace("\n", ending)
    with pytest.raises(DataError, match=r"row 3 has quotes around 3 lines.*`quote: none`.*`quote: double`"):
        read(text, QUOTING)
    as_text = [(1, "ok", 1), (2, '"Well', 0), (3, "so", 1), (4, 'bye"', 1), (5, '"hi"', 0)]
    assert read(text, QUOTING, quote="none") == as_text
    assert [row[0] for row in read(text, QUOTING, quote="double")] == [1, 2, 5]


def test_quotes_around_whole_rows_are_found_in_a_later_block(read):
    header, body = STRAY_QUOTES.split("\n", 1)
    with pytest.raises(DataError, match="row 53 has quotes around 3 lines"):
        read(header + "\n" + '0\t"a\nb"\t0\n' * 50 + body, QUOTING, block=16)


@pytest.mark.parametrize("typed", [True, False])
def test_with_commas_quotes_around_whole_rows_refuse_the_file(notes, typed):
    text, columns = STRAY_QUOTES.replace("\t", ","), QUOTING if typed else dict.fromkeys(QUOTING, "string")
    with pytest.raises(DataError, match=r"row 3 has quotes around 3 lines.*`quote: none`"):
        notes(text, columns)
    assert notes(text, columns, quote="double") == []


def test_stray_quotes_on_adjacent_lines_of_text_refuse_the_file(read):
    text, columns = 'user,note\nbo,"so good\nal,a screen of 15"\ndi,fine\n', {"user": "string"}
    with pytest.raises(DataError, match=r"row 2 has quotes around 2 lines.*`quote: none`"):
        read(text, columns)
    assert read(text, columns, quote="none") == [("bo",), ("al",), ("di",)]


def test_quoted_lines_without_a_rows_numbers_are_text(notes):
    assert notes('id,text\n1,"Dear Ann\nthanks, and\nsee you, soon"\n2,fine\n', {"id": "int", "text": "string"}) == []


def test_a_line_of_quoted_text_may_have_a_rows_commas_by_chance(notes):
    rows = [["text", "label"], ["Well, no\nthanks", 0], ["Good\nvalue", 1], ["Fast, cheap, fine\nbuy", 1]]
    assert notes(saved(rows), {"text": "string"}) == []


def test_an_endless_row_is_refused(read, monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELL_BYTES", 5000)
    with pytest.raises(DataError, match=r"row 3 is longer than the limit .* quote"):
        read(f'{HEADER}\n1,2,3\n1,2,"' + "1,2,3\n" * 2000, block=1000)


def test_bad_rows_keep_their_spreadsheet_numbers_and_cost_no_other_row(read):
    text = 'Title\na,b,c\n1,"x\ny",\n\n2\n3,x,y,z\n4,"open,\n5,5" nail,\n6,"Al" Y,\n,,extra\n'
    found = read(text, {"a": "int", "b": "string"}, traced=True)
    assert [row[0] for row in found] == [3, 5, 6, 7, 8, 9, 10]
    assert found[1] == (5, "too few cells for the 3 columns", "2")
    assert (found[2][1][:14], found[2][2]) == ("too many cells", "3,x,y,z")
    assert re.match("a quote is not closed where its cell ends.*`quote: none`", found[3][1])
    assert found[3][2] == '4,"open,'
    assert found[4:] == [(8, 5, '5" nail'), (9, 6, '"Al" Y'), (10, None, None)]


def test_a_value_after_the_closing_delimiter_is_one_too_many(read):
    found = read("a,b\n" + "1,2,\n" * 150 + "1,2,5\n", {"a": "int", "b": "int"})
    assert found[:-1] == [(1, 2)] * 150
    assert found[-1][1] == "1,2,5"


def test_a_lone_column_keeps_quoted_nulls_and_its_own_name(read):
    assert read('x\nx\n\n""\n', {"x": "string"}) == [("x",), (None,)]


@pytest.mark.parametrize(("text", "kind"), [("a;x\nq;7\nq;1.234\n", "float"), ("a,x\nq,7\nq,1.000\n", "int")])
def test_a_point_that_may_group_thousands_is_never_guessed(read, text, kind):
    with pytest.raises(DataError, match=r"row 3: x: '1\.\d+' is ambiguous.*`decimal.*`thousands"):
        read(text, {"x": kind})
    assert read(text, {"x": kind}, decimal=".")[1][0] < 2
    assert read(text, {"x": kind}, decimal=",", thousands=".")[1][0] >= 1000
    assert read(text + text[4:6] + "12.0\n", {"x": kind})[1][0] < 2


@pytest.mark.parametrize("cell", ["1,234", "1.234,5", "£1,234.50", "1 234", "12 EUR"])
def test_other_marks_name_their_keys(read, cell):
    [(reason, value)] = read(f"a;x\nq;{cell}\n", {"x": "float"})
    assert value == cell
    assert "`thousands`, `decimal` and `currency`" in reason


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the shared data is absent")
def test_csv_spectrum(read):
    files = sorted((SHARED_DATA / "csv_spectrum/csvs").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        expected = json.loads((file.parent.parent / "json" / f"{file.stem}.json").read_text())
        found = read(file.read_bytes(), dict.fromkeys(expected[0], "string"), trim=False)
        assert found == [tuple(value or None for value in row.values()) for row in expected], file.name


@given(
    st.lists(st.tuples(st.just("k"), st.text('aé," \r\n', max_size=9)), min_size=1, max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(50, 90),
    st.booleans(),
)
def test_rows_survive_any_block_edge(read, rows, ending, block, irregular):
    lines = [saved([row]).removesuffix("\r\n") for row in [("a", "b"), *rows * 20]]
    text = ending.join(lines).replace(ending + 'k,"', ending + ('k, "' if irregular else 'k,"'))
    found = read(text, {"a": "string", "b": "string"}, traced=True, block=block, trim=False, quote="double")
    assert found == [(number, a, b or None) for number, (a, b) in enumerate(rows * 20, 2)]


def test_fuzzed_files_give_rows_or_our_own_error(read):
    generator, outcomes = random.Random(5), set()
    seeds = [form if isinstance(form, bytes) else form.encode() for form in FORMS.values()]
    pieces = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b"", b" ", b"1e999", b"0x1"]
    for _ in range(600):
        content = bytearray(generator.choice(seeds))
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(content) + 1)
            content[at : at + generator.choice([0, 1, 5])] = generator.choice(pieces)
        try:
            numbers = [row[0] for row in read(bytes(content), traced=True)]
        except DataError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert numbers == sorted(set(numbers))
    assert outcomes == {"read", "refused"}


def test_damage_loses_and_repeats_no_row(read):
    """Each cell has a tag of its own, which must come out once: as a value, or in the text of a quarantined row."""
    generator, columns = random.Random(7), dict.fromkeys("abc", "string")
    pieces = ['"', '""', ",", ",,", "\n", "\r", "\r\n", " ", "", "\0", "\ufeff"]
    outcomes = Counter()
    for _ in range(600):
        endings = generator.choice([[""], ["", ", x", "\ny", ' "z"']])
        rows = [[f"<{row}{name}>{generator.choice(endings)}" for name in columns] for row in range(12)]
        body = saved(rows, lineterminator=generator.choice(["\n", "\r\n"]))
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(body) + 1)
            body = body[:at] + generator.choice(pieces) + body[at + generator.choice([0, 1, 5]) :]
        found = read("a,b,c\n" + body, columns, block=generator.choice([60, 2**20]), quote="double")
        texts = [text for row in found for text in row if text]
        assert sorted(tag for text in texts for tag in TAG.findall(text)) == sorted(TAG.findall(body)), body
        if '"' not in body:
            lines = [line for line in re.split("\r\n|\r|\n", body) if line.strip(", \ufeff")]
            assert len(found) == len(lines), body
            outcomes["counted"] += 1
        outcomes["quarantined"] += any(len(row) == 2 for row in found)
    assert min(outcomes["counted"], outcomes["quarantined"]) > 100


def test_a_header_that_the_rows_do_not_bear_out_gives_a_note_whose_cure_works(read, notes):
    short, columns = "b,c\nx,1,2\ny,3,4\n", {"b": "int", "c": "int"}
    assert re.search("one cell short.*all 3 columns in `names`.*`skip_rows: 1`", notes(short, columns)[0])
    assert read(short, columns, names=["a", "b", "c"], skip_rows=1) == [(1, 2), (3, 4)]
    double = "b,Likes,\n,tea,coffee\n1,y,n\n2,n,y\n"
    assert re.search("row 2 looks like the second row of its header.*`skip_rows: 2`", notes(double, {"b": "int"})[0])
    assert read(double, {"b": "int"}, names=["b", "tea", "coffee"], skip_rows=2) == [(1,), (2,)]
    assert notes(",b\nx,\ny,1\nz,2\n", {"b": "int"}) == notes("b,c,\n1,2,\n3,4,\n5,6,\n", columns) == []


def test_a_columns_null_values_replace_the_sources(read):
    columns = {
        "land": {"type": "string", "null_values": []},
        "n": "int",
        "m": {"type": "int", "null_values": ["-1"]},
        "xs": {"type": "list[string]", "separator": "|", "null_values": ["x"]},
        "day": {"type": "date", "format": "%d/%m/%y", "null_values": ["00/00/00"]},
    }
    found = read("land,n,m,xs,day\nNA,NA,-1,NA|x,00/00/00\nNO,1,NA,x,\n", columns, null_values=["NA"])
    assert found[0] == ("NA", None, None, ["NA", None], None)
    assert found[1][0].startswith("m: not a valid int")


def test_a_columns_null_word_casts_no_doubt_on_the_decimal_point(read):
    assert read("a;x\nq;9.999\nq;7\n", {"x": {"type": "int", "null_values": ["9.999"]}}) == [(None,), (7,)]


def test_a_columns_null_values_judge_the_lines_above_the_header(read):
    text = "1,-\n" * 5 + "a,b\n1,2\n"
    assert read(text, {"a": "int", "b": "int"}) == [(1, 2)]
    with pytest.raises(DataError, match="below what looks like data"):
        read(text, {"a": "int", "b": {"type": "int", "null_values": ["-"]}})
