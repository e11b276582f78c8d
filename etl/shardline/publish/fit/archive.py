"""A transform as one file. Identical fits differ in their bytes, so racing fitters all unpack the first one."""

import shutil
import zipfile
from pathlib import Path

from shardline.formats import paths
from shardline.store import Store


def offer(store: Store, transform_id: str, folder: Path) -> None:
    """Stores the folder as the transform's archive, unless it has one."""
    archive = Path(shutil.make_archive(str(folder), "zip", folder))
    store.create(paths.transform_archive(transform_id), archive.read_bytes())


def unpack(store: Store, transform_id: str) -> None:
    with store.open(paths.transform_archive(transform_id)) as file, zipfile.ZipFile(file) as files:
        for name in sorted(files.namelist(), key=lambda name: name == paths.TRANSFORM_JSON):
            if not name.endswith("/"):
                store.write(f"{paths.transform(transform_id)}/{name}", files.read(name))
