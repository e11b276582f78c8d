"""Keeps each drop's image index up to date: finds the images that are new or changed, and has workers load them."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from shardline.buckets import is_bucket, is_url
from shardline.columns.spill import read_stored
from shardline.dataset.ledger import readable_drops, record_drop
from shardline.dataset.runs import RunContext
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.images.loading import DENIED, LOAD, MAX_FILE_BYTES, MISSING, Chunk, ChunkReceipt, chunked
from shardline.images.packs import ImageIndex, IndexEntry, load_index, save_index
from shardline.ingest.extract.inline_images import ByteRange, inline_ranges, is_inline
from shardline.sources.listing import FileStatus, Listing, normalize_path
from shardline.spec.column import IMAGE_KEYS
from shardline.store import Store
from shardline.store.records import Drop, new_id
from shardline.wording import counted
from shardline.workers.job import Job


@dataclass
class IndexUpdate:
    """A drop's index as it was, the entries that need no work, and those whose images are yet to be loaded."""

    before: ImageIndex
    settled: ImageIndex = field(default_factory=dict)
    due: list[IndexEntry] = field(default_factory=list)
    inline: dict[str, ByteRange] | None = None
    """Where the drop's inline images lie, by cell. It is read only if one of them has to be loaded."""

    @property
    def changes(self) -> bool:
        return bool(self.due) or self.settled != self.before


@dataclass(frozen=True)
class IndexResult:
    drops: list[Drop]
    """The drops to enter in the ledger, each with the id of its new index."""
    notes: list[str]


def index_drops(context: RunContext, known: Mapping[str, Drop], new: Mapping[str, Drop]) -> IndexResult:
    """Indexes the `new` drops. It checks the `known` ones too, since an image may change while its drop does not."""
    indexer, drops = _Indexer(context, known.values()), readable_drops(context.source, known) | dict(new)
    updates = ((name, indexer.update(drop, known.get(name))) for name, drop in drops.items())
    index_ids, notes = indexer.apply({name: update for name, update in updates if update.changes or name in new})
    changed = [name for name, index_id in index_ids.items() if name in new or index_id != drops[name].images]
    return IndexResult([drops[name].model_copy(update={"images": index_ids[name]}) for name in changed], notes)


def touched_drops(context: RunContext, known: Mapping[str, Drop]) -> dict[str, str]:
    """The drops whose images an extract would load again, each with the reason."""
    indexer, drops = _Indexer(context), readable_drops(context.source, known).values()
    return {drop.name: "its images have been touched" for drop in drops if indexer.update(drop, drop).changes}


def image_holders(context: RunContext, ledger: Mapping[str, Drop]) -> dict[str, list[Drop]]:
    """For each image's path, the drops that name it."""
    holders: dict[str, list[Drop]] = {}
    for drop in readable_drops(context.source, ledger).values():
        for path in {entry.path for entry in load_index(context.store, drop).values()}:
            holders.setdefault(path, []).append(drop)
    return holders


def image_files(store: Store, drop: Drop) -> list[str]:
    """A drop's index, and the packs that it points into."""
    if drop.images is None or not store.exists(index := paths.image_index(drop.images)):
        return []
    return [index, *sorted({paths.pack(entry.pack) for entry in load_index(store, drop).values() if entry.pack})]


def withdraw_image(context: RunContext, path: str, drops: list[Drop]) -> list[str]:
    """Marks an image as forgotten in the indexes of the drops that name it. Returns notes for the run's summary."""
    indexer = _Indexer(context)
    index_ids, notes = indexer.apply({drop.name: indexer.update(drop, drop, forget=[path]) for drop in drops})
    for drop in drops:
        record_drop(context, drop, images=index_ids[drop.name])
    return notes


class _Indexer:
    def __init__(self, context: RunContext, known: Collection[Drop] = ()) -> None:
        self._context = context
        self._known = known
        self._listing = Listing(context.spec.file.parent, ())
        self._packs = set(context.store.names(paths.PACKS))
        self._settings = {
            name: digest(context.table_spec.columns[name].settings(*IMAGE_KEYS)) for name in context.spec.images
        }
        self._labels = [name for name in context.spec.images if context.spec.columns[name].may_be_mask]

    def update(self, drop: Drop, earlier: Drop | None, forget: Collection[str] = ()) -> IndexUpdate:
        """Compares a drop's images with the index of its `earlier` ledger entry. `forget` has paths to withdraw."""
        earlier = earlier if earlier and earlier.state == "active" else None  # gc keeps no other's index
        update = IndexUpdate(load_index(self._context.store, earlier))
        same_rows = earlier is not None and earlier.fragment_file == drop.fragment_file
        folders = self._context.source.image_folders(drop.name)
        for key in update.before if same_rows else self._cells(drop):
            entry = self._inline_entry(key, drop, update) or self._entry(key, folders, update.before.get(key))
            if entry.path in forget:
                entry = _withdrawn(entry)
            if entry.pack or entry.reason or entry.forgotten:
                update.settled[key] = entry
            else:
                update.due.append(entry)
        # The others in a pack that lost an image move to a new one, so that gc can free what was lost.
        spoiled = {e.pack for key, e in update.before.items() if e.pack and update.settled.get(key) != e}
        for key, entry in list(update.settled.items()):
            if entry.pack in spoiled:
                update.due.append(update.settled.pop(key))
        return update

    def apply(self, updates: Mapping[str, IndexUpdate]) -> tuple[dict[str, str], list[str]]:
        """Loads the due images of all drops as one job, and returns the id of each drop's new index, and notes."""
        store, spec = self._context.store, self._context.spec
        base, columns = str(spec.file.parent.absolute()), {name: spec.columns[name] for name in spec.images}
        items = {
            name: {digest(base, entries): entries for entries in chunked(sorted(update.due))}
            for name, update in updates.items()
        }
        chunks = {item: entries for found in items.values() for item, entries in found.items()}
        owners = {item: updates[name] for name, found in items.items() for item in found}
        job, payloads = Job(store, LOAD, group=paths.PACKS), {item: paths.chunk(new_id()) for item in chunks}
        for item in job.done(chunks):
            if not all(self._stands(entry) for entry in _entries(job, [item])):
                job.withdraw(item)
        try:
            for item, path in payloads.items():
                entries, ranges = chunks[item], owners[item].inline or {}
                inline = {entry.cell: ranges[entry.cell] for entry in entries if entry.cell in ranges}
                earlier = list(self._encoded_before(entries, owners[item].before))
                chunk = Chunk(
                    base=base, columns=columns, labels=self._labels, entries=entries, inline=inline, earlier=earlier
                )
                store.write(path, chunk.model_dump_json(by_alias=True, exclude_defaults=True).encode())
            with self._context.progress.step("Loading images", len(chunks)) as advance:
                self._context.workers.run(job, payloads, advance)
        finally:
            store.delete(payloads.values())
        index_ids = {name: save_index(store, _finished(update, job, items[name])) for name, update in updates.items()}
        loaded = sum(not entry.pack for entries in chunks.values() for entry in entries)
        notes = [f"Loaded {counted(loaded, 'new or changed image')}."] if loaded else []
        return index_ids, notes + _loss_notes(job, chunks)

    def _encoded_before(self, entries: list[IndexEntry], before: ImageIndex) -> Iterator[IndexEntry]:
        for entry in (entry for entry in entries if not entry.pack):
            old = before.get((entry.column, entry.cell))
            is_encoded = old and old.pack in self._packs and old.sha256 != old.file_sha256
            if old and is_encoded and old.stamp.startswith(f"{self._stamp_of(entry.column)}:"):
                yield old

    def _cells(self, drop: Drop) -> dict[tuple[str, str], None]:
        names = self._context.spec.images
        tables = read_stored(self._context.store, drop.batches_of(drop.fragments), names)
        return {(name, cell): None for t in tables for name in names for cell in t[name].drop_null().to_pylist()}

    def _entry(self, key: tuple[str, str], folders: list[str], old: IndexEntry | None) -> IndexEntry:
        """The old entry if it still holds. A new one has a reason, or is yet to be loaded."""
        column, cell = key
        settings, given = self._settings[column], self._context.spec.columns[column].path.replace("{}", cell)
        if is_url(given) and not is_bucket(given):
            return IndexEntry(column, cell, given, settings, "only folders, gs:// and s3:// can be read")
        path, status = next(self._files(given, folders))
        stamp = f"{self._stamp_of(column)}:{status.stamp if status else ''}"
        # As with any source file, one that was moved away keeps its rows.
        gone = status is None and old is not None and old.stamp.startswith(settings)
        if old and (gone or old.stamp == stamp) and self._stands(old):
            return old
        if status is None:
            return old if old and old.forgotten else IndexEntry(column, cell, path, stamp, MISSING)
        return _to_load(IndexEntry(column, cell, path, stamp), status.bytes)

    def _inline_entry(self, key: tuple[str, str], drop: Drop, update: IndexUpdate) -> IndexEntry | None:
        """As `_entry`, or None if the cell is a path. Only the column's settings can outdate an inline image."""
        (column, cell), old = key, update.before.get(key)
        if not is_inline(cell):
            return None
        entry = IndexEntry(column, cell, cell, self._stamp_of(column), file_sha256=cell.partition(":")[2])
        if old and old.stamp == entry.stamp and self._stands(old):
            return old
        if update.inline is None:
            update.inline = inline_ranges(self._context.store, drop.fragment_file)
        if cell not in update.inline:
            return None
        _, start, stop = update.inline[cell]
        return _withdrawn(entry) if cell in self._forgotten_cells else _to_load(entry, stop - start)

    def _stamp_of(self, column: str) -> str:
        return self._settings[column] + (" label" if column in self._labels else "")

    @cached_property
    def _forgotten_cells(self) -> set[str]:
        """An inline image is named by its content, so once forgotten it stays out, whichever drop brings it again."""
        indexes = (load_index(self._context.store, drop) for drop in self._known if drop.state == "active")
        return {entry.cell for index in indexes for entry in index.values() if entry.forgotten}

    def _files(self, given: str, folders: list[str]) -> Iterator[tuple[str, FileStatus | None]]:
        """The files that a path may stand for, and last the first place where one was looked for."""
        whole = is_url(given) or given.startswith(("file://", "~/"))
        candidates = [normalize_path(given if whole else posixpath.join(folder, given)) for folder in folders]
        yield from ((path, status) for path in candidates if (status := self._listing.neighbour(path)))
        yield candidates[0], None

    def _stands(self, entry: IndexEntry) -> bool:
        """Whether an entry can be reused. It cannot if its pack is lost, or a worker could not reach its file."""
        return entry.pack in self._packs if entry.pack else entry.reason not in (MISSING, DENIED)


def _to_load(entry: IndexEntry, size: int) -> IndexEntry:
    if size > MAX_FILE_BYTES:
        return entry._replace(reason=f"the file is over {MAX_FILE_BYTES // 2**20} MiB")
    return entry._replace(bytes=size)


def _loss_notes(job: Job, items: Collection[str]) -> list[str]:
    losses = Counter[tuple[str, str]]()
    for _, receipt in job.receipts(items):
        for column, counts in ChunkReceipt.model_validate_json(receipt).losses.items():
            losses.update({(column, loss): count for loss, count in counts.items()})
    return [
        f"Warning: {column}: {counted(count, 'image')} {loss}. For masks and depth maps, set `mode: values`."
        for (column, loss), count in sorted(losses.items())
    ]


def _finished(update: IndexUpdate, job: Job, items: Collection[str]) -> ImageIndex:
    index = dict(update.settled)
    for entry in _entries(job, items):
        old = update.before.get((entry.column, entry.cell))
        # A forgotten image stays out until its bytes change.
        stays_out = old is not None and old.forgotten and old.file_sha256 == entry.file_sha256
        index[entry.column, entry.cell] = _withdrawn(entry) if stays_out else entry
    return index


def _withdrawn(entry: IndexEntry) -> IndexEntry:
    return IndexEntry(entry.column, entry.cell, entry.path, entry.stamp, forgotten=True, file_sha256=entry.file_sha256)


def _entries(job: Job, items: Collection[str]) -> Iterator[IndexEntry]:
    for _, receipt in job.receipts(items):
        yield from ChunkReceipt.model_validate_json(receipt).entries
