"""Keeps each drop's image index up to date: finds the images that are new or changed, and has workers load them."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from shardline.buckets import is_bucket, is_url
from shardline.digest import digest
from shardline.images.chunk import DENIED, LOAD, MAX_FILE_BYTES, MISSING, Chunk, Loaded, chunked
from shardline.images.index import Entry, Index, load_index, save_index
from shardline.pipeline.work import Work
from shardline.progress import counted
from shardline.records import Drop, new_id
from shardline.sources.listing import Listing, Status, normal
from shardline.spec.column import IMAGE_KEYS
from shardline.spool import read_batches
from shardline.store import paths
from shardline.workers.job import Job


@dataclass
class Update:
    """What a drop's index needs."""

    before: Index
    settled: Index = field(default_factory=dict)
    due: list[Entry] = field(default_factory=list)

    @property
    def changes(self) -> bool:
        return bool(self.due) or self.settled != self.before


class Images:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._listing = Listing(work.spec.file.parent, ())
        self._packs = set(work.store.names(paths.PACKS))
        self._settings = {name: digest(work.spec.columns[name].settings(*IMAGE_KEYS)) for name in work.spec.images}

    def update(self, drop: Drop, earlier: Drop | None, forget: Collection[str] = ()) -> Update:
        """`earlier` is the entry of the drop's name whose index may be reused. `forget` has paths to withdraw."""
        earlier = earlier if earlier and earlier.state == "active" else None  # gc keeps no other's index
        update = Update(load_index(self._work.store, earlier))
        same_rows = earlier is not None and earlier.fragment_file == drop.fragment_file
        folders = self._work.source.image_folders(drop.name)
        for key in update.before if same_rows else self._cells(drop):
            entry = self._entry(key, folders, update.before.get(key))
            if entry.path in forget:
                entry = _withdrawn(entry)
            if entry.pack or entry.reason or entry.forgotten:
                update.settled[key] = entry
            else:
                update.due.append(entry)
        # The others in a pack that lost an image move to a new one, so that gc can free what was lost.
        spoiled = {e.pack for key, e in update.before.items() if e.pack and update.settled.get(key) != e}
        update.due += [update.settled.pop(key) for key, e in list(update.settled.items()) if e.pack in spoiled]
        return update

    def apply(self, updates: Mapping[str, Update]) -> dict[str, str]:
        """Runs all their chunks as one job, and returns the id of each new index."""
        store, spec = self._work.store, self._work.spec
        base, columns = str(spec.file.parent.absolute()), {name: spec.columns[name] for name in spec.images}
        items = {
            name: {digest(base, entries): entries for entries in chunked(sorted(update.due))}
            for name, update in updates.items()
        }
        chunks = {item: entries for found in items.values() for item, entries in found.items()}
        job, payloads = Job(store, LOAD, group=paths.PACKS), {item: paths.chunk(new_id()) for item in chunks}
        for item in job.done(chunks):
            if not all(self._stands(entry) for entry in _entries(job, [item])):
                job.withdraw(item)
        try:
            for item, path in payloads.items():
                store.write(
                    path,
                    Chunk(base=base, columns=columns, entries=chunks[item])
                    .model_dump_json(by_alias=True, exclude_defaults=True)
                    .encode(),
                )
            with self._work.progress.step("Loading images", len(chunks)) as advance:
                job.run(payloads, spec.runner, advance)
        finally:
            store.delete(payloads.values())
        if read := sum(not entry.pack for entries in chunks.values() for entry in entries):
            self._work.notes.append(f"Loaded {counted(read, 'new or changed image')}.")
        return {name: save_index(store, _finished(update, job, items[name])) for name, update in updates.items()}

    def _cells(self, drop: Drop) -> dict[tuple[str, str], None]:
        names = self._work.spec.images
        batches = [batch for fragment in drop.fragments.values() for batch in fragment.batches]
        with self._work.store.open(paths.fragments(drop.fragment_file)) as file:
            tables = read_batches(file, batches, names)
            return {(name, cell): None for t in tables for name in names for cell in t[name].drop_null().to_pylist()}

    def _entry(self, key: tuple[str, str], folders: list[str], old: Entry | None) -> Entry:
        """The old entry if it still holds. A new one has a reason, or is yet to be loaded."""
        column, cell = key
        settings, given = self._settings[column], self._work.spec.columns[column].path.replace("{}", cell)
        if is_url(given) and not is_bucket(given):
            return Entry(column, cell, given, settings, "only folders, gs:// and s3:// can be read")
        path, status = next(self._files(given, folders))
        stamp = f"{settings}:{status.stamp if status else ''}"
        # As with any source file, one that was moved away keeps its rows.
        gone = status is None and old is not None and old.stamp.startswith(settings)
        if old and (gone or old.stamp == stamp) and self._stands(old):
            return old
        if status is None:
            return old if old and old.forgotten else Entry(column, cell, path, stamp, MISSING)
        if status.bytes > MAX_FILE_BYTES:
            return Entry(column, cell, path, stamp, f"the file is over {MAX_FILE_BYTES // 2**20} MiB")
        return Entry(column, cell, path, stamp, bytes=status.bytes)

    def _files(self, given: str, folders: list[str]) -> Iterator[tuple[str, Status | None]]:
        """The files that a path may stand for, and last the first place where one was looked for."""
        whole = is_url(given) or given.startswith(("file://", "~/"))
        candidates = [normal(given if whole else posixpath.join(folder, given)) for folder in folders]
        yield from ((path, status) for path in candidates if (status := self._listing.neighbour(path)))
        yield candidates[0], None

    def _stands(self, entry: Entry) -> bool:
        """Not if its pack is lost, or a worker could not reach its file: that may change with no trace on the file."""
        return entry.pack in self._packs if entry.pack else entry.reason not in (MISSING, DENIED)


def readable(work: Work, ledger: Mapping[str, Drop]) -> dict[str, Drop]:
    """The active drops whose fragments have the spec's columns."""
    return {
        n: drop for n, drop in ledger.items() if drop.state == "active" and drop.settings == work.source.settings(n)
    }


def _finished(update: Update, job: Job, items: Collection[str]) -> Index:
    index = dict(update.settled)
    for entry in _entries(job, items):
        old = update.before.get((entry.column, entry.cell))
        # A forgotten image stays out until its bytes change.
        stays_out = old is not None and old.forgotten and old.file_sha256 == entry.file_sha256
        index[entry.column, entry.cell] = _withdrawn(entry) if stays_out else entry
    return index


def _withdrawn(entry: Entry) -> Entry:
    return Entry(entry.column, entry.cell, entry.path, entry.stamp, forgotten=True, file_sha256=entry.file_sha256)


def _entries(job: Job, items: Collection[str]) -> Iterator[Entry]:
    for _, receipt in job.receipts(items):
        yield from Loaded.model_validate_json(receipt).entries
