import io
import json
import random
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardline.errors import DataError
from shardline.scaffold.types import guess_type
from shardline.spec import load_spec
from shardline.spec.source import CellOptions

IGNORED = {"type": "int", "role": "ignore"}
SCALED = {"type": "int", "transform": "zscore"}
CODE = {"type": "int", "transform": "vocabulary"}


def noise(n, size=100):
    return random.Random(n * size).randrange(size)


def test_ids_codes_and_row_numbers_are_not_scaled(project, table, draft):
    table(
        line=lambda n: n + 1 + n // 150,
        store_id=lambda n: "" if n == 5 else f"{101 + n % 3}.0",
        area=lambda n: 36061000100 + n % 7 * 100,
        ticket_class=lambda n: 1 + n % 3,
        zone=lambda n: f"0{n % 4}",
        minute=lambda n: n % 60,
        year=lambda n: 1800 + n,
        version=lambda n: 3,
    )
    report = draft()
    assert report["columns"] == {
        **dict.fromkeys(["line", "version"], IGNORED),
        **dict.fromkeys(["store_id", "area", "ticket_class"], CODE),
        **dict.fromkeys(["minute", "year"], SCALED),
        "zone": {"type": "string", "transform": "vocabulary"},
    }
    assert set(project.staged("store_id")) == {None, 101, 102, 103}
    for words in ("number the rows: line.", "one value: version.", "not scaled: store_id, area, ticket_class, zone."):
        assert words in report["said"]


def test_numbers_get_the_transform_and_precision_that_they_need(project, table, draft):
    table(
        views=lambda n: int(1.05 ** noise(n, 200)),
        delay=lambda n: int(1.05 ** noise(n, 200)) - 30,
        northing=lambda n: 6_640_000 + noise(n) / 8,
        odometer=lambda n: 900_000_000 + noise(n),
        lat=lambda n: noise(n) / 7,
        age=noise,
    )
    found = {name: (keys["type"], keys["transform"]) for name, keys in draft()["columns"].items()}
    assert found == {
        "views": ("int", "log"),
        **dict.fromkeys(["delay", "age"], ("int", "zscore")),
        **dict.fromkeys(["northing", "odometer", "lat"], ("double", "zscore")),
    }
    assert project.staged("northing") == sorted(6_640_000 + noise(n) / 8 for n in range(200))


@pytest.mark.parametrize(("name", "scale", "unit"), [("end", 1, "epoch"), ("sent_at", 1000, "epoch_ms")])
def test_epochs_are_times_that_give_hour_and_weekday(project, table, draft, name, scale, unit):
    start = datetime(2024, 3, 4, 9, tzinfo=UTC)  # a Monday
    table(**{name: lambda n: (int(start.timestamp()) + n * 4000) * scale}, phone=lambda n: 1_700_000_000 + n % 30)
    report = draft()
    assert (report["columns"][name]["format"], report["columns"]["phone"]) == (unit, CODE)
    assert project.staged(name, f"{name}_hour", f"{name}_weekday", "partition")[0] == (start, 9, 1, "2024-03")
    assert f"format was guessed: {name} ({unit})" in report["said"]


def test_a_year_a_month_and_a_day_make_the_partitions(project, table, draft):
    table(year=lambda n: 2021, month=lambda n: f"0{4 + n % 2}", day=lambda n: 5 + n % 3, x=noise)
    draft()
    assert project.staged("date", "date_weekday", "partition")[0] == (date(2021, 4, 5), 1, "2021-04")


def test_folders_of_a_typed_source_give_guessed_types(project, drafted):
    for day in (5, 6):
        pq.write_table(
            pa.table({"x": [1.5, day]}), project.drop(f"year=2021/month=4/day={day}/shop=007/a.parquet", b"")
        )
    report = drafted()
    assert [report["columns"][name]["type"] for name in ("day", "shop")] == ["int", "string"]
    assert report["partition"] == {"column": "date", "grain": "day", "timezone": "UTC"}


def test_birthdays_give_a_year_and_no_partitions(table, drafted):
    table(born=lambda n: f"{1940 + n % 60}-03-04", x=noise)
    report = drafted()
    assert (report["partition"], report["columns"]["born_year"]["expr"]) == (None, "year(born)")
    assert "do not partition the rows: born (it spans decades)" in report["said"]


def test_readings_of_many_decades_are_split_by_date(project, drafted):
    months = [f"{1970 + n // 12}-{n % 12 + 1:02d}-01" for n in range(600)]
    lines = (f"{station},{month},{noise(n)}" for station in "ab" for n, month in enumerate(months))
    project.drop("a.csv", "station,month,rain", *lines)
    assert drafted()["partition"] == {"column": "month", "grain": "year", "timezone": "UTC"}
    assert list(load_spec(project.spec).split.dates) == ["validation", "test"]


@pytest.mark.parametrize(
    ("cell", "pattern"),
    [
        ("23-05-{:02}", None),
        ("23/05/{:02}", None),
        ("{:02}/05/23", "%d/%m/%y"),
        ("5/{}/23", "%m/%d/%y"),
        ("99-05-{:02}", "%y-%m-%d"),
        ("202305{:02}", "%Y%m%d"),
    ],
)
def test_the_order_in_a_date_is_taken_only_where_it_shows(table, drafted, cell, pattern):
    table(day=lambda n: cell.format(1 + n % 28), x=noise)
    report = drafted()
    assert report["columns"]["day"].get("format") == pattern
    assert (f"day ({pattern})" if pattern else "day: dates? Then give its type") in report["said"]


def test_free_text_is_cut_into_words_and_rare_names_are_no_feature(table, drafted):
    table(
        review=lambda n: f"it was w{noise(n)} and w{n}",
        engine=lambda n: ("Fixed wing multi engine", "Fixed wing single engine")[n % 2],
        serial=lambda n: f"s{n if n % 10 else 0}",
    )
    report = drafted()
    assert report["columns"] == {
        "review": {"type": "string", "tokenize": "words", "transform": "vocabulary"},
        "engine": {"type": "string", "transform": "vocabulary"},
        "serial": {"type": "string", "role": "ignore"},
    }
    assert "training never saw: serial (90%)" in report["said"]


def test_a_word_is_null_only_in_the_columns_where_it_can_be_no_value(project, draft):
    project.drop("a.csv", "land,pool,town,size", "NA,None,Oslo,3", "NO,Indoor,NA,NA", "PE,Outdoor,?,None")
    assert "not as null: land (NA), pool (None)" in draft()["said"]
    assert project.staged("land", "pool", "town", "size") == [
        ("NA", "None", "Oslo", 3),
        ("NO", "Indoor", None, None),
        ("PE", "Outdoor", None, None),
    ]


def test_a_country_that_the_sample_lacks_is_not_null_later(project, draft):
    project.drop("a.csv", "land,size", "NO,NA", "PE,3")
    draft()
    project.drop("b.csv", "land,size", "NA,4")
    project.ingest()
    assert project.staged("land") == ["NA", "NO", "PE"]


def test_a_null_word_in_the_label_is_named(project, draft):
    project.drop("a.csv", "grade,size", "good,1", "NA,2", "poor,4")
    assert "may mean that there is none: grade (NA)" in draft(label="grade")["said"]
    project.drop("a.csv", "grade,size", "good,NA", "NA,2", "poor,4")
    assert "will be dropped: grade (1)" in draft(label="grade")["said"]
    assert project.staged("grade") == ["good", "poor"]


def test_a_blank_is_kept_apart_from_no(project, draft):
    project.drop("a.csv", "id,owns,flag", "1,Y,1", "2,N,0", "3,,")
    assert draft()["columns"]["flag"] == CODE
    assert project.staged("id", "owns_missing") == [(1, False), (2, False), (3, True)]


def test_numbers_among_words_are_doubted_and_stray_cells_announced(project, table, draft):
    table(
        level=lambda n: noise(n) if n % 10 else ("low", "high", "off")[n % 3],
        age=lambda n: noise(n) if n else "old",
        rate=lambda n: f"{n % 9}%",
    )
    report = draft()
    assert "level: numbers, but for such as 'low'?" in report["said"]
    assert "will quarantine their rows: age (1, such as 'old')" in report["said"]
    assert report["columns"]["age"] == report["columns"]["rate"] == SCALED
    assert len(project.quarantined()) == 1


@pytest.mark.parametrize(
    ("label", "leak", "how"),
    [
        (noise, noise, "it equals the label"),
        (lambda n: noise(n) % 3, lambda n: "abc"[noise(n) % 3], "it is the label, recoded"),
        (lambda n: noise(n) % 2, lambda n: "abcd"[noise(n) % 4], "each value has one label"),
        (lambda n: int(noise(n, 999) > 700), lambda n: noise(n, 999) / 2, "the label is a threshold of it"),
        (lambda n: noise(n, 999), lambda n: ("no", "yes")[noise(n, 999) > 700], "it is a threshold of the label"),
        (lambda n: noise(n, 999), lambda n: noise(n, 999) * 2.54, "it is the label on another scale"),
        (lambda n: noise(n) % 2, lambda n: n / 3 if noise(n) % 2 else "", "it is null for one class"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named_and_ignored(table, drafted, label, leak, how):
    table(y=label, leak=leak, hint=lambda n: label(n) + noise(n, 77) * (1 + label(n)) / 20, other=lambda n: noise(n, 5))
    report = drafted(label="y")
    assert f"give the label away: leak ({how})." in report["said"]
    assert [name for name, keys in report["columns"].items() if keys.get("role") == "ignore"] == ["leak"]


def test_a_few_numbers_that_stay_text_and_a_spreadsheets_days_are_named(project, drafted):
    project.drop("a.csv", "price,due_date", "1.5,45317", "2.5,45318", "4,45320", "#DIV/0!,45317")
    said = drafted()["said"]
    assert "though most cells are numbers: price (not '#DIV/0!')" in said
    assert "due_date: days since 1900" in said


def test_infinite_floats_are_named(project, drafted):
    pq.write_table(pa.table({"n": [1, 5], "ratio": [0.5, float("inf")]}), project.drop("a.parquet", b""))
    assert "ratio: numbers, but too many are infinite" in drafted()["said"]


def test_a_time_that_only_one_class_has_gives_no_feature(table, drafted):
    table(back=lambda n: noise(n) % 2, back_at=lambda n: f"2024-01-01 {n % 24:02}:00" if noise(n) % 2 else "", x=noise)
    assert drafted(label="back")["columns"]["back_at_hour"]["role"] == "ignore"


def test_a_rare_class_is_not_leaked_by_chance(table, drafted):
    table(rows=2000, fraud=lambda n: int(n % 300 == 7), amount=lambda n: n / 7 if n % 300 == 7 else n % 50 * 10)
    assert "give the label away" not in drafted(label="fraud")["said"]


def test_encoded_images_are_images_and_split_by_content(project, drafted):
    def image(n):
        Image.new("L", (2, 2), n).save(file := io.BytesIO(), "PNG" if n % 2 else "JPEG")
        return file.getvalue()

    rows = range(30)
    columns = {"image/height": [2 + n % 2 for n in rows], "image.bytes": list(map(image, rows))}
    columns |= {"breed": [n % 5 for n in rows], "label": [n % 3 for n in rows]}
    pq.write_table(pa.table(columns), project.drop("a.parquet", b""))
    assert drafted()["columns"] == {
        "image_height_2": IGNORED | {"from": "image/height"},
        "image": {"type": "image", "from": "image.bytes"},
        "breed": {"type": "int"},
        "label": {"type": "int", "role": "label"},
    }
    assert project.raw["split"]["hash"] == ["image_sha256"]


@pytest.mark.parametrize(
    ("cells", "kind", "keys"),
    [
        (["é".encode(), b"12"], pa.binary(), {"type": "string"}),
        ([b"a", b"\xff"], pa.binary(), {"type": "bytes"}),
        ([b"\0\0\1"], pa.binary(), {"type": "bytes"}),
        ([[b"1", b"2"], []], pa.list_(pa.binary()), {"type": "list[string]"}),
        ([[0.5, 1.5]] * 10, pa.list_(pa.float32()), {"type": "list[float]", "shape": [2]}),
        ([[1, 2]] * 10 + [[3]], pa.list_(pa.int64()), {"type": "list[int]"}),
        (["12", "7"], pa.null(), {"type": "int"}),
        (["12", "7"], pa.float64(), {"type": "float"}),
        (["12", "7"], pa.string(), {"type": "string"}),
    ],
)
def test_a_sources_own_type_guides_the_guess(cells, kind, keys):
    array = pa.array(cells, pa.string() if isinstance(cells[0], str) else kind)
    assert guess_type("x", array, kind, CellOptions()).keys == keys


def test_a_source_without_a_usable_column_names_the_cause(project, drafted):
    pq.write_table(pa.table({"wait": pa.array([1], pa.duration("s"))}), project.drop("a.parquet", b""))
    with pytest.raises(DataError, match=r"No column type holds any .*wait \(duration"):
        drafted()


def test_the_notes_and_the_spec_say_what_the_sample_left_out(project, drafted, monkeypatch):
    monkeypatch.setattr("shardline.sources.sample.MOST_ROWS", 20)
    monkeypatch.setattr("shardline.sources.csv.rows.MOST_BLOCK_ROWS", 5)
    header = ",".join(["", "twice", "twice", *(f"c{n}" for n in range(60))])
    for file in range(12):
        project.drop(f"{file:02}.csv", header, "short", *(",".join([str(n % 3)] * 63) for n in range(9)))
    project.drop("notes.pdf", b"")
    project.drop("_SUCCESS", b"")
    said = drafted()["said"]
    comments = " ".join(line[2:].strip() for line in project.spec.read_text().splitlines() if line.startswith("#"))
    for words in (
        "Passed over 1 file of another kind, or temporary: notes.pdf.",
        "Sampled 6 of the 12 files",
        "Sampled only the first rows of 00.csv, 02.csv and 4 more.",
        "for want of a name of their own: column 1, twice.",
        "6 of 30 sampled rows cannot be read, and will be quarantined: too few cells",
        "the suite leaves out 10 more expectations, on c50, c51, c52 and 7 more.",
    ):
        assert words in said
        assert words in comments
    assert len(json.loads(Path("data.suite.json").read_text())["expectations"]) == 51


def test_an_amount_is_scaled_though_its_name_or_its_values_hint_at_more(table, drafted):
    table(
        rows=80,
        votes_no=lambda n: 500 + n * 37 % 401,
        sales_by_region=lambda n: 500 + n * 41 % 401,
        age=lambda n: n,
        fiscal_year=lambda n: 1940 + n,
        fix_long=lambda n: 1_500_000_000 + n // 2 * 997_001,
    )
    columns = drafted()["columns"]
    assert columns == dict.fromkeys(["votes_no", "sales_by_region", "age", "fiscal_year", "fix_long"], SCALED)


def test_codes_are_known_by_more_names_and_when_written_as_floats(table, drafted):
    table(
        invoice_no=lambda n: 700 + n % 9,
        countrycode=lambda n: 40 + n % 7,
        occupation=lambda n: f"{1 + n % 6}.0",
        idnum=lambda n: 10_000 + n * 13,
    )
    assert drafted()["columns"] == dict.fromkeys(["invoice_no", "countrycode", "occupation"], CODE) | {"idnum": IGNORED}


def test_names_that_never_repeat_are_no_feature_in_a_small_table(table, drafted):
    table(rows=12, town=lambda n: f"t{n}", x=noise)
    assert drafted()["columns"]["town"]["role"] == "ignore"


def test_many_zeros_are_no_long_tail(table, drafted):
    table(pixel=lambda n: 0 if n % 10 else 155 + noise(n), claim=lambda n: 0 if n % 10 else int(1.06**n))
    assert [keys["transform"] for keys in drafted()["columns"].values()] == ["zscore", "log"]


@pytest.mark.parametrize("pattern", ["%b %d %Y", "%b-%d-%Y", "%Y-%m", "%B %Y"])
def test_a_monthly_series_gives_year_and_month_and_few_partitions(project, table, draft, pattern):
    table(rows=36, month=lambda n: date(2020 + n // 12, 1 + n % 12, 1).strftime(pattern), x=noise)
    assert list(draft()["columns"]) == ["month", "month_year", "month_month", "x"]
    assert project.staged("month", "month_month", "partition")[-1] == (date(2022, 12, 1), 12, "2022")


@pytest.mark.parametrize(("months", "parts"), [(11, ["day_weekday"]), (12, ["day_weekday", "day_month"])])
def test_the_month_is_a_feature_once_the_sample_has_them_all(table, drafted, months, parts):
    table(day=lambda n: date(2023, 1 + n % months, 1 + n % 28))
    assert list(drafted()["columns"]) == ["day", *parts]


@pytest.mark.parametrize(("word", "every"), [("trace", 10), ("Inf", 2)])
def test_a_word_among_many_numbers_is_a_null_that_is_told_apart(project, table, draft, word, every):
    table(rain=lambda n: n / 4 if n % every else word, sky=lambda n: (word, "clear")[n % 2])
    report = draft()
    assert report["columns"]["rain"] == {"type": "float", "transform": "zscore", "null_values": [word]}
    assert f"Read as null: rain ({word})." in report["notes"]
    assert sum(project.staged("rain_missing")) == 200 // every
    assert set(project.staged("sky")) == {word, "clear"}
