import pytest

from shardline.errors import DataError

NUMBERED = ["column_1", "column_2", "column_3"]


@pytest.mark.parametrize(
    "lines",
    [
        ["3/30/2021,4:00:00,NaN", "3/30/2021,5:00:00,17", "3/31/2021,4:00:00,12"],
        ["good\tfine by me\tann", "bad\tnever again\tbo", "good\twould go back\tcy"],
        ["?,red,7", "12,blue,8", "13,green,9"],
        ["AB1001,x,p", "AB1002,y,q", "AB1003,z,r"],
        ["1999,2001,a", "1987,1990,b", "2003,2004,c"],
    ],
)
def test_a_first_row_that_is_like_the_others_is_data(project, draft, lines):
    project.drop("a.csv", *lines)
    assert "a.csv: row 1 looks like data" in draft()["said"]
    assert (project.raw["source"]["names"], len(project.staged())) == (NUMBERED, 3)


def test_a_title_above_rows_without_a_header_is_skipped(project, draft):
    project.drop("a.csv", "Readings", "", "1.5,2,a", "2.5,3,b", "3.5,4,c")
    assert "1 line above it" in draft()["said"]
    assert project.staged("column_1") == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("header", ["land,1990,2000", "land,1/22/20,1/23/20", "0,1,2", "land,size,2020"])
def test_a_header_may_hold_numbers(project, drafted, header):
    project.drop("a.csv", header, "5,17,4", "6,3,80", "9,2,11")
    assert drafted()["rows"] == 3
    assert "names" not in project.raw["source"]


def test_a_header_that_nothing_tells_from_data_is_named(project, drafted):
    project.drop("a.csv", "ann,oslo", "bo,lima", "cy,pune")
    assert "row 1 ('ann, oslo') is taken for the header" in drafted()["said"]


def test_all_files_are_read_as_the_first_shows(project, draft):
    project.drop("a.csv", "good,ann", "good,bo", "bad,cy")
    project.drop("b.csv", "bad,di", "good,ed")
    assert "taken for the header" not in draft()["said"]
    assert project.staged("column_2") == ["ann", "bo", "cy", "di", "ed"]


def test_files_with_and_without_a_header_are_not_drafted_together(project, drafted):
    project.drop("a.csv", "x,y", "1.5,2", "2.5,3")
    project.drop("b.csv", "3.5,4", "4.5,5")
    with pytest.raises(DataError, match=r"b\.csv has another header than a\.csv, or none"):
        drafted()


@pytest.mark.parametrize(
    ("lines", "columns"),
    [
        ([" 1.25   7.0  a", "12.50  18.5  b", " 0.75   9.0  c"], NUMBERED),
        (["mpg  hp  car", '1.25  7.0\t"a"', '12.5  18.5\t"b"', '0.75  9.0\t"c"'], ["mpg", "hp", "car"]),
        (['1.25   7.0\t"a"', '12.5  18.5\t"b"', '0.75   9.0\t"c"'], NUMBERED),
    ],
)
def test_aligned_columns_are_found(project, draft, lines, columns):
    project.drop("a.txt", *lines)
    assert "aligned by spaces" in draft()["said"]
    assert project.staged(*columns) == [(0.75, 9, "c"), (1.25, 7, "a"), (12.5, 18.5, "b")]


@pytest.mark.parametrize(
    "lines",
    [
        ["full name", "Ann Lee", "Bo Ek"],
        ["weight", "12 kg", "14 kg", "9 kg", "3 kg"],
        ["seen at\tn", "2024-01-01 12:00\t1", "2024-01-02 12:00\t2"],
        ["a, b", "1, 2", "3, 4"],
    ],
)
def test_spaces_in_values_are_no_delimiter(project, drafted, lines):
    project.drop("a.csv", *lines)
    assert drafted()["rows"] == len(lines) - 1
    assert "delimiter" not in project.raw["source"]


@pytest.mark.parametrize("header", [["id,Likes,", ",tea,coffee"], ["id,Likes,Likes", ",tea,coffee"]])
@pytest.mark.parametrize("gaps", [False, True])
def test_two_header_rows_are_joined(project, draft, header, gaps):
    project.drop(
        "a.csv", *header, "1,much,little", *(["2,,much", "3,much,"] if gaps else ["2,some,much", "3,much,some"])
    )
    assert "rows 1 and 2 are one header" in draft()["said"]
    assert project.staged("id", "likes_tea", "likes_coffee")[0] == (1, "much", "little")
    assert len(project.staged()) == 3


def test_a_heading_above_a_wide_header_keeps_its_columns(project, draft):
    project.drop("a.csv", "id,Score,,,,", ",a,b,c,d,e", "7,1,2,3,4,5", "8,2,3,4,5,6")
    draft()
    assert project.staged("id", "score_a", "score_e") == [(7, 1, 5), (8, 2, 6)]


def test_uneven_rows_are_not_one_column_in_silence(project, drafted):
    project.drop("a.csv", "a,b,c", "1", "2,3", "4,5,6,7")
    assert "read as one column, since ',' cuts its rows unevenly" in drafted()["said"]


@pytest.mark.parametrize("units", ["m,degC", ",°C"])
def test_a_row_of_units_is_skipped(project, draft, units):
    project.drop("a.csv", "depth,heat", units, "5,11.5", "20,9.5")
    assert "row 2 looks like units" in draft()["said"]
    assert project.staged("depth", "heat") == [(5, 11.5), (20, 9.5)]


@pytest.mark.parametrize("more", [0, 4])
def test_a_header_one_cell_short_gets_a_name_for_the_rows(project, draft, more):
    rest = "".join(f",c{n}" for n in range(more))
    project.drop(
        "a.csv", f"mpg,cyl{rest}", *(f"{row}{',0' * more}" for row in ("Fiat,32,4", "Volvo,21,6", "Ford,15,8"))
    )
    assert "one cell short" in draft()["said"]
    assert project.staged("row_name", "mpg", "cyl")[0] == ("Fiat", 32, 4)


def test_a_text_that_spells_the_mark_of_an_archive_is_drafted(project, draft):
    project.drop("a.csv", "word,n", "x" * 249 + "mustard,1", "y,2")
    assert project.folder.joinpath("drops/a.csv").read_bytes()[257:262] == b"ustar"
    draft()
    assert project.staged("n") == [1, 2]


def test_aligned_columns_whose_values_have_spaces_are_named_as_one_column(project, drafted):
    project.drop(
        "a.csv", "id   school      years", " 9   12-15 years  10.5", "11   < 12 years    3.5", "13   none    2.5"
    )
    with pytest.raises(DataError, match="it is read as one column"):
        drafted()
