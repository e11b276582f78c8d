"""What every rule of `init` shares: names for columns, notes on them, and trying a drafted one on a sample's cells."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import count

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.parse import parse_cells
from shardline.columns.texts import as_text
from shardline.sources.header import loose_name
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions
from shardline.wording import listed

# Names a drafted column, and tells what a name suggests of its values.

_PEOPLE = (
    "user|customer|cust|client|patient|member|account|person|subject|participant|respondent|visitor|player|student|"
    "employee|buyer|driver|speaker|household|subscriber|individual"
)
_THINGS = "item|product|movie|order|store|shop|session|device|transaction|row|record|invoice|ticket|serial|flight"

PERSON = re.compile(rf"(^|_)({_PEOPLE})_?(id|uuid|key|no|nbr|number)$|^({_PEOPLE}|u?id|user_?name)$")
IDENTIFIER = re.compile(
    rf"(^|_)(({_PEOPLE}|{_THINGS})?ids?|identifier|[gu]?uid|key|zip|tract|fips|geoid|sku|isbn|ean|upc|phone)$"
    rf"|(^|_)({_PEOPLE}|{_THINGS}|p?id)_?(no|num)$|._(nr|nbr|number)$|codes?[0-9]?$|^id_"
    r"|._ids?_(?!(count|cnt|num|len|length|freq|mean|avg|sum|rate|ratio|age)(_|$))"
    rf"|^({_PEOPLE}|item|product|store|shop|flight)$"
)
ROW_NUMBER = re.compile(r"^(no|nr|obs|index|idx|row|row_?(names?|num)|unnamed_0)$")
CATEGORY = re.compile(
    r"(^|_)(type|p?class|category|status|kind|group|region|district|zone|cluster|segment|channel|season|quarter)$"
    r"|^(month|weekday|day_?of_?week|dow|hour|sex|gender|race|ethnicity|occupation|origin|country|state|site)$"
)
CALENDAR = re.compile(r"(^|_)(year|yr|month|day|week|hour|minute|period|age)$")
TIME = re.compile(r"time|date|epoch|stamp|unix|(^|_)(t|ts|dt|day|when|created|updated|modified)(_|$)|_(at|on|utc)$")
COORDINATE = re.compile(r"(^|_)(lat|latitude|lon|long|lng|longitude)$")
SIZE = re.compile(r"(^|_)(height|width|size|area|age|count)$")
TARGET = re.compile(r"^(label|target)$|_label$")


def column_name(source: str, taken: Collection[str] = ()) -> str:
    """A name in lower case, of letters, digits and underscores, that is not taken."""
    stem = re.sub(r"\W+", "_", loose_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", source))).strip("_") or "column"
    stem = re.sub("__+", "_", f"column_{stem}" if stem[0].isdigit() else stem)
    return stem if stem not in taken else next(f"{stem}_{n}" for n in count(2) if f"{stem}_{n}" not in taken)


def in_sql(name: str) -> str:
    """A column's name as an `expr` must spell it."""
    return f'"{name}"' if name in _keywords() else name


@cache
def _keywords() -> frozenset[str]:
    with duckdb.connect() as database:
        rows = database.execute("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
        return frozenset(word for (word,) in rows.fetchall())


# What `init` says about columns: beside each in the spec, and grouped on the terminal.


class Remark(Enum):
    """A sentence in which `{}` stands for the columns that it concerns. The gravest come first."""

    LEAK = "Ignored, since they give the label away: {}. If one is known when you predict, make it a feature."
    UNREAD = "Cells that do not parse will quarantine their rows: {}. Over 5% of a partition's rows block it."
    NO_TIME = "Rows without a time belong to no partition, and will be quarantined: {}."
    DROPPED = "Rows with a null here will be dropped: {}."
    NULL_CLASS = "A class of the label may mean that there is none: {}. If so, list it in the column's `null_values`."
    NO_TYPE = "Left out, since no column type holds them: {}."
    EMPTY = "Ignored, since the sample has no value to tell their type by: {}."
    OPTIONAL = "Optional, since some files lack them: {}."
    MIXED = "Read as text, though most cells are numbers: {}."
    NULL_WORDS = "Read as null: {}."
    UNIT = "Read as numbers, without their unit: {}."
    KEPT_WORDS = "Read as values, not as null: {}. A column's `null_values` changes that."
    FORMAT = "Times whose format was guessed: {}."
    IDENTIFIER = "Ignored, since they name or number the rows: {}."
    UNSEEN = "Ignored, since validation would have mostly values that training never saw: {}."
    CONSTANT = "Ignored, since the sample has one value: {}."
    MEASURED = "Ignored, since the image itself is measured: {}."
    CODE = "Numbers that were taken for codes, and are not scaled: {}."
    NO_PARTITION = "Times that do not partition the rows: {}."

    @property
    def ignores(self) -> bool:
        return self.value.startswith("Ignored")

    def of(self, subjects: Iterable[str]) -> str:
        return self.value.format(listed(list(subjects), 6))


def grouped(remarks: Iterable[tuple[Remark, str]]) -> list[str]:
    """One note for each kind of remark."""
    subjects: dict[Remark, list[str]] = {remark: [] for remark in Remark}
    for remark, subject in remarks:
        subjects[remark].append(subject)
    return [remark.of(names) for remark, names in subjects.items() if names]


# Tries a drafted column on a sample's cells. The parser that a run uses is the judge.

PROBED_ROWS = 2000
TOLERANCE = 0.01
"""The share of its cells that may fail, for a column to get a type."""


@dataclass(frozen=True)
class TypeGuess:
    keys: SpecKeys
    values: pa.Array
    failed: int = 0
    """How many cells do not parse. They are null among the values."""
    example: str | None = None
    """The first of those."""
    doubt: str | None = None
    """Why the column stays text though it looks like more."""
    unit: str | None = None
    """What stands beside its numbers, and so has to be in the source's `currency`."""
    markers: tuple[str, ...] = ()
    """The texts and numbers that were found to mean null in it."""


def try_type(cells: pa.Array, keys: SpecKeys, options: CellOptions, tolerance: float = TOLERANCE) -> TypeGuess | None:
    """The cells as a column with these keys, or None if too many fail."""
    values, bad = parse_cells(cells, Column(**keys), options, "UTC")
    if (failed := int(bad.sum())) > tolerance * (len(values) - values.null_count):
        return None
    example = str(as_text(cells.slice(int(bad.argmax()), 1))[0])[:30] if failed else None
    return TypeGuess(keys, values, failed, example)


def texts_of(cells: pa.Array, options: CellOptions) -> pa.Array:
    """The distinct texts that are not null."""
    return parse_cells(cells, Column(type="string"), options, "UTC")[0].drop_null().unique()


def share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts, pattern).cast(pa.int8())).as_py() or 0.0
