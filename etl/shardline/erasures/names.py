"""Finds erased values in the names of files."""

import re
import unicodedata

from shardline.erasures.records import Erasures
from shardline.formats.values import UNICODE_FORM, path_values


def is_named_after(name: str, erasures: Erasures, *, by_number: bool = True) -> bool:
    """A number turns up in names by chance, as in `part-7`."""
    return any(by_number or not word.isdigit() for word in erasures.among(_words_in(name), erasures.hashes))


def _words_in(name: str) -> set[str]:
    """The texts of a path that may be a value: each stretch of a folder or file name between two marks."""
    words = {value for _, value in path_values(name) if value}
    for step in name.split("/"):
        cuts = [-1, *(mark.start() for mark in re.finditer(r"[._=\s-]", step)), len(step)]
        words |= {step[start + 1 : stop] for at, start in enumerate(cuts) for stop in cuts[at + 1 :]}
    return {unicodedata.normalize(UNICODE_FORM, word) for word in words}
