import pickle

import pytest

from shardline.errors import UsageError
from shardline.spec import load_spec
from tests.helpers.project import REPOSITORY

HEAD = "name: a\nsource: {kind: csv, path: a.csv}\n"


def load(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    return load_spec(tmp_path / "a.yaml")


def test_the_flights_spec_loads():
    assert load_spec(REPOSITORY / "schemas/flights.yaml").columns["late"].role == "label"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "colums: {x: int}", r"a.yaml:3: colums: unknown key. Did you mean 'columns'\?$"),
        (HEAD + "columns:\n  x: {type: int, transfrom: zscore}", r"a.yaml:4: columns.x.transfrom: .*'transform'"),
        (HEAD + "columns: {x: {type: integer}}", "columns.x.type: this should be 'int'"),
        (HEAD, "columns: this key is required"),
        ("name: a\nsource: {kind: xls}\ncolumns: {x: int}", "source.*kind"),
        ("name: a\nsource: {kind: csv, pth: x}\ncolumns: {x: int}", "source.pth: .*'path'"),
        ("name: ../a\nsource: {kind: csv, path: x}\ncolumns: {x: int}", "name: use up to"),
        ("name: données\nsource: {kind: csv, path: x}\ncolumns: {x: int}", "name: .*A-Z, a-z, 0-9, - and _ .ASCII"),
        (HEAD + "columns: {x: {type: string, transform: zscore}}", "columns.x.transform: zscore takes"),
        (HEAD + "columns: {x: {type: int, top_k: 3}}", "columns.x.top_k: .*vocabulary"),
        (HEAD + "columns: {x: {type: int, fill: abc}}", "columns.x.fill: 'abc' is not a valid int"),
        (HEAD + "columns: {x: {type: int, on_null: fill}}", "columns.x.on_null: .*`fill:`"),
        (HEAD + "columns: {x: {type: string, map: {a: b, b: c}}}", "columns.x.map: 'b' is both"),
        (HEAD + "columns: {x: int}\nkey: [y]", "key: 'y' is not in `columns`"),
        (HEAD + "columns: {x: int}\npartition: {column: x}", "partition.column: .*date or timestamp"),
        (HEAD + "columns: {x: date}\npartition: {column: x, timezone: Mars}", "partition.timezone: unknown"),
        (HEAD + "columns: {x: int}\nsplit: {hash: x, column: x}", "split: give one of"),
        (HEAD + "columns: {x: date}\npartition: {column: x}\nwindow: 1000000000", "window: the limit is 100,000"),
        (HEAD + "columns: {x: int}\nwindow: 3", "window: this key needs `partition`"),
        (HEAD + "columns: {x: int, x: float}", "a.yaml:3: the key 'x' is given twice"),
        (HEAD + "columns: [", "not valid YAML"),
        ("", "a spec is a mapping"),
    ],
)
def test_a_fault_names_file_and_key(tmp_path, text, message):
    with pytest.raises(UsageError, match=message) as raised:
        load(tmp_path, text)
    assert "a.yaml" in str(raised.value)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_yaml_words_stay_text(tmp_path):
    spec = load(
        tmp_path,
        "name: a\nsource: {kind: csv, path: a, null_values: [null, NULL, -999]}\n"
        "columns: {no: {type: string, transform: vocabulary, tokens: [NO, 00501, true], map: {yes: on}}}",
    )
    assert spec.source.null_values == ["null", "NULL", "-999"]
    assert spec.columns["no"].tokens == ["NO", "00501", "true"]
    assert spec.columns["no"].map == {"yes": "on"}


def test_no_password_is_described_or_quoted(tmp_path):
    text = "name: a\nsource: {kind: sql, url: 'postgresql://u:hunter2@h/d', table: t}\ncolumns: {x: int}\n"
    spec = load(tmp_path, text)
    assert "hunter2" not in f"{spec.describe()} {spec!r}"
    with pytest.raises(UsageError) as raised:
        load(tmp_path, text.replace("table: t}", "table: [t}"))
    assert "hunter2" not in str(raised.value)
