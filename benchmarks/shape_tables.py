"""Generated tables of other shapes than the flights, each with its spec. `scale` multiplies the rows."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

COUNTS = [f"i{number}" for number in range(13)]
# How many different tokens each column can have. As in advertising logs, a few columns name users and pages.
_TOKENS = [3, 4, 10, 15, 20, 25, 30, 100, 300, 600, 700, 1500, 2000, 3000, 5000, 6000, 12_000, 15_000]
_TOKENS += [100_000, 150_000, 300_000, 2_000_000, 5_000_000, 7_000_000, 8_000_000, 10_000_000]
CATEGORIES = {f"c{number}": size for number, size in enumerate(_TOKENS)}
CLICKS: dict[str, Any] = {
    "clicked": {"type": "int", "role": "label"},
    **{name: {"type": "int", "transform": "log"} for name in COUNTS},
    **{name: {"type": "string", "transform": "vocabulary"} for name in CATEGORIES},
}
_CSV = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_MONTH = 30 * 86_400


def _zipf(random: np.random.Generator, size: int, count: int, exponent: float = 1.08) -> np.ndarray:
    """Ranks below `size`, by the inverse of the continuous distribution."""
    power = 1 - exponent
    return ((1 + random.random(count) * ((size + 1) ** power - 1)) ** (1 / power)).astype(np.int64) - 1


def _hashed(ranks: np.ndarray, salt: int) -> pa.Array:
    """Eight hexadecimal digits for each."""
    mixed = ((ranks + salt * 10**7 + 1) * 2_654_435_761 % 2**32)[:, None] >> np.arange(28, -1, -4) & 15
    return pa.array(_HEX[mixed].view("S8").reshape(-1), pa.binary(8)).cast(pa.binary()).cast(pa.string())


def click_rows(rows: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    columns = {"clicked": pa.array((random.random(rows) < 0.25).astype(np.int64))}
    for number, name in enumerate(COUNTS):
        counts = random.lognormal(number % 5, 1.5, rows).astype(np.int64)
        columns[name] = pa.array(counts, mask=random.random(rows) < 0.1 * (number % 4))
    for number, (name, size) in enumerate(CATEGORIES.items()):
        tokens = _hashed(_zipf(random, size, rows), number)
        columns[name] = pc.if_else(random.random(rows) < 0.05 * (number % 3), None, tokens)
    return pa.table(columns)


def write_clicks(file: Path, rows: int, seed: int = 0, **constants: str) -> None:
    file.parent.mkdir(exist_ok=True)
    tables = (click_rows(min(rows - start, 500_000), seed * 1000 + start) for start in range(0, rows, 500_000))
    with file.open("wb") as sink:
        for number, table in enumerate(tables):
            for name, value in constants.items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            options = pyarrow.csv.WriteOptions(include_header=not number, quoting_style="none", quoting_header="none")
            pyarrow.csv.write_csv(table, sink, options)


def spec_file(folder: Path, name: str, source: str, columns: dict[str, Any], **keys: Any) -> Path:
    kind = Path(source).suffix[1:] or "csv"
    spec = {"name": name, "source": {"kind": kind, "path": source}, "columns": columns} | keys
    (folder / f"{name}.yaml").write_text(json.dumps(spec))
    return folder / f"{name}.yaml"


def clicks(folder: Path, scale: float) -> Path:
    write_clicks(folder / "clicks.csv", int(1_000_000 * scale))
    return spec_file(folder, "clicks", "clicks.csv", CLICKS)


def json_lines(folder: Path, scale: float) -> Path:
    duckdb.from_arrow(click_rows(int(300_000 * scale), 0)).query(
        "rows", f"COPY rows TO '{folder / 'json_lines.jsonl'}' (FORMAT json)"
    )
    return spec_file(folder, "json_lines", "json_lines.jsonl", CLICKS)


def text(folder: Path, scale: float) -> Path:
    """Texts of 20 to 200 words out of 100,000, with capitals and punctuation."""
    random, rows = np.random.default_rng(0), int(200_000 * scale)
    letters = [random.integers(97, 123, 2 + int(np.log(rank + 1) / 2) + rank % 3, np.uint8) for rank in range(100_000)]
    plain = [word.tobytes().decode() for word in letters]
    forms = pa.array([*plain, *(f"{word.title()}." for word in plain)])
    offsets = np.cumsum([0, *random.integers(20, 201, rows)])
    words = forms.take(_zipf(random, len(plain), offsets[-1]) + len(plain) * (random.random(offsets[-1]) < 0.08))
    texts = pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")
    pyarrow.csv.write_csv(pa.table({"text": texts, "stars": random.integers(1, 6, rows)}), folder / "text.csv", _CSV)
    tokenized = {"type": "string", "tokenize": "words", "transform": "vocabulary"}
    return spec_file(folder, "text", "text.csv", {"text": tokenized, "stars": {"type": "int", "role": "label"}})


def wide(folder: Path, scale: float) -> Path:
    values = np.random.default_rng(0).standard_normal((1000, int(30_000 * scale)), np.float32)
    pq.write_table(pa.table({f"x{at}": column * (1 + at) for at, column in enumerate(values)}), folder / "wide.parquet")
    columns = {f"x{at}": {"type": "float", "transform": "zscore"} for at in range(1000)}
    return spec_file(folder, "wide", "wide.parquet", columns)


def embeddings(folder: Path, scale: float) -> Path:
    random, rows = np.random.default_rng(0), int(200_000 * scale)
    vectors = pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * 256, np.float32), 256)
    pq.write_table(pa.table({"vector": vectors, "label": random.integers(0, 10, rows)}), folder / "embeddings.parquet")
    columns = {"vector": {"type": "list[float]", "shape": [256]}, "label": {"type": "int", "role": "label"}}
    return spec_file(folder, "embeddings", "embeddings.parquet", columns)


def _joined(folder: Path, scale: float, name: str, **as_of: Any) -> Path:
    """Rows of 30 days against as many readings, on 100,000 text keys."""
    random, rows = np.random.default_rng(0), int(2_000_000 * scale)
    for file, column in (("rows.csv", "amount"), ("readings.csv", "level")):
        seconds, users = np.divmod(np.sort(random.choice(_MONTH * 100_000, rows, replace=False)), 100_000)
        seconds, users = seconds + 1_704_067_200, _hashed(users, 0)
        table = pa.table({"user": users, "at": seconds.astype("datetime64[s]"), column: random.random(rows).round(4)})
        pyarrow.csv.write_csv(table, folder / file, _CSV)
    columns = {
        "user": {"type": "string", "role": "ignore"},
        "at": {"type": "timestamp", "role": "ignore"},
        "amount": {"type": "float", "transform": "zscore"},
        "level": {"type": "list[float]" if as_of else "float", "lookup": "readings", "transform": "zscore"},
    }
    lookup = {"source": {"kind": "csv", "path": "readings.csv"}, "match": ["user"], "max_unmatched": 1}
    lookups = {"readings": lookup | {"as_of": {"column": "at"} | as_of}}
    return spec_file(folder, name, "rows.csv", columns, lookups=lookups, partition={"column": "at"})


SHAPES: dict[str, Callable[[Path, float], Path]] = {
    "clicks": clicks,
    "text": text,
    "wide": wide,
    "embeddings": embeddings,
    "json_lines": json_lines,
    "as_of": lambda folder, scale: _joined(folder, scale, "as_of"),
    "last": lambda folder, scale: _joined(folder, scale, "last", last=10, within="30d"),
}
