"""The words of `tokenize: words`.

They are lower-cased runs of letters, marks and digits, single emoji, and single characters
of the scripts that have no spaces.

Profiles count them with Arrow. The graph finds them by tables that are taken from Arrow too, so the two agree.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, Offsets, cut_lists, list_parts, mask_of, null_unless

_JOINER = r"\x{200d}"
_KEYCAP = r"\x{20e3}"
_TAGS = r"\x{e0020}-\x{e007f}"
_SKIN_TONES = r"\x{1f3fb}-\x{1f3ff}"
_FLAG = r"[\x{1f1e6}-\x{1f1ff}]{2}"
_EMOJI = (
    r"\x{a9}\x{ae}\x{203c}\x{2049}\x{2122}\x{2139}\x{2194}-\x{2199}\x{21a9}\x{21aa}\x{231a}\x{231b}\x{2328}\x{23cf}"
    r"\x{23e9}-\x{23f3}\x{23f8}-\x{23fa}\x{24c2}\x{25aa}\x{25ab}\x{25b6}\x{25c0}\x{25fb}-\x{25fe}\x{2600}-\x{2767}"
    r"\x{2794}-\x{27bf}\x{2934}\x{2935}\x{2b05}-\x{2b07}\x{2b1b}\x{2b1c}\x{2b50}\x{2b55}\x{3030}\x{303d}\x{3297}"
    r"\x{3299}\x{1f000}-\x{1faff}"
)
# The soft hyphen, the non-joiner, word joiners, marks of direction, and variation selectors.
_INVISIBLE = (
    r"\x{ad}\x{34f}\x{61c}\x{180b}-\x{180f}\x{200c}\x{200e}\x{200f}\x{2060}\x{fe00}-\x{fe0f}\x{feff}\x{e0100}-\x{e01ef}"
)
SPACELESS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\x{30fc}\x{ff70}\p{Bopomofo}\p{Yi}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    r"\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}\p{Javanese}\p{Balinese}"
)
_MARKS = r"\pM\x{ff9e}\x{ff9f}"
_IN_WORDS = rf"\pL\pM\pN{_EMOJI}{_JOINER}{_TAGS}"
_SPECIAL = f"[{_EMOJI}{_JOINER}{_KEYCAP}{_TAGS}{_INVISIBLE}{SPACELESS}]"


class Spacing(NamedTuple):
    """Puts spaces around the tokens that need none, and takes out what cannot be seen."""

    needed: str
    """A pattern for the characters without which a text stays as it is."""
    replacements: list[tuple[str, str]]


def _spacing(spelled: Callable[[str], str]) -> Spacing:
    emoji = f"[{_EMOJI}][{_SKIN_TONES}{_TAGS}]*"
    spaceless = f"{spelled(f'[{SPACELESS}]')}{spelled(f'[{_MARKS}]')}*"
    replacements = [
        (f"[{_INVISIBLE}]+", ""),
        (f"(^|[^{_EMOJI}{_TAGS}])[{_JOINER}{_TAGS}]+", r"\1"),
        (f"{_JOINER}+($|[^{_EMOJI}])", r"\1"),
        (f"{_FLAG}|{emoji}(?:{_JOINER}{emoji})*|[0-9]?{_KEYCAP}|{spaceless}", r" \0 "),
    ]
    return Spacing(spelled(_SPECIAL), replacements)


def words_of(text: pa.Array, part: slice) -> pa.Array:
    """The words of each text or list of texts, or a `part` of them, as a list of dictionary codes. A null has null."""
    rows, texts = list_parts(text) if pa.types.is_list(text.type) else (slice(None), text)
    offsets, pieces = spaced_pieces(texts)
    starts, words = _words(pieces.dictionary)
    each = pa.ListArray.from_arrays(starts, words.dictionary_encode())
    return joined_pieces(offsets[rows], each.take(pieces.indices), part, mask_of(text.is_valid()))


def spaced_pieces(texts: pa.Array) -> tuple[Offsets, pa.DictionaryArray]:
    """What stands between each text's spaces, of which few differ. A null is one null piece."""
    offsets, pieces = list_parts(pc.ascii_split_whitespace(texts.fill_null("")))
    encoded = pieces.dictionary_encode()
    # An empty piece at either end must not pass for a null.
    entries = pc.if_else(pc.equal(encoded.dictionary, ""), " ", encoded.dictionary)
    is_null = np.repeat(mask_of(texts.is_null()), np.diff(offsets)) if texts.null_count else None
    return offsets, pa.DictionaryArray.from_arrays(pa.array(encoded.indices.to_numpy(), mask=is_null), entries)


def joined_pieces(offsets: Offsets, lists: pa.Array, part: slice, valid: Mask | None = None) -> pa.Array:
    """For each text, a `part` of all that its pieces' `lists` have."""
    starts, values = list_parts(lists)
    return cut_lists(starts[offsets], values, np.ones(len(offsets) - 1, bool) if valid is None else valid, part)


def _words(texts: pa.Array) -> tuple[Offsets, pa.Array]:
    if (special := needs_spacing(texts)).any():
        some = texts.filter(special)
        for pattern, replacement in _spacing(str).replacements:
            some = pc.replace_substring_regex(some, pattern, replacement)
        texts = pc.replace_with_mask(texts, special, some)
    spaced = pc.ascii_trim_whitespace(pc.replace_substring_regex(texts, f"[^{_IN_WORDS}]+", " "))
    return list_parts(pc.ascii_split_whitespace(pc.utf8_lower(null_unless(pc.not_equal(spaced, ""), spaced))))


def unspaced_words(texts: pa.Array) -> list[str]:
    """The words that a graph without `rules` made of the texts which need spacing. Its vocabulary keeps them."""
    texts = texts.flatten() if pa.types.is_list(texts.type) else texts
    runs = pc.split_pattern_regex(texts.filter(needs_spacing(texts)), r"[^\pL\pM\pN]+").flatten()
    return pc.utf8_lower(runs).unique().to_pylist()


def needs_spacing(texts: pa.Array) -> Mask:
    if pc.all(pc.string_is_ascii(texts)).as_py() is not False:
        return np.zeros(len(texts), bool)
    return mask_of(pc.match_substring_regex(texts, _SPECIAL))


@functools.cache
def graph_spacing() -> Spacing:
    """With each class of characters spelled out, since TensorFlow may know another version of Unicode."""

    def spelled(pattern: str) -> str:
        edges = _edges(pattern)
        return (
            "[" + "".join(rf"\x{{{a:x}}}-\x{{{b - 1:x}}}" for a, b in zip(edges[::2], edges[1::2], strict=True)) + "]"
        )

    return _spacing(spelled)


@functools.cache
def letter_tables() -> tuple[list[int], dict[int, int]]:
    """The code points at which runs of words' characters begin and end, in turn, and each capital's lower case."""
    characters = _characters()[1]
    letters = characters.filter(pc.match_substring_regex(characters, f"[{_IN_WORDS}]"))
    capitals = letters.filter(pc.not_equal(letters, pc.utf8_lower(letters)))
    pairs = zip(capitals.to_pylist(), pc.utf8_lower(capitals).to_pylist(), strict=True)
    return _edges(f"[{_IN_WORDS}]"), {ord(capital): ord(small) for capital, small in pairs}


def _edges(pattern: str) -> list[int]:
    points, characters = _characters()
    matches = mask_of(pc.match_substring_regex(characters, pattern))
    return points[np.flatnonzero(np.diff(matches, prepend=False))].tolist()


@functools.cache
def _characters() -> tuple[NDArray[np.int64], pa.Array]:
    """All code points, but for the surrogates, and the planes that are unassigned or private."""
    points = np.r_[0:0xD800, 0xE000:0x40000, 0xE0000:0xE1000]
    return points, pa.array(list(points.astype("<u4").tobytes().decode("utf-32-le")))
