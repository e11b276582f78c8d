"""The nights from which tests erase a person, and ways to add to them and look at them."""

from shardline.reader import open_release
from tests.helpers.traces import csv_lines, rows_of

ROWS = [*rows_of(1), *rows_of(2, alice=2), *rows_of(3), *rows_of(4, alice=1)]


def deliver(project, *days, name=None, alice=0):
    project.drop(name or f"{days[0]}.csv", *csv_lines([one for day in days for one in rows_of(day, alice)]))


def release(project, version=""):
    return open_release(f"{project.dataset}@{version}".rstrip("@"))


def numbers(project):
    return project.column("n", by="n")
