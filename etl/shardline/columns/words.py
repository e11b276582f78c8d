"""The words of `tokenize: words`: lower-cased runs of letters, marks and digits.

Profiles count them with Arrow. The graph finds them by tables that are taken from Arrow too, so the two agree.
"""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import cut_lists, list_parts, mask_of

_LETTER = r"\pL\pM\pN"


def words_of(text: pa.Array, part: slice) -> pa.Array:
    """Each text's words, or a `part` of them, as a list. That of a null is null."""
    spaced = pc.ascii_trim_whitespace(pc.replace_substring_regex(text, f"[^{_LETTER}]+", " "))
    words = pc.ascii_split_whitespace(pc.utf8_lower(spaced))
    words = pc.if_else(pc.equal(spaced, ""), pa.scalar([], words.type), words)
    return cut_lists(*list_parts(words), mask_of(words.is_valid()), part)


@functools.cache
def letter_tables() -> tuple[list[int], dict[int, int]]:
    """The code points at which runs of letters begin and end, in turn, and each capital's lower case."""
    points = np.r_[0:0xD800, 0xE000:0x110000]
    characters = pa.array(list(points.astype("<u4").tobytes().decode("utf-32-le")))
    is_letter = mask_of(pc.match_substring_regex(characters, f"[{_LETTER}]"))
    edges = points[np.flatnonzero(np.diff(is_letter, prepend=False))]
    letters = characters.filter(is_letter)
    capitals = letters.filter(pc.not_equal(letters, pc.utf8_lower(letters)))
    pairs = zip(capitals.to_pylist(), pc.utf8_lower(capitals).to_pylist(), strict=True)
    return edges.tolist(), {ord(capital): ord(small) for capital, small in pairs}
