"""Draws expressions of the served subset, and hard rows for them. DuckDB, as staging runs it, is the oracle."""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from shardline.columns.expression_syntax import columns_read
from shardline.columns.expressions import Expressions
from shardline.columns.schema import REASON, traced_schema
from shardline.formats.values import DAY, NULLS
from shardline.spec import Spec

# Daylight saving at two, at midnight and by half an hour; a day that was skipped; and an offset of 45 minutes.
ZONES = ["America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "Asia/Kathmandu", "UTC"]
COLUMNS = {
    "int": ["i", "j"], "small": ["n"], "double": ["f", "g"], "bool": ["p", "q"], "string": ["s", "t"],
    "numeral": ["digits"], "bytes": ["y"], "date": ["d", "e"], "timestamp": ["u", "v"],
    "list[int]": ["li"], "list[double]": ["lf"], "list[string]": ["ls", "lt"],
}  # fmt: skip
_DECLARED = {"small": "int", "numeral": "string", "decimal": "double", "local": "timestamp", "inexact": "double"}
_LITERALS = {
    "int": ["0", "1", "-7", "49", "1000000007"],
    "small": ["0", "1", "2", "-2", "5"],
    "double": ["0.1e0", "49e0", "-2.5e0", "'nan'::double"],
    "decimal": ["1.5", "-0.25", "1.609344", "3.141592653589793"],
    "string": ["'a'", "'é'", "''", "'ΣΑΣ'"],
    "date": ["date '2024-02-29'"],
    "timestamp": ["timestamptz '2024-11-03 01:30'"],
    "interval": [
        f"interval '{text}'" for text in ("1 day", "-3 days", "90 minutes", "1 month", "1 year -2 days 3 hours")
    ],
    "list[int]": ["[1, 2, null]"],
    "list[string]": ["['a', 'é']"],
}
_UNITS = "<year|quarter|month|week|day|hour|minute|second|millisecond>"
_DATE_PARTS = "<year|quarter|month|day|dayofyear|isodow|dayofweek|week|isoyear|yearweek|hour|minute|second>"
_ORDER = "<=|!=|\\<|\\<=|\\>|\\>=|is distinct from|is not distinct from>"
_SCALARS = ("int", "double", "decimal", "bool", "string", "date", "local", "timestamp")

# {kind} stands for an expression, and <a|b> for one of some words.
TEMPLATES = {
    "small": ["({int} % 9)", "length({string})", "len({list[int]})"],
    "int": [
        "({int} <+|-|*|//|%|&> {int})", "({int} | {small})", "xor({int}, {int})", "mod({int}, {small})", "(- {int})",
        "abs({int})", "sign({int})", "sign({double})", "<round|trunc>({int})", "round({int}, <-2|1>)", "({int} * 0)",
        "({int}::<tinyint|smallint|int> <*|+> {small}::int)", "(- {int}::int)", "({double})::<int|bigint>",
        "({decimal})::<int|bigint>", "{bool}::int", "try_cast({numeral} as <int|bigint>)", "cast({numeral} as bigint)",
        "try_cast({double} as smallint)", "try_cast({int} as tinyint)", "floor(log<10|2|>({int}))::int",
        "pow({small}, <2|3>)::bigint", "floor(sqrt({int}))::bigint", "floor({int} / 49)::bigint",
        "strlen({string})", "octet_length({bytes})", "<strpos|instr>({string}, {string})",
        "{list[int]}[{int}]", "list_<first|last|min|max|count>({list[int]})", "list_sum({list[int]})::bigint",
        "list_unique({list[string]})::int", "list_position({list[string]}, {string})",
        f"{_DATE_PARTS}({{timestamp}})", f"extract({_DATE_PARTS} from {{local}})", f"{_DATE_PARTS}({{date}})",
        "<hour|minute>({local}::time)", "epoch_<ms|us>({timestamp})", "epoch_<ms|us>({date})", "({date} - {date})",
        f"date_<diff|sub>('{_UNITS}', {{timestamp}}, {{timestamp}})",
        f"date_<diff|sub>('{_UNITS}s', {{date}}, {{date}})",
        f"date_<diff|sub>('{_UNITS}', {{local}}, {{local}})", "<year|month|day|hour|minute|second>({interval})",
    ],
    "double": [
        "({double} <+|-|*|/|//|%> {double})", "({int} / {int})", "({double} / <49|10|0.1>)", "(({double} + 0.1) + 0.2)",
        "(- {double})", "<abs|trunc|floor|ceil|ceiling|round|sqrt|radians|degrees>({double})",
        "round({double}, <1|2|0|-2>)", "{int}::double", "{decimal}::double", "{bool}::double", "({double} * pi())",
        "({double}::float <*|+|/> {small})::double", "{decimal}::float::double",
        "({small} * 3.141592653589793)::float::double", "{double}::decimal(<9, 4|18, 9>)::<double|float>::double",
        "{int}::float::double",
        "try_cast({numeral} as <double|float>)::double", "list_<sum|avg|min|max>({list[double]})", "{list[double]}[1]",
        "epoch({timestamp})", "epoch({date})", "epoch({interval})",
    ],
    # Right to the last few bits, so nothing is computed from them.
    "inexact": [
        "<exp|ln|log|log2|log10|sin|cos|tan|asin|acos|atan|sinh|cosh|tanh>({double})", "log({double}, {double})",
        "<pow|atan2>({double}, {double})", "({double} <**|^> 2)", "list_avg({list[int]})", "({int} * {decimal})",
    ],
    "decimal": [
        "({small} <*|+|-> {decimal})", "({decimal} <+|-|*> {decimal})", "(- {decimal})",
        "<abs|round|floor|ceil|trunc>({decimal})", "round({decimal}, <0|1|4|-1>)", "{double}::decimal(10, 2)",
        "try_cast({decimal} as decimal(4, 1))", "{bool}::decimal(2, 1)",
    ],
    "bool": [
        *(f"({{{kind}}} {_ORDER} {{{kind}}})" for kind in (*_SCALARS, "interval")),
        f"({{int}} {_ORDER} {{decimal}})", f"({{int}} * {{decimal}} {_ORDER} {{int}})", f"({{double}} {_ORDER} 0.1)",
        f"({{date}} {_ORDER} {{timestamp}})", f"({{local}}::time {_ORDER} '01:30')",
        "({bool} <and|or> {bool})", "(not {bool})", "({bool} is <true|not true|false>)", "({int} is <|not> null)",
        "({list[int]} is null)", "({int} <|not> between {small} and {int})", "({small} <|not> in (1, 2, <5|null>))",
        "({string} in ('a', 'é', {string}))", "({double} in (0.1, 49))", "({string} in ls)",
        "<isnan|isinf|isfinite>({double})", "{int}::bool", "{double}::bool", "{decimal}::bool",
        "try_cast({numeral} as bool)", "<contains|starts_with|ends_with>({string}, {string})",
        "contains({string}, '<a.|é|>')", "({string} <|not> <like|ilike> '<a%|%É%|_a_%|%.|%ς|İ%>')",
        "regexp_<matches|full_match>({string}, '<^a.|[^a-z]+|\\d$|(a\\|é)\\w*|A.*b>'<|, 'i'|, 's'>)",
        "({string} similar to 'a.*')", "list_contains({list[int]}, {small})", "list_contains({list[int]}, {double})",
        "list_has_<any|all>({list[string]}, {list[string]})",
    ],
    "string": [
        "<lower|upper|trim|ltrim|rtrim>({string})", "<trim|ltrim|rtrim>({string}, '<a]é|^-|>')",
        "({string} || {string})",
        "({string} || {int})", "concat({string}, '-', {small}, {bool}, {date})",
        "concat_ws('<-|é.|>', {string}, {string})",
        "substr({string}, {small})", "substr({string}, {small}, {small})", "<left|right>({string}, {small})",
        "({string})[{int}]", "<left|right>({string}, {int})", "substr({string}, {int}, {int})",
        "({string})[{small}:{small}]", "({string})[2:]", "({string})[{int}:{int}]",
        "<lpad|rpad>({string}, <0|4>, '<0|xé>')",
        "replace({string}, '<a|.|é|>', '<\\1|ü|>')", "split_part({string}, '<,| |a.>', {small})",
        "regexp_extract({string}, '<(a)(.)?|\\d+|(.)$>'<|, 1|, 2>)",
        "regexp_replace({string}, '<(a+)|(\\s*)|(^.)|(É)>', '<-|[\\1]|>'<|, 'g'|, 'gi'>)", "{list[string]}[{small}]",
        "array_to_string({list[string]}, '<,|>')", "<dayname|monthname>({timestamp})", "{int}::varchar",
        "strftime({timestamp}, '<%Y-%m-%d %H:%M:%S|%y %j %u %w %V|%a %A %b %B 100%%>')", "strftime({date}, '%m-%d')",
    ],
    "date": [
        "{timestamp}::date", "{local}::date", "({date} <+|-> {small}::int)", "({small}::int + {date})",
        "last_day({date})", "last_day({local})", "make_date(2024 + {small}, {small}, 26 + {small})",
    ],
    "local": [
        "{timestamp}::timestamp", "{date}::timestamp", "({date} <+|-> {interval})", "({local} <+|-> {interval})",
        f"date_trunc('{_UNITS}', {{local}})", "date_trunc('<year|month|week>', {date})",
        "epoch_ms({int} % 9999999999999)",
        "({timestamp} at time zone '<UTC|Europe/Dublin>')",
    ],
    "timestamp": [
        "{date}::timestamptz", "{local}::timestamptz", "({timestamp} <+|-> {interval})", "({interval} + {timestamp})",
        f"date_trunc('{_UNITS}', {{timestamp}})", "to_timestamp({double} % 1e10)",
        "({local} at time zone 'Asia/Tehran')",
    ],
    "interval": [
        "({timestamp} - {timestamp})", "({local} - {local})", "age({timestamp}, {timestamp})", "age({date}, {date})",
        "to_<years|months|weeks|days|hours|minutes>({small}::int)", "(interval ({small}) <day|minute>)",
        "({small} * interval '<1 day|1 month 1 hour>')",
    ],
    "list[int]": [
        "[{int}, {small}]", "{list[int]}[{small}:{small}]", "{list[int]}[{int}:{int}]",
        "list_reverse({list[int]})", "({list[int]} || {list[int]})",
        "list_append({list[int]}, {int})", "{list[double]}::bigint[]",
    ],
    "list[double]": ["[{double}, {double}]", "{list[int]}::double[]", "{list[double]}[:2]"],
    "list[string]": [
        "string_split({string}, '<,| |aa>')", "list_concat({list[string]}, {list[string]})", "{list[int]}::varchar[]",
    ],
}  # fmt: skip
for _kind in (*_SCALARS, "list[string]"):
    TEMPLATES[_kind] += [
        template.replace("@", f"{{{_kind}}}")
        for template in ("(case when {bool} then @ when {bool} then @ <else @|> end)", "coalesce(@, @)")
        + (("<greatest|least|nullif>(@, @)",) if _kind not in ("bool", "list[string]") else ())
    ]

_CHOICE = re.compile(r"(?<!\\)<((?:\\.|[^<>\\])*)>")
_HOLE = re.compile(r"\{([\w\[\]]+)\}")


def spellings(template):
    """A template with each of its words, though not with each combination."""
    choices = [re.split(r"(?<!\\)\|", found) for found in _CHOICE.findall(template)]
    for turn in range(max(map(len, choices), default=1)):
        words = iter(words[turn % len(words)] for words in choices)
        yield re.sub(r"\\([<>|])", r"\1", _CHOICE.sub(lambda _, words=words: next(words), template))


def filled(random, spelling, depth, literals=0.2):
    """The spelling with an expression in each hole, which is a column where it can be if `depth` is 0."""
    unused = {kind: random.sample(names, len(names)) for kind, names in COLUMNS.items()}

    def expression(hole):
        kind = hole[1]
        if kind in _LITERALS and random.random() < (literals if kind in COLUMNS else 0.5):
            return f"({random.choice(_LITERALS[kind])})"
        if kind in COLUMNS and (depth <= 0 or kind not in TEMPLATES or random.random() < 0.3):
            return unused[kind].pop() if unused[kind] else random.choice(COLUMNS[kind])
        return drawn(random, kind, depth - 1)

    return _HOLE.sub(expression, spelling)


def on_computed_values(expression):
    """The expression over values that no column holds: empty text, NaN and infinities."""
    computed = {
        "s": "left(s, n)", "t": "right(t, 1 - n)", "f": "(sqrt(f) / n)", "g": "(g / (n % 2))",
        "ls": "string_split(s, 'a')", "lt": "[trim(t, 'a'), left(s, n)]", "lf": "[sqrt(f), g / n, f]",
    }  # fmt: skip
    return re.sub(r"'[^']*'|\b\w+\b", lambda word: computed.get(word[0], word[0]), expression)


def drawn(random, kind, depth):
    templates = TEMPLATES[kind] if depth >= 0 else TEMPLATES[kind][:1]
    template = _CHOICE.sub(lambda m: random.choice(re.split(r"(?<!\\)\|", m[1])), random.choice(templates))
    return "(" + filled(random, re.sub(r"\\([<>|])", r"\1", template), depth) + ")"


def spec_of(expression, kind, zone, **keys):
    """A spec that derives `x` from the columns."""
    if kind == "interval":
        expression, kind = f"[month({expression}), day({expression}), hour({expression})]", "list[int]"
    columns = {name: _DECLARED.get(kind, kind) for kind, names in COLUMNS.items() for name in names}
    derived = {"type": _DECLARED.get(kind, kind), "expr": expression, **keys}
    spec = Spec(
        name="data",
        source={"kind": "csv", "path": "a.csv"},
        partition={"column": "u", "timezone": zone},
        columns=columns | {"x": derived},
    )
    spec._file = "data.yaml"
    return spec


_INTS = [0, 1, -1, 7, -7, 49, 98, 127, 128, 1000, 1024, 2**31 - 1, 2**31, -(2**31), 2**53 + 1, 2**63 - 1, 1 - 2**63]
_DOUBLES = [0.0, 0.1, 0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 49.0, 0.285, 1000.0, 1e-30, 3e38, -3e38, 2147483647.5, 2.0**63]
_TEXTS = ["a", "a.", "A b", " a,é ", "İstanbul", "ΣΑΣ", "straße", "日本語,語", "a\nb", "\u0301x", "J\u030c",
          "😀a", "aaa",
          "\u3000한국\xa0", "a]^-", "مرحبا 12", "ǅ", "\\1%"]  # fmt: skip
_NUMERALS = ["12", " -7 ", "+3", "007", "1.5", "-2.5", ".5", "5.", "0", "1", "t", "No", "12A", "1e", "-", ".",
             "2147483648", "9223372036854775807", "9223372036854775808", "0.1", "inf", "-NaN",
             "1-2", "1,5", "1 2", "٣"]  # fmt: skip


def hard_rows(random, zone, count=300):
    """A table of all the columns. A row's times lie near one change of the clock, or whole days or months from it."""
    changes = _clock_changes(zone)

    def text():
        letters = "".join(random.choices("aAb é,.1ß\u0308\u1161\u1100日", k=random.randint(1, 6)))
        return unicodedata.normalize("NFC", random.choice([letters, *random.sample(_TEXTS, 2)]))

    def moment(anchor):
        if random.random() < 0.15:
            return datetime(1, 1, 2, tzinfo=UTC) + timedelta(days=random.uniform(0, 3_652_000))
        days = random.choice([0, 0, 0, 1, -1, -1, 2, 3, 7, -28, -30, -31, 31, -365, 366])
        minutes = random.choice([0, 0, 30, -30, 60, -60, random.randint(-1500, 1500)])
        return anchor + timedelta(days, 60 * minutes, random.choice([0, 0, 0, -1, 500, random.randrange(10**8)]))

    draws = {
        "int": lambda _: random.choice(
            [random.choice(_INTS), random.randint(-99, 99), random.randint(-(10**6), 10**6)]
        ),
        "small": lambda _: random.randint(-7, 7),
        "double": lambda _: random.choice(
            [random.choice(_DOUBLES), round(random.gauss(0, 9), 2) + 0.0, random.random()]
        ),
        "bool": lambda _: random.random() < 0.5,
        "string": lambda _: text(),
        "numeral": lambda _: random.choice(_NUMERALS),
        "bytes": lambda _: random.randbytes(random.randint(1, 4)),
        "timestamp": moment,
        "date": lambda anchor: moment(anchor).date(),
    }

    def value(kind, anchor):
        if random.random() < 0.1:
            return None
        if kind.startswith("list"):
            return [value(kind[5:-1], anchor) for _ in range(random.randint(0, 4))]
        return draws[kind](anchor)

    rows = []
    for anchor in random.choices(changes, k=count):
        rows.append({name: value(kind, anchor) for kind, names in COLUMNS.items() for name in names})
    return pa.Table.from_pylist(rows, traced_schema(spec_of("i", "int", zone).underived_columns))


def _clock_changes(zone):
    """To the half hour, in some years, among them one past the end of any table of transitions. Ends of months too."""
    found = [datetime(2024, month, 1, tzinfo=UTC) for month in (1, 2, 3)]
    for year in (1969, 1985, 2011, 2018, 2024, 2050, 2777):
        moments = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * step) for step in range(366 * 48)]
        offsets = [moment.astimezone(ZoneInfo(zone)).utcoffset() for moment in moments]
        found += [moments[n] for n in range(1, len(moments)) if offsets[n] != offsets[n - 1]]
    return found


def _exact(array):
    """An Arrow column as plain values, with times in microseconds."""
    if pa.types.is_date(array.type):
        return [None if days is None else days * DAY for days in array.cast(pa.int32()).to_pylist()]
    return (
        array.cast(pa.int64()) if array.type == pa.bool_() or pa.types.is_timestamp(array.type) else array
    ).to_pylist()


FAILS = "<fails>"


def by_duckdb(spec, rows):
    staged = Expressions(spec).derive(rows)
    return [
        FAILS if reason else value
        for value, reason in zip(_exact(staged["x"]), staged[REASON].to_pylist(), strict=True)
    ]


def by_graph(spec, rows):
    import tensorflow as tf

    from shardline.publish.derive.derivation import derivation_of
    from shardline.publish.derive.graph import compiled

    def pair(name):
        column, values = spec.columns[name], _exact(rows[name])
        marker = NULLS[column.raw_dtype]
        null = tf.constant([value is None for value in values])
        if not column.is_list:
            return tf.constant([marker if value is None else value for value in values], column.raw_dtype), null
        flat = tf.constant([marker if v is None else v for row in values for v in row or []], column.raw_dtype)
        return tf.RaggedTensor.from_row_lengths(flat, np.array([len(row or []) for row in values], np.int64)), null

    def plain(value):
        if isinstance(value, list):
            return [plain(element) for element in value]
        if math.isnan(value) if isinstance(value, float) else value in (NULLS["int64"], b""):
            return None
        return value.decode() if isinstance(value, bytes) and spec.columns["x"].type != "bytes" else value

    derivation = derivation_of(spec)
    assert derivation.given == {}
    values, null, failed = compiled(spec, "x", columns_read(spec)["x"])(
        len(rows), [pair(name) for name in derivation.reads["x"]]
    )
    values = values.to_list() if isinstance(values, tf.RaggedTensor) else values.numpy().tolist()
    return [
        FAILS if f else None if n else plain(v) for v, n, f in zip(values, null.numpy(), failed.numpy(), strict=True)
    ]


def disagreements(expression, kind, zone, rows, **keys):
    """The rows on which the graph differs from DuckDB, each with the columns that it reads and the two results."""
    spec = spec_of(expression, kind, zone, **keys)
    # Whether DuckDB evaluates an operand that cannot change the result depends on where the connective stands.
    may_skip = re.search(r" (and|or|in) ", expression)
    found = []
    for row, (expected, got) in enumerate(zip(by_duckdb(spec, rows), by_graph(spec, rows), strict=True)):
        if expected == got or (may_skip and expected == FAILS):
            continue
        near = kind in ("inexact", "decimal") and isinstance(expected, float) and isinstance(got, float)
        if not (near and math.isclose(expected, got, rel_tol=1e-12)):
            names = [name for name in rows.column_names if re.search(rf"\b{name}\b", expression)]
            found.append((rows.select(names).slice(row, 1).to_pylist()[0], expected, got))
    return found
