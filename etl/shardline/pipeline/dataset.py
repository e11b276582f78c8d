"""Opens a dataset's folder together with its catalog, and checks that they belong to each other."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from shardline.catalog import Catalog, open_database
from shardline.errors import DataError, RetryableError, UsageError
from shardline.fit.recipe import Fitted
from shardline.manifest import FORMAT, Manifest, manifest_path, versions_in
from shardline.store import Store, open_store, paths

Access = Literal["read", "write", "exclusive"]


@dataclass(frozen=True)
class Location:
    """Where datasets and their catalog are. What is not given comes from the environment."""

    root: str | os.PathLike[str] | None = None
    catalog: str | None = None

    @property
    def root_url(self) -> str:
        root = os.fspath(self.root or os.environ.get("SHARDLINE_ROOT") or "store")
        return os.path.expanduser(root.removeprefix("file://")).rstrip("/")

    @property
    def catalog_url(self) -> str | None:
        """A store in a bucket has no default."""
        default = None if "://" in self.root_url else f"sqlite:///{quote(self.root_url)}/catalog.sqlite"
        return self.catalog or os.environ.get("SHARDLINE_CATALOG") or default

    def store(self, name: str) -> Store:
        return open_store(f"{self.root_url}/{name}")


@dataclass(frozen=True)
class Dataset:
    name: str
    store: Store
    catalog: Catalog

    def manifest(self, version: int) -> Manifest:
        path = manifest_path(version)
        text = self.catalog.releases.unwritten().get(version) or self.store.read(path)
        return Manifest.loads(text, self.store.url_of(path))

    def versions(self) -> list[int]:
        """The releases in the store."""
        return versions_in(self.store.names("releases"))

    def fitted(self, manifest: Manifest) -> Fitted:
        return Fitted.load(self.store, manifest.transform.id)

    def newest(self) -> Manifest | None:
        version = self.catalog.releases.newest()
        return None if version is None else self.manifest(version)

    def write_manifests(self) -> None:
        """Puts claimed manifests in the store, including any that a crash left out."""
        for version, text in self.catalog.releases.unwritten().items():
            path = manifest_path(version)
            if not self.store.create(path, text.encode()) and self.store.read(path) != text.encode():
                raise self.mismatch(f"holds another release {version} than the catalog")
            self.catalog.releases.mark(version, unwritten=None)

    def store_identity(self) -> dict[str, Any] | None:
        if not self.store.exists(paths.IDENTITY):
            return None
        try:
            identity = json.loads(self.store.read(paths.IDENTITY))
            newer = identity["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise self.mismatch(f"has a damaged {paths.IDENTITY}") from None
        if newer:
            raise UsageError(f"{self.store.url} was written by a newer Shardline. Upgrade this one.")
        return identity

    def mismatch(self, finding: str) -> DataError:
        return DataError(
            f"{self.store.url} {finding}, so the store and the catalog do not belong together. Check --root and "
            f"--catalog. To rebuild the catalog from this store, run `shardline recover {self.name}`."
        )


@contextmanager
def open_dataset(name: str, location: Location, access: Access, *, check: bool = True) -> Iterator[Dataset]:
    """Writers share a lease, which `exclusive` access excludes. Reading takes none, and creates nothing."""
    if location.catalog_url is None and (check or access != "read"):
        raise UsageError("A store in a bucket needs --catalog (or SHARDLINE_CATALOG): a SQLite or PostgreSQL URL.")
    with system_faults(), open_database(location.catalog_url, create=access != "read") as database:
        dataset = Dataset(name, location.store(name), Catalog(database, name))
        with nullcontext() if access == "read" else database.lease(name, exclusive=access == "exclusive"):
            if check:
                _check_identity(dataset, bind=access == "write")
                _check_not_behind(dataset)
            if check and access != "read":
                dataset.write_manifests()
            yield dataset


@contextmanager
def system_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.strerror and error.filename else str(error)
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise UsageError(f"{cause}. Check --root, and its permissions.") from error
        step = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the disk or bucket"
        raise RetryableError(f"{cause}. {step}, and run again. The last release is unharmed.") from error


def _check_identity(dataset: Dataset, *, bind: bool) -> None:
    # A first run writes the row, then the file, then `bound`. This order of reading never misjudges it.
    was_bound = (dataset.catalog.identity() or {}).get("bound")
    stored = dataset.store_identity()
    if stored is None and was_bound:
        raise dataset.mismatch("is empty, but the catalog knows the dataset")
    if stored is None and not bind:
        return
    if stored is None:
        dataset.catalog.register()
    row = dataset.catalog.identity()
    if row is None:
        raise dataset.mismatch("holds a dataset that the catalog does not know")
    identity = {"format": FORMAT, "store": row["store_id"], "catalog": row["catalog_id"]}
    if stored is None:
        dataset.store.create(paths.IDENTITY, json.dumps(identity).encode())
        stored = dataset.store_identity() or {}
    if any(stored.get(key) != identity[key] for key in ("store", "catalog")):
        raise dataset.mismatch("was written with another catalog")
    if bind and not row["bound"]:
        dataset.catalog.mark_bound()


def _check_not_behind(dataset: Dataset) -> None:
    """A catalog restored from a backup would use release numbers again."""
    stored = max(dataset.versions(), default=0)
    if stored > (dataset.catalog.releases.newest() or 0):
        raise dataset.mismatch(f"holds release {stored}, which the catalog does not know")
