"""Names a drafted column, and tells what a name suggests of its values."""

import re
from collections.abc import Collection
from functools import cache
from itertools import count

import duckdb

from shardline.sources.header import loose_name

_PEOPLE = (
    "user|customer|cust|client|patient|member|account|person|subject|participant|respondent|visitor|player|student|"
    "employee|buyer|driver|speaker|household|subscriber|individual"
)
_THINGS = "item|product|movie|order|store|shop|session|device|transaction|row|record|invoice|ticket|serial|flight"

PERSON = re.compile(rf"(^|_)({_PEOPLE})_?(id|uuid|key|no|nbr|number)$|^({_PEOPLE}|u?id|user_?name)$")
IDENTIFIER = re.compile(
    rf"(^|_)(({_PEOPLE}|{_THINGS})?ids?|identifier|[gu]?uid|key|zip|tract|fips|geoid|sku|isbn|ean|upc|phone)$"
    rf"|(^|_)({_PEOPLE}|{_THINGS}|p?id)_?(no|num)$|._(nr|nbr|number)$|codes?[0-9]?$|^id_"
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
