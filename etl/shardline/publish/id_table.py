"""The text file from which a graph loads its tokens' ids. A graph works with any such file, whatever its length.

One table serves all vocabularies, since TFT's time grows steeply with the number of tables. A key is a vocabulary's
number and the token in base64, so that a token may hold a tab or a line break.
"""

import base64
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardline.columns.arrays import byte_parts, combined
from shardline.columns.words import words_of
from shardline.formats import paths
from shardline.formats.transform import Recipe, Tokens
from shardline.spec import Column

NAME = "shardline_ids"
ASSET = f"{paths.TRANSFORM_FN}/assets/{NAME}"

_FIRST_LINE = b"-\t-1\n"  # an empty table cannot be loaded
_BLOCK_BYTES = 4 * 2**20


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
    # Each block hashes the keys again, so it is no smaller than they are.
    while block := table.read(max(_BLOCK_BYTES, wanted.nbytes)) + table.readline():
        lines = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=["key", "id"], use_threads=False, block_size=len(block)),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types={"key": pa.binary(), "id": pa.binary()}),
        )
        lines = lines.filter(pc.is_in(lines["key"], wanted))
        joined = pc.binary_join_element_wise(lines["key"], b"\t", lines["id"], b"\n", b"")
        yield byte_parts(combined(joined))[1].tobytes()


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
