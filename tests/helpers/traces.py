"""Looks for a person in a store as an outsider would: in every file, inflated and decoded. It uses no Shardline."""

import base64
import gzip
import io
import re
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ALICE = "alice-4711"
SECRETS = (ALICE, "SECRET")
"""Each of her other text cells has the second."""
COLUMNS = {
    "at": {"type": "timestamp", "role": "ignore"},
    "user": {"type": "string", "transform": "vocabulary"},
    "email": {"type": "string", "transform": "vocabulary"},
    "city": {"type": "string", "transform": "vocabulary"},
    "n": "int",
}
HEADER = ["at", "user", "email", "city", "n", "note"]


def row(day, user, n):
    """`note` is not declared."""
    own = "SECRET" if user == ALICE else user
    cells = [f"2024-01-{day:02d}T12:00:00", user, f"{own}@mail", ("Oslo", "Lima")[n % 2], n, f"{own} note {n}"]
    return dict(zip(HEADER, cells, strict=True))


def rows_of(day, alice=0):
    """Six rows of others, with hers in the middle. `n` tells the day."""
    users = ["bob", "cy", "di", *[ALICE] * alice, "bob", "cy", "ed"]
    return [row(day, user, 100 * day + n) for n, user in enumerate(users)]


def others(rows, *columns):
    picked = sorted(tuple(one[name] for name in columns) for one in rows if one["user"] != ALICE)
    return [one[0] for one in picked] if len(columns) == 1 else picked


def csv_lines(rows):
    return [",".join(HEADER), *(",".join(str(cell) for cell in one.values()) for one in rows)]


def traces(root, secrets=SECRETS):
    """The files that hold one of the secrets, in their names or in what they decode to."""
    wanted = [secret if isinstance(secret, bytes) else secret.encode() for secret in secrets]
    found = []
    for file in sorted(Path(root).rglob("*")):
        name = str(file.relative_to(root))
        forms = [name.encode(), *(decoded(file.read_bytes()) if file.is_file() else [])]
        found += [name] if any(secret in form for form in forms for secret in wanted) else []
    return found


def decoded(data):
    yield data
    if data.startswith(b"\x1f\x8b"):
        yield from decoded(gzip.decompress(data))
    elif data.startswith(b"\x78") and int.from_bytes(data[:2]) % 31 == 0:
        yield from decoded(zlib.decompress(data))
    elif data.startswith(b"PAR1"):
        yield from _tables([pq.ParquetFile(pa.BufferReader(data)).read()])
    elif data.startswith(b"ARROW1"):
        yield from _tables([pa.ipc.open_file(data).read_all()])
    elif data.startswith(b"\xff\xff\xff\xff"):
        yield from _tables([pa.ipc.open_stream(data).read_all()])
    elif data.startswith(b"-\t-1\n"):  # the graph's table of ids
        yield from map(base64.urlsafe_b64decode, re.findall(rb"(?m)^\d+:(.*)\t", data))
    elif data.startswith((b"\xff\xfe", b"\xfe\xff")):
        yield data.decode("utf-16").encode()
    elif zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from decoded(archive.read(member))


def _tables(tables):
    """Buffers too, since a dictionary may keep values that no row has."""
    for table in tables:
        yield repr(table.to_pydict()).encode()
        for chunk in (chunk for column in table.columns for chunk in column.chunks):
            arrays = [chunk, chunk.dictionary] if pa.types.is_dictionary(chunk.type) else [chunk]
            yield from (buffer.to_pybytes() for array in arrays for buffer in array.buffers() if buffer)
