"""Opens a dataset's folder together with its catalog, and checks that they belong to each other."""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal
from urllib.parse import quote

from shardline.buckets import is_url
from shardline.catalog import Catalog, LeaseTakenError, open_database
from shardline.catalog.restore import JournalEntry, checkpoint_of
from shardline.catalog.state import Kind
from shardline.errors import DataError, RetryableError, UsageError
from shardline.formats import paths
from shardline.formats.manifest import FORMAT, Manifest, known_fields
from shardline.formats.paths import versions_in
from shardline.formats.transform import FittedTransform
from shardline.store import Store, open_store
from shardline.store.records import Staging, new_id, timestamp
from shardline.store.transforms import load_transform
from shardline.telemetry.progress import Progress
from shardline.wording import Control, Message

# Where the store and the catalog are.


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
        default = None if is_url(self.root_url) else f"sqlite:///{quote(self.root_url)}/{paths.CATALOG}"
        return self.catalog or os.environ.get("SHARDLINE_CATALOG") or default

    def store(self, name: str) -> Store:
        return open_store(f"{self.root_url}/{name}")


# Who asked for a command.


@dataclass(frozen=True)
class Caller:
    """Where a command finds its datasets, whom it tells of its progress, and the DAG run that it is part of."""

    location: Location = field(default_factory=Location)
    progress: Progress = field(default_factory=Progress)
    dag_id: str | None = None
    dag_run_id: str | None = None


# Turns the faults of a disk into errors that say whether a retry can help.


@contextmanager
def system_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.strerror and error.filename else str(error)
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise UsageError(Message(f"{cause}. Check ", Control("root"), ", and its permissions.")) from error
        step = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the disk or bucket"
        raise RetryableError(f"{cause}. {step}, and run again. The last release is unharmed.") from error


Access = Literal["read", "write", "exclusive"]


@dataclass(frozen=True, kw_only=True)
class StoreIdentity:
    """The content of `dataset.json`: the store's format, its id, and that of the catalog which it belongs to."""

    format: int = FORMAT
    store: str
    catalog: str

    def dumps(self) -> bytes:
        return json.dumps(asdict(self)).encode()


@dataclass(frozen=True)
class Dataset:
    name: str
    store: Store
    catalog: Catalog

    def manifest(self, version: int) -> Manifest:
        path = paths.manifest(version)
        text = self.catalog.releases.unwritten().get(version) or self.store.read(path)
        return Manifest.loads(text, self.store.url_of(path))

    def versions(self) -> list[int]:
        """The releases in the store."""
        return versions_in(self.store.names(paths.RELEASES))

    def fitted(self, manifest: Manifest) -> FittedTransform:
        return load_transform(self.store, manifest.transform.id)

    def stagings(self, manifest: Manifest, only: str | None = None) -> list[Staging]:
        """The staged partitions that a release holds, in the order of time, or only the one that is named."""
        ids = (partition.staging for name, partition in manifest.partitions.items() if only in (None, name))
        found = self.catalog.history.stagings(ids)
        return sorted(found.values(), key=lambda staging: staging.partition)

    def manifest_url(self, version: int) -> str:
        return self.store.url_of(paths.manifest(version))

    def newest(self) -> Manifest | None:
        version = self.catalog.releases.newest()
        return None if version is None else self.manifest(version)

    def write_manifests(self) -> None:
        """Puts claimed manifests in the store, including any that a crash left out."""
        for version, text in self.catalog.releases.unwritten().items():
            path = paths.manifest(version)
            if not self.store.create(path, text.encode()) and self.store.read(path) != text.encode():
                raise self.mismatch(f"holds another release {version} than the catalog")
            self.catalog.releases.mark_written(version)

    def record(self, **changes: dict[str, Any]) -> None:
        """Changes the catalog's state. The store's journal gets the change first, so `recover` loses none."""
        if changes := {kind: values for kind, values in changes.items() if values}:
            path = f"{paths.JOURNAL}/{timestamp().replace(':', '')}-{new_id()}.json"
            self.store.write(path, JournalEntry(changes=changes).model_dump_json().encode())
            self.catalog.apply(changes)

    def update_state(self, kind: Kind, values: Mapping[str, Any]) -> None:
        """Records those of the values that are new."""
        known = self.catalog.state.of(kind) if values else {}
        self.record(**{kind: {key: value for key, value in values.items() if known.get(key) != value}})

    def journal(self) -> list[str]:
        """The paths of its entries, oldest first."""
        return sorted(f"{paths.JOURNAL}/{name}" for name in self.store.names(paths.JOURNAL) if name.endswith(".json"))

    def save_checkpoint(self, *, first: bool = False) -> None:
        """Folds the journal into one file. Unless it is the `first`, that takes the exclusive lease."""
        folded, store = [] if first else self.journal(), self.store
        stored = {f"{one}/{name}" for one in (paths.SPECS, paths.RUNS, paths.LEDGER) for name in store.names(one)}
        checkpoint = checkpoint_of(self.catalog, stored, set(self.versions())).model_copy(update={"folded": folded})
        (store.create if first else store.write)(paths.CHECKPOINT, checkpoint.model_dump_json().encode())
        store.delete(folded)

    def store_identity(self) -> StoreIdentity | None:
        if not self.store.exists(paths.IDENTITY):
            return None
        try:
            raw = json.loads(self.store.read(paths.IDENTITY))
            if raw["format"] <= FORMAT:
                return known_fields(StoreIdentity, raw)
        except (ValueError, KeyError, TypeError):
            raise self.mismatch(f"has a damaged {paths.IDENTITY}") from None
        raise UsageError(f"{self.store.url} was written by a newer Shardline. Upgrade this one.")

    def mismatch(self, finding: str) -> DataError:
        return DataError(
            Message(
                f"{self.store.url} {finding}, so the store and the catalog do not belong together. Check ",
                *(Control("root"), " and ", Control("catalog")),
                f". To rebuild the catalog from this store, run `shardline recover {self.name}`.",
            )
        )


@contextmanager
def open_dataset(name: str, location: Location, access: Access, *, check: bool = True) -> Iterator[Dataset]:
    """Opens a dataset under a lease, which writers share and `exclusive` does not. Reading takes none.

    `check` refuses a store and a catalog that do not belong together.
    """
    if location.catalog_url is None and (check or access != "read"):
        raise UsageError(
            Message("A store in a bucket needs ", Control("catalog_or_variable"), ": a SQLite or PostgreSQL URL.")
        )
    with system_faults(), open_database(location.catalog_url, create=access != "read") as database:
        dataset = Dataset(name, location.store(name), Catalog(database, name))
        if check and access != "read":
            _end_killed_runs(dataset)
        with nullcontext() if access == "read" else database.lease(name, exclusive=access == "exclusive"):
            if check:
                _check_identity(dataset, bind=access == "write")
                _check_not_behind(dataset)
            if check and access != "read":
                dataset.store.protect()
                dataset.write_manifests()
                if not dataset.store.exists(paths.CHECKPOINT) and dataset.catalog.registration():
                    dataset.save_checkpoint(first=True)
            yield dataset


def _end_killed_runs(dataset: Dataset) -> None:
    """Marks as failed the runs that have recorded no end, if nobody holds the lease. A live run would."""
    catalog = dataset.catalog
    if not catalog.history.running():
        return
    with suppress(LeaseTakenError), catalog.database.lease(dataset.name, exclusive=True):
        _check_identity(dataset, bind=False)
        for run in catalog.history.running():
            ended = run.model_copy(update={"status": "failed", "error": "It was killed, or lost its catalog."})
            if dataset.store.exists(paths.run(run.id)):
                dataset.store.write(paths.run(run.id), ended.model_dump_json().encode())
            catalog.save_run(ended)


def _check_identity(dataset: Dataset, *, bind: bool) -> None:
    """Compares the ids in the store and the catalog. With `bind`, a new dataset is given them."""
    # A first run writes the row, then the file, then `bound`. This order of reading never misjudges it.
    earlier = dataset.catalog.registration()
    stored = dataset.store_identity()
    if stored is None and earlier and earlier.bound:
        raise dataset.mismatch("is empty, but the catalog knows the dataset")
    if stored is None and not bind:
        return
    if stored is None:
        dataset.catalog.register()
    registration = dataset.catalog.registration()
    if registration is None:
        raise dataset.mismatch("holds a dataset that the catalog does not know")
    identity = StoreIdentity(store=registration.store_id, catalog=registration.catalog_id)
    if stored is None:
        dataset.store.create(paths.IDENTITY, identity.dumps())
        stored = dataset.store_identity()
    if stored is None or (stored.store, stored.catalog) != (identity.store, identity.catalog):
        raise dataset.mismatch("was written with another catalog")
    if bind and not registration.bound:
        dataset.catalog.mark_bound()


def _check_not_behind(dataset: Dataset) -> None:
    """A catalog restored from a backup would use release numbers again."""
    stored = max(dataset.versions(), default=0)
    if stored > (dataset.catalog.releases.newest() or 0):
        raise dataset.mismatch(f"holds release {stored}, which the catalog does not know")
