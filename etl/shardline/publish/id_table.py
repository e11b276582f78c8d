"""The text file from which a graph loads its tokens' ids. A graph works with any such file, whatever its length.

One table serves all vocabularies, since TFT's time grows steeply with the number of tables. A key is a vocabulary's
number and the token in base64, so that a token may hold a tab or a line break.
"""

import base64
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import IO
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, Offsets, binary_from, byte_parts
from shardline.columns.words import words_of
from shardline.formats import paths
from shardline.formats.transform import Recipe, Tokens
from shardline.groups import in_groups
from shardline.spec import Column

NAME = "shardline_ids"
ASSET = f"{paths.TRANSFORM_FN}/assets/{NAME}"

_FIRST_LINE = b"-\t-1\n"  # an empty table cannot be loaded
_BLOCK_BYTES = 4 * 2**20
_MARK_BITS = 24
_ODD = np.uint64(0x9E3779B97F4A7C15)


def prefixes(recipe: Recipe) -> dict[str, str]:
    """What the keys of each vocabulary in the graph begin with."""
    names = {recipe.numbering[column] for column in recipe.numbered}
    return {name: f"{index}:" for index, name in enumerate(sorted(names))}


def key_of(prefix: str, token: str) -> str:
    return prefix + base64.urlsafe_b64encode(token.encode()).decode()


def forms(tokens: Sequence[str | None], first: int) -> Iterator[tuple[str, int]]:
    """Each token with its id, and its decomposed form too, for callers of the bare graph, which does not compose."""
    yield from ((token, number) for number, token in enumerate(tokens, first) if token is not None)
    accented = {token: number for number, token in enumerate(tokens, first) if token and not token.isascii()}
    decomposed = {unicodedata.normalize("NFD", token): number for token, number in accented.items()}
    yield from ((form, number) for form, number in decomposed.items() if form not in accented)


def write_empty_table(file: Path) -> None:
    file.write_bytes(_FIRST_LINE)


def write_table(file: Path, recipe: Recipe, tokens: Mapping[str, Tokens]) -> None:
    with file.open("wb") as out:
        out.write(_FIRST_LINE)
        out.writelines(_lines(_entries(recipe, tokens, dict.fromkeys(tokens, 0))))


def extend_table(file: Path, earlier: Recipe, recipe: Recipe, tokens: Mapping[str, Tokens]) -> None:
    """Appends the tokens that `recipe` has beyond those of the `earlier` one, whose table the file is."""
    entries = dict(_entries(recipe, tokens, {name: found.tokens for name, found in earlier.vocabularies.items()}))
    with file.open("rb") as table:
        taken = any(_found(table, entries))
    if taken:  # a token is the decomposed form of another
        write_table(file, recipe, tokens)
    else:
        with file.open("ab") as out:
            out.writelines(_lines(entries.items()))


def narrowed(table: IO[bytes], keys: Iterable[str]) -> bytes:
    """A table that answers these keys as the whole one does."""
    return b"".join([_FIRST_LINE, *_found(table, keys)])


def _entries(recipe: Recipe, tokens: Mapping[str, Tokens], skipped: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    for name, prefix in prefixes(recipe).items():
        first = recipe.vocabularies[name].reserved + skipped[name]
        yield from ((key_of(prefix, form), id_) for form, id_ in forms(tokens[name].after(skipped[name]), first))


def _lines(entries: Iterable[tuple[str, int]]) -> Iterator[bytes]:
    return (f"{key}\t{number}\n".encode() for key, number in entries)


def _found(table: IO[bytes], keys: Iterable[str]) -> Iterator[bytes]:
    """The lines with these keys, many at a time."""
    wanted = pa.array(iter(keys), pa.binary())
    offsets, data = byte_parts(wanted)
    is_marked = np.zeros(2**_MARK_BITS, bool)
    is_marked[_marks(data, offsets[:-1], offsets[1:])] = True
    # Each group hashes the keys again, so it is no smaller than they are.
    least = max(_BLOCK_BYTES, 2 * wanted.nbytes)
    for group in in_groups(_marked_lines(table, is_marked), attrgetter("nbytes"), least, least):
        lines = pa.concat_arrays(group)
        found = lines.filter(pc.is_in(pc.list_element(pc.split_pattern(lines, "\t"), 0), wanted))
        yield byte_parts(found)[1].tobytes()


def _marked_lines(table: IO[bytes], is_marked: Mask) -> Iterator[pa.Array]:
    while block := table.read(_BLOCK_BYTES) + table.readline():
        data = np.frombuffer(block, np.uint8)
        offsets = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
        marks = _marks(data, offsets[:-1], np.flatnonzero(data == ord("\t")))
        yield binary_from(offsets, data).filter(is_marked[marks])


def _marks(data: NDArray[np.uint8], starts: Offsets, ends: Offsets) -> NDArray[np.uint64]:
    """A rough hash of each key's first, middle and last 8 bytes, which rules out most lines at little cost."""
    words = np.ndarray(len(data) + 1, "<u8", np.append(data, np.zeros(8, np.uint8)), strides=1)
    beyond = np.maximum(ends - starts - 8, 0)
    unused_bits = (8 * np.maximum(starts + 8 - ends, 0)).astype(np.uint64)
    marks = np.zeros(len(starts), np.uint64)
    for at in (starts, starts + beyond // 2, starts + beyond):
        marks = (marks ^ marks >> np.uint64(32) ^ words[at] << unused_bits) * _ODD
    return marks >> np.uint64(64 - _MARK_BITS)


# The tokens that the graph looks up for a column with a vocabulary.


def fill_tokens(column: Column, zone: ZoneInfo) -> list[str]:
    text = "" if column.fill is None else str(column.raw_value(column.fill, zone))
    return tokens_in(pa.array([text]), column) if text else []


def tokens_in(values: pa.Array, column: Column) -> list[str]:
    return distinct_tokens(values, column).to_pylist()


def distinct_tokens(values: pa.Array, column: Column) -> pa.Array:
    """Of a column's present values."""
    if column.tokenize:
        values = words_of(values, column.kept)
    if pa.types.is_list(values.type):
        values = values.flatten()
    return values.drop_null().unique().cast(pa.large_string())
