"""Ids, markers, units and text are found by their values, whatever the file."""

import random

import numpy as np
import pyarrow as pa
import pytest

from shardline.errors import DataError
from shardline.scaffold.numbers import are_ids, missing_markers
from tests.helpers.tables import json_lines, write_parquet

DRAW = np.random.default_rng(39)
WORDS = "the a river bridge grows under old cloud when why engine turns".split()  # noqa: SIM905


def sentence(draw):
    return " ".join(draw.choices(WORDS, k=9))


@pytest.mark.parametrize("mark", ["::", "|~|", "\x01"])
def test_an_unusual_delimiter_is_found(project, draft, mark):
    project.drop("a.dat", *(mark.join(map(str, [n % 7, f"A, {n % 3}", n * 0.37])) for n in range(100)))
    report = draft()
    assert (report["rows"], len(report["columns"]), project.raw["source"]["delimiter"]) == (100, 3, mark)


def test_a_name_with_the_word_id_is_an_id_unless_it_counts_them(table, draft):
    table(**{"user_id:token": lambda n: n * 7 % 20, "item_id_count": lambda n: n * 11 % 50})
    columns = draft()["columns"]
    assert [keys["transform"] for keys in columns.values()] == ["vocabulary", "zscore"]


def test_ids_are_told_from_amounts_by_their_counts_and_runs():
    popular = DRAW.choice(DRAW.permutation(500) + 1, 60_000, p=(ranks := 1 / np.arange(1, 501)) / ranks.sum())
    uneven = DRAW.choice(300, 30_000, p=DRAW.dirichlet(np.ones(300)))
    grouped = np.repeat(DRAW.choice(10**5, 300, replace=False), DRAW.integers(1, 9, 300))
    panel = np.repeat(np.sort(DRAW.choice(10**4, 200, replace=False)), 8)
    assert [are_ids(numbers) for numbers in (popular, uneven, grouped, panel)] == [True] * 4
    minutes = DRAW.exponential(40, 200_000).astype(int)
    rounded = np.where(DRAW.random(len(minutes)) < 0.6, minutes // 5 * 5, minutes)
    amounts = [
        minutes,
        rounded,
        minutes * 2,
        np.sort(minutes[:2000]),
        DRAW.integers(0, 101, 5000),
        DRAW.poisson(3, 999),
    ]
    assert [are_ids(numbers) for numbers in amounts] == [False] * 6


def test_markers_are_told_from_extreme_values():
    def column(values, marker=None, count=20):
        return pa.array([*values, *[marker] * count])

    warm, days = DRAW.normal(10, 9, 300).round(1), DRAW.integers(0, 30, 300)
    marked = {
        "a": column(warm, -200),
        "b": column(warm * 2, -200),
        "c": column(days, 999, 2),
        "d": column(days, -1, 90),
    }
    assert missing_markers(marked) == {"a": "-200", "b": "-200", "c": "999", "d": "-1"}
    plain = {
        "zeros": column(days + 200, 0),
        "delay": column(days - 1),
        "capped": column(days, 30, 90),
        "once": column(days, 9999, 1),
    }
    assert missing_markers(plain | {"sign": column(days % 3 - 1), "zeros_too": column(warm + 900, 0)}) == {}


def test_a_marker_is_null_in_the_staged_rows(project, table, draft):
    table(gas=lambda n: -200 if n % 6 == 0 else n * 37 % 101 / 10)
    report = draft()
    assert "Read as null: gas (-200)" in report["said"]
    assert sum(missing for missing in project.staged("gas_missing")) == 34


def test_numbers_lose_their_unit_and_codes_keep_their_letters(project, table, draft):
    table(
        power=lambda n: "null bhp" if n % 20 == 0 else f"{n * 7 % 90 + 0.5} bhp",
        engine=lambda n: f"{n * 13 % 40 * 50}CC",
        term=lambda n: f"{36 + n % 2 * 24} months",
        seat=lambda n: f"{n % 11}{'ABCD'[n % 4]}",
        mileage=lambda n: f"{n % 37}.5 {'km/kg' if n % 9 else 'kmpl'}",
    )
    report = draft()
    assert [keys["type"] for keys in report["columns"].values() if "expr" not in keys] == [
        "float",
        "int",
        *["string"] * 3,
    ]
    assert project.raw["source"]["currency"] == ["CC", "bhp"]
    assert report["columns"]["power"]["null_values"] == ["null bhp"]
    assert max(project.staged("engine")) == 1950
    assert report["columns"]["mileage"]["role"] == "ignore"
    assert "mileage: numbers in kmpl" in report["said"]


def test_text_without_spaces_is_tokenized_and_names_are_not(table, draft):
    draw = random.Random(1)
    table(
        review=lambda n: "".join(draw.choices("面条太咸了而且态度还行价格一般", k=14)),
        city=lambda n: ["北京", "乌鲁木齐"][n % 2],
    )
    assert [keys.get("tokenize") for keys in draft()["columns"].values()] == ["words", None]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_fields_of_a_list_of_objects_are_lists_and_their_sentences_words(project, draft, kind):
    draw = random.Random(1)
    chats = [[{"role": role, "content": sentence(draw)} for role in ("user", "assistant")] for _ in range(60)] + [[]]
    if kind == "parquet":
        write_parquet(project.folder / "drops/a.parquet", messages=chats)
    else:
        project.drop("a.jsonl", json_lines({"messages": chat} for chat in chats))
    columns = draft()["columns"]
    assert [(keys["from"], keys.get("tokenize")) for keys in columns.values()] == [
        ("messages.role", None),
        ("messages.content", "words"),
    ]
    assert project.staged("messages_role").count(["user", "assistant"]) == 60


def test_a_list_that_gives_the_label_away_is_ignored(project, draft):
    draw, tags = random.Random(1), {"river": "B-PLACE", "bridge": "I-PLACE", "engine": "B-THING"}
    rows = []
    for _ in range(80):
        words, topic = draw.choices(WORDS, k=draw.randint(2, 6)), draw.choice("xyz")
        ner = [tags.get(word, "O") for word in words]
        rows.append(
            {
                "words": words,
                "ner": ner,
                "copy": ner,
                "coarse": [tag[2:] or "O" for tag in ner],
                "topic": topic,
                "keys": ["k", topic],
            }
        )
    project.drop("a.jsonl", json_lines(rows))
    for label, leaks in (("ner", ["copy", "coarse"]), ("topic", ["keys"])):
        columns = draft(label=label)["columns"]
        assert [name for name, keys in columns.items() if keys.get("role") == "ignore"] == leaks


def test_a_draft_without_a_feature_is_an_error_that_says_why(project, table, drafted):
    table(id=lambda n: f"c{n}", same=lambda n: "x", label=lambda n: n % 2)
    with pytest.raises(
        DataError, match=r"No column would be a feature.* label is the label.* the rows: id.* one value: same"
    ):
        drafted(label="label")
    assert not project.spec.exists()


def test_yearly_readings_are_no_birthdays(table, draft):
    table(rows=120, day=lambda n: f"{1950 + n % 60}-01-01", x=lambda n: n * 37 % 11)
    assert draft()["partition"]["grain"] == "year"


def test_a_folder_with_files_of_another_kind_is_drafted_as_a_glob(project, table, draft):
    table(x=lambda n: n * 37 % 11)
    project.drop("old.sav", b"\0")
    draft()
    assert project.raw["source"]["path"] == "drops/*.csv"
