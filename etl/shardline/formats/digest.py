"""Hashes that name things by their content. They are part of the store's format."""

import hashlib
import json
from pathlib import Path


def digest(*values: object) -> str:
    """A short, stable name for JSON-like values."""
    text = json.dumps(values, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
