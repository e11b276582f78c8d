"""The stores of released formats, and all that a training job sees of a release, as JSON."""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from shardline.catalog import tables
from shardline.reader import open_release
from tests.helpers.project import REPOSITORY


def unpack_store(name, folder):
    """Unpacks a project of `tests/formats`, and returns the contents that its releases had when it was made."""
    with tarfile.open(REPOSITORY / f"tests/formats/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "contents.json").read_text())


def copy_catalog(file, url, revision):
    """Fills an empty database with the tables of a migration, and the rows of a SQLite catalog that has those."""
    from alembic import command
    from alembic.config import Config

    with (
        sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool).connect() as old,
        sa.create_engine(url, poolclass=sa.NullPool).begin() as new,
    ):
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", str(Path(tables.__file__).parent / "migrations"))
        command.upgrade(config, revision)
        (schema := sa.MetaData()).reflect(new)
        for table in schema.sorted_tables:
            if table.name != tables.VERSION_TABLE and (rows := old.execute(table.select()).mappings().all()):
                new.execute(table.insert(), [dict(row) for row in rows])


def contents(reference):
    release = open_release(reference)
    numbered = [name for name in ("city", "tags", "label") if name in release.features]
    return {
        "vocabularies": {name: release.vocabulary(name) for name in numbered},
        # Shuffled, since saved positions rely on the order.
        "splits": {
            split: [plain(batch) for batch in release.batches(split, 8, shuffle=True, seed=1)]
            for split in release.splits
        },
    }


def plain(value):
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, np.ndarray):
        return [plain(member) for member in value.tolist()] if value.dtype == object else value.tolist()
    return value.decode() if len(value) < 100 else hashlib.sha256(value).hexdigest()
