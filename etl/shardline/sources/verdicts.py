"""Tells a refusal of a whole file from that of its rows, since erasing a row may take away the evidence."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardline.errors import DataError


class WholeFileError(DataError):
    """A verdict that comes after a copy's last row, for want of evidence that any one row could have given."""


@contextmanager
def judging_whole_file() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise WholeFileError(*error.args) from None
