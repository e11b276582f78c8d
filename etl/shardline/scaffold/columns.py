"""The draft of one column, and the first of all of a sample's: their names, types and nulls."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import null_unless
from shardline.formats.values import TIMES
from shardline.scaffold.numbers import missing_markers
from shardline.scaffold.options import NullGuess, without_unit
from shardline.scaffold.reading import IDENTIFIER, Remark, TypeGuess, column_name
from shardline.scaffold.types import guess_type
from shardline.sources.header import loose_name
from shardline.sources.sample import Sample
from shardline.spec.base import SpecKeys
from shardline.spec.images import Measures
from shardline.spec.source import CellOptions
from shardline.wording import counted, listed

_LAST_DAY = 2_932_896  # of the year 9999, after which Python has no dates
_FIRST_DAY = -719_162


@dataclass
class ColumnDraft:
    name: str
    source: str | None
    """The source's name for it. None for a derived column."""
    guess: TypeGuess
    keys: SpecKeys
    facts: list[str] = field(default_factory=list)
    """The comment beside it in the spec."""
    remarks: list[tuple[Remark, str]] = field(default_factory=list)

    @property
    def values(self) -> pa.Array:
        return self.guess.values

    @property
    def type(self) -> str:
        return self.keys["type"]

    @property
    def role(self) -> str:
        return self.keys.get("role", "feature")

    @property
    def nulls(self) -> int:
        """The cells that are null, and not those that fail."""
        return self.values.null_count - self.guess.failed

    @property
    def is_list(self) -> bool:
        return self.type.startswith("list")

    @cached_property
    def codes(self) -> NDArray[np.intp]:
        """A number for each row that is the same for equal values: from 1, with 0 for null. Not for lists."""
        return self.values.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.intp) + 1

    @property
    def distinct(self) -> int:
        return int(self.codes.max())

    def remark(self, remark: Remark, fact: str | None = None, detail: str | None = None) -> None:
        """`fact` goes beside the column, and `detail` after its name in the note."""
        self.facts += [fact] if fact else []
        self.remarks.append((remark, f"{self.name} ({detail})" if detail else self.name))

    def ignore(self, remark: Remark, fact: str | None = None, detail: str | None = None) -> None:
        self.keys["role"] = "ignore"
        self.keys.pop("transform", None)
        self.remark(remark, fact, detail)


def draft_columns(sample: Sample, options: CellOptions, nulls: NullGuess) -> tuple[list[ColumnDraft], list[str]]:
    """A draft of each column that has a type, all as features so far, and the others with their source's type."""
    guesses, left_out = {}, []
    for source, cells in sample.cells.items():
        own = options.model_copy(update={"null_values": nulls.own.get(source, nulls.words)})
        guess = guess_type(column_name(source), cells, sample.types.get(source), own)
        if guess and guess.keys["type"] == "string" and not guess.doubt:
            guess = without_unit(column_name(source), cells, guess, own)
        if guess:
            guesses[source] = guess
        else:
            left_out.append(f"{source} ({str(sample.types.get(source))[:40]})")
    names, drafts, own_nulls = _names(guesses), [], dict(nulls.own)
    amounts = {source: guess.values for source, guess in guesses.items() if _is_amount(names[source], guess)}
    for source, marker in missing_markers(amounts).items() if not nulls.is_given else ():
        guess = guesses[source]
        values = null_unless(pc.not_equal(guess.values.cast(pa.float64(), safe=False), float(marker)), guess.values)
        guesses[source] = replace(guess, values=values, markers=(*guess.markers, marker))
    own_nulls |= {s: [*nulls.own.get(s, nulls.words), *g.markers] for s, g in guesses.items() if g.markers}
    spellings = Counter(map(loose_name, sample.cells))
    for source, guess in guesses.items():
        draft = ColumnDraft(names[source], source, guess, dict(guess.keys))
        if loose_name(source) != draft.name or spellings[draft.name] > 1:
            draft.keys["from"] = source
        _describe(draft)
        if source in sample.partial:
            draft.keys["optional"] = True
            draft.remark(Remark.OPTIONAL)
        if guess.unit:
            draft.remark(Remark.UNIT, f"in {guess.unit}", guess.unit)
        if source in own_nulls:
            draft.keys["null_values"] = own_nulls[source]
            if words := [word for word in own_nulls[source] if word not in nulls.words]:
                draft.remark(Remark.NULL_WORDS, detail=listed(words))
        drafts.append(draft)
    return drafts, left_out


def _is_amount(name: str, guess: TypeGuess) -> bool:
    return guess.keys["type"] in ("int", "float") and not IDENTIFIER.search(name)


def days_of(times: pa.Array) -> pa.Array:
    """The dates of those times that lie in the years 1 to 9999."""
    days = times.cast(pa.date32()).cast(pa.int32())
    return days.filter(pc.and_(pc.greater_equal(days, _FIRST_DAY), pc.less_equal(days, _LAST_DAY))).cast(pa.date32())


def _names(guesses: dict[str, TypeGuess]) -> dict[str, str]:
    """Images choose first, since the names of their measures are not for other columns."""
    names: dict[str, str] = {}
    taken = {"all"}  # in `split.hash` it means every column
    for source in sorted(guesses, key=lambda source: guesses[source].keys["type"] != "image"):
        is_image = guesses[source].keys["type"] == "image"
        stem = re.sub(r"(?<=.)[./](bytes|encoded)$", "", source) if is_image else source
        names[source] = column_name(stem, taken)
        taken |= {names[source], *(Measures.of(names[source]) if is_image else ())}
    return names


def _describe(draft: ColumnDraft) -> None:
    guess = draft.guess
    if draft.values.null_count < len(draft.values):
        draft.facts += [*filter(None, [_extent(draft)]), *([f"{draft.nulls:,} null"] if draft.nulls else [])]
    if guess.failed:
        failure = f"{guess.failed:,}, such as {guess.example!r}"
        draft.remark(Remark.UNREAD, f"cells that do not parse: {failure}", failure)
    if draft.type == "string" and not guess.doubt and (stray := _stray_among_numbers(draft.values)):
        draft.remark(Remark.MIXED, f"numbers, but for such as {stray!r}", f"not {stray!r}")
    if "format" in guess.keys:
        draft.remark(Remark.FORMAT, detail=guess.keys["format"])


def _stray_among_numbers(texts: pa.Array) -> str | None:
    is_number = pc.match_substring_regex(texts, r"^[+-]?[0-9]*[.,]?[0-9]+$")
    if not 0.5 < (pc.mean(is_number.cast(pa.int8())).as_py() or 0) < 1:
        return None
    return texts[pc.index(is_number, False).as_py()].as_py()[:30]


def _extent(draft: ColumnDraft) -> str | None:
    if draft.is_list:
        return "{min} to {max} elements".format(**pc.min_max(pc.list_value_length(draft.values)).as_py())
    if draft.type in ("image", "bytes"):
        return "{min:,} to {max:,} bytes".format(**pc.min_max(pc.binary_length(draft.values)).as_py())
    if draft.type in TIMES:
        return "{min} to {max}".format(**pc.min_max(days).as_py()) if len(days := days_of(draft.values)) else None
    if draft.type not in ("int", "float"):
        return counted(draft.distinct, "value")
    low, high = pc.min_max(draft.values).as_py().values()
    if draft.type == "int" and low >= 10**6:  # which may be somebody's number
        return f"{counted(draft.distinct, 'value')} of up to {len(str(high))} digits"
    spelling = "d" if draft.type == "int" else ".6g" if low == high or f"{low:.4g}" != f"{high:.4g}" else ".13g"
    return f"{low:{spelling}} to {high:{spelling}}"
