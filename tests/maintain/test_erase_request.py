"""What `erase` is asked for: columns, values and files of them. No message quotes a value."""

import pytest

from shardline.errors import UsageError
from tests.helpers.traces import ALICE, COLUMNS

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        ([ALICE], "usr", "no column 'usr'. Did you mean 'user'"),
        ([ALICE], "at", "at has type timestamp"),
        (["1", ALICE], "n", "--value number 2 is empty, or no valid int"),
        ([" "], "user", "--value number 1 is empty"),
        ([], "user", "Give --value"),
    ],
)
def test_bad_requests(nights, values, column, message):
    with pytest.raises(UsageError, match=message) as error:
        nights.erase(*values, column=column)
    assert ALICE not in str(error.value)


def test_a_column_that_has_not_been_read_yet_is_refused(nights):
    with pytest.raises(UsageError, match="other columns or sources than the last run"):
        nights.declare(COLUMNS | {"note": "string"}).erase("x", column="note")


@pytest.mark.parametrize(
    "content",
    [
        f"{ALICE}\nbob".encode(),
        f"sep=,\nuser\n{ALICE}\nuser\nbob".encode(),
        f'\ufeffUser\r\n"{ALICE}"\r\n\r\n bob \r\n{ALICE}\r\n'.encode(),
        f"{ALICE},\rbob,\r".encode("utf-16"),
    ],
)
def test_files_of_values_as_people_save_them(nights, content):
    (file := nights.folder / "values.csv").write_bytes(content)
    result = nights.erase(file=file, dry_run=True)
    assert (result["values"], result["found"], result["erased"]) == (2, 2, 11)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"bob\ncy,2024\n", "line 2 has several cells"),
        (b"bob\t1\n", "line 1 has several cells"),
        (b"bob;2024-01-01\n", "line 1 has several cells"),
        (b'"bob\ncy\n', "a quote that is not closed"),
        (b"Jos\xe9\n", "not UTF-8"),
        (b"user\n", "has no value"),
        (b"Requests of May\nuser\nbob\n", "line 2 is the column's name"),
    ],
)
def test_files_of_values_that_are_in_doubt(nights, content, message):
    (file := nights.folder / "values.csv").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        nights.erase(file=file)


def test_the_command_prints_no_value(nights):
    result = nights.cli("erase", nights.spec, "--column", "user", "--value", ALICE, "--purge")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Erased 3 rows of data\n")
    assert "removed     releases 2-3" in result.stdout
    assert ALICE not in result.stdout + result.stderr
