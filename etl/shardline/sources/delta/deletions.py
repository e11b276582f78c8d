"""Reads a deletion vector. deltalake's own reader refuses every table that has a feature which it cannot write."""

import base64
import string
import uuid
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap64

from shardline.errors import DataError

_MAGIC = (1681511377).to_bytes(4, "little")
_Z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
_B85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_UUID_CHARACTERS = 20


def deleted_rows(vector: dict[str, Any], read: Callable[[str, int], bytes]) -> NDArray[np.int64]:
    """Ascending, from 0. `vector` is as the log describes it. `read` gives the first bytes of a path of the log's."""
    place, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    try:
        if vector["storageType"] == "i":
            data = _z85(place)[:size]
        else:
            if vector["storageType"] == "u":
                folder, name = place[:-_UUID_CHARACTERS], uuid.UUID(bytes=_z85(place[-_UUID_CHARACTERS:]))
                place = f"{folder}/deletion_vector_{name}.bin".lstrip("/")
            start = (vector["offset"] or 1) + 4  # after the file's version, and the vector's size
            framed = read(place, start + size + 4)[start:]
            data = framed[:size] if zlib.crc32(framed[:size]).to_bytes(4) == framed[size:] else b""
        if data.startswith(_MAGIC) and len(rows := BitMap64.deserialize(data[4:])) == vector["cardinality"]:
            return np.asarray(rows.to_array(), np.int64)
    except (ValueError, FileNotFoundError):
        pass
    raise DataError("its deletion vector is missing or damaged. Restore it, or repair the table.")


def _z85(text: str) -> bytes:
    return base64.b85decode(text.translate(str.maketrans(_Z85, _B85)))
