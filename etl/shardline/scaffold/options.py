"""Guesses how a source's text becomes values: the marks in its numbers, and the words that mean null."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from shardline.formats.values import TEXTS
from shardline.scaffold.reading import (
    IDENTIFIER,
    PROBED_ROWS,
    TOLERANCE,
    TypeGuess,
    column_name,
    share,
    texts_of,
    try_type,
)
from shardline.scaffold.types import guess_type, is_untyped
from shardline.sources.sample import NULL_WORDS, Sample
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions
from shardline.wording import listed

_SYMBOLS = "$€£¥₹%"
_MARKS: list[SpecKeys] = [
    {},
    *({"thousands": mark} for mark in ", '"),
    {"decimal": ","},
    *({"decimal": ",", "thousands": mark} for mark in ". "),
]
_ALSO_VALUES = {"NA", "None", "null", "nan", "-"}
"""These may be Namibia, no pool, or a surname."""
_TWO_LETTERS = "^[A-Z]{2}$"
_WITH_UNIT = r"^[+-]?[0-9][0-9.,']* ?(?P<unit>[\pL°][\pL°²³/.]{0,11}(?: [\pL.]{1,6})?)$"
_FEW_AMOUNTS = 10
_MANY_NUMBERS = 20
_FEW_WORDS = 2


@dataclass(frozen=True)
class NullGuess:
    words: list[str]
    """The source's `null_values`."""
    own: dict[str, list[str]]
    """The `null_values` of the columns that need others."""
    kept: dict[str, list[str]]
    """The words that stay values, by column."""
    is_given: bool = False
    """Whether the user has set `null_values`."""


def guess_marks(sample: Sample, given: SpecKeys) -> SpecKeys:
    """The marks under which the most cells are numbers, unless they leave a choice. Given keys are not among them."""
    if sample.types:
        return {}
    texts = [texts_of(cells, CellOptions(null_values=NULL_WORDS))[:PROBED_ROWS] for cells in sample.cells.values()]
    # Bare digits read the same under all marks, and wide tables are mostly those.
    texts = [text for text in texts if share(text, "^-?[0-9]+$") < 1]
    amount = r"^-?[{0}] ?-?[0-9][0-9.,' ]*$|^-?[0-9][0-9.,' ]*[{0}]$"
    symbols = [s for s in _SYMBOLS if any(share(text, amount.format(s)) > 0.5 for text in texts)]
    found: SpecKeys = {"currency": given.get("currency", symbols)} if symbols or "currency" in given else {}
    if not given.keys() & {"decimal", "thousands"}:
        readings = [[try_type(text, {"type": "float"}, CellOptions(**found | m)) for text in texts] for m in _MARKS]
        counts = [sum(len(g.values) - g.values.null_count for g in reading if g) for reading in readings]
        best = [index for index, count in enumerate(counts) if count == max(counts)]
        if all(readings[index] == readings[best[0]] for index in best):
            found |= _MARKS[best[0]]
    return {key: value for key, value in found.items() if key not in given}


def without_unit(name: str, cells: pa.Array, text: TypeGuess, options: CellOptions) -> TypeGuess:
    """A column of text as numbers, if many different ones stand before one unit. With a few, they name classes."""
    texts = text.values.drop_null().unique()
    units = pc.struct_field(pc.extract_regex(texts, _WITH_UNIT), 0).drop_null()
    if len(units) <= max(_FEW_AMOUNTS, 0.9 * len(texts)) or IDENTIFIER.search(name):
        return text
    counts = Counter(units.to_pylist())
    [(unit, count)] = counts.most_common(1)
    # `null bhp`, or the unit alone.
    blanks = tuple(one for one in texts.to_pylist() if one.removesuffix(unit).strip() in ("", *NULL_WORDS))
    own = options.model_copy(
        update={"currency": [*options.currency, unit], "null_values": [*options.null_values, *blanks]}
    )
    for keys in ({"type": "int"}, {"type": "float"}):
        if unit not in "eE" and (guess := try_type(cells, keys, own, 0 if keys["type"] == "int" else TOLERANCE)):
            return replace(guess, unit=unit, markers=blanks)
    # Many different letters, as in the seats 12A and 7C, are no units.
    if len(counts) > _FEW_WORDS + 1 or count == len(units):
        return text
    return replace(text, doubt=f"numbers in {listed(list(counts))}? Then bring them to one unit with an `expr`")


def guess_nulls(sample: Sample, options: CellOptions) -> NullGuess:
    """A word means null in a column that has a type without it. In text, the other columns have to show that."""
    texts = {name: texts_of(cells, options) for name, cells in sample.cells.items() if cells.type == pa.string()}
    found = {name: set(t.filter(pc.is_in(t, pa.array(NULL_WORDS))).to_pylist()) for name, t in texts.items()}
    if "null_values" in options.model_fields_set:
        return NullGuess(options.null_values, {}, {}, is_given=True)
    untyped = [name for name in texts if is_untyped(sample.types.get(name))]
    lenient = options.model_copy(update={"null_values": NULL_WORDS})
    nulls = {
        name: found[name]
        for name in untyped
        if found[name] and (len(found[name]) == len(texts[name]) or _has_type(name, sample.cells[name], lenient))
    }
    proven = set().union(*nulls.values())
    countries = {name for name in untyped if name not in nulls and _are_like_countries(texts[name], lenient)}
    for name in untyped:
        if name not in nulls:
            nulls[name] = found[name] - (_ALSO_VALUES - (proven - {"None"})) - ({"NA"} if name in countries else set())
    kept = {name: sorted(words) for name in texts if (words := found[name] - nulls.get(name, set()))}
    # A source's list would hold for its typed text too.
    words = set() if sample.types else set().union(*nulls.values())
    spared = {name: words & {*kept.get(name, []), *(["NA"] if name in countries else [])} for name in nulls}
    own = {name: (words - spared[name]) | nulls[name] for name in nulls}
    for name in untyped:
        if others := _words_among_numbers(name, sample.cells[name], texts[name], lenient):
            own[name] |= others | found[name]
            kept.pop(name, None)
    return NullGuess(sorted(words), _differing(own, words), kept)


def _words_among_numbers(name: str, cells: pa.Array, texts: pa.Array, options: CellOptions) -> set[str]:
    """The word or two, such as `trace` or `Inf`, that keep a column of many numbers from having their type."""
    if len(texts) <= _MANY_NUMBERS or IDENTIFIER.search(column_name(name)):
        return set()
    words = texts_of(texts.filter(pc.invert(pc.match_substring_regex(texts, "[0-9]"))), options)
    if not 0 < len(words) <= _FEW_WORDS or try_type(cells, {"type": "float"}, options):
        return set()
    without = options.model_copy(update={"null_values": [*options.null_values, *words.to_pylist()]})
    guess = guess_type(column_name(name), cells, None, without)
    return set(words.to_pylist()) if guess and guess.keys["type"] in ("int", "float") else set()


def _has_type(name: str, cells: pa.Array, options: CellOptions) -> bool:
    guess = guess_type(column_name(name), cells, None, options)
    return guess is not None and (guess.keys["type"] not in TEXTS or guess.doubt is not None)


def _are_like_countries(texts: pa.Array, options: CellOptions) -> bool:
    """Whether NA would be one more of these codes, if not in the sample then later."""
    return share(texts_of(texts, options), _TWO_LETTERS) >= 0.5


def _differing(own: Mapping[str, set[str]], words: set[str]) -> dict[str, list[str]]:
    return {name: sorted(its) for name, its in own.items() if its != words}
