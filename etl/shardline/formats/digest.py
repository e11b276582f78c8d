"""Hashes that name things by their content. They are part of the store's format."""

import hashlib
import json
from pathlib import Path

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str)


def digest(*values: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(_ENCODER.encode(values).encode()).hexdigest()[:24]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
