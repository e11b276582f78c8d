"""Has the workers read drops, the large ones piece by piece, and gives each drop's result in order."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from shardline.columns.expressions import Expressions
from shardline.columns.parse import future_year_notes
from shardline.columns.schema import traced_schema
from shardline.dataset.runs import RunContext
from shardline.erasures.records import PendingPurge
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.gate.drops import too_few_rows, too_many_unusable
from shardline.ingest.eraser import RowEraser
from shardline.ingest.extract.fragments import ParseContext, check_span
from shardline.ingest.extract.stats import ExtractStats
from shardline.ingest.extract.tasks import CopyFile, CutCopy, CutPiece, DropReading, DropTask, PieceReading
from shardline.ingest.quality import open_validator
from shardline.ingest.quality.quarantine import join_quarantines
from shardline.ingest.row_search import FoundRows
from shardline.sources.base import Offer
from shardline.sources.kinds import is_built_in
from shardline.sources.listing import FileStatus
from shardline.spec import ALL
from shardline.store.base import Store
from shardline.store.records import Drop, Finding, Fragment, new_id
from shardline.wording import counted

PIECE_BYTES = 16 * 2**20


class DropReader:
    """No reading that it gives has `pieces`."""

    def __init__(self, context: RunContext, known: Mapping[str, Drop]) -> None:
        self._context, self._known = context, known
        self._erased = digest([request.model_dump_json() for request in context.erasures.requests])
        erasures = context.erasures.model_copy(update={"pending": PendingPurge()})  # which workers need not get
        self.eraser = RowEraser(erasures, context.spec, context.run.command == "erase") if erasures.requests else None
        if not context.lookup:
            Expressions(context.spec)  # refuses a bad one before anything is stored

    def files(self, files: Mapping[str, FileStatus], forgotten: frozenset[str]) -> Iterator[DropReading]:
        """Reads files where the source has them."""
        base = self._context.spec.file.parent.absolute()
        active = {name: drop.sha256 for name, drop in self._known.items() if drop.state == "active"}
        tasks = [
            CopyFile(
                base=base,
                stamp=status.stamp,
                known=active.get(name),
                is_new=name not in active,
                **self._keys(name, status.bytes),
            )
            for name, status in files.items()
        ]
        return self._read(tasks, forgotten)

    def keep(self, offer: Offer, sha256: str) -> CutCopy:
        """Stores an offer's file, and returns the task that cuts it. One that may hold erased rows is set aside."""
        unsearched = paths.temporary(new_id()) if self.eraser else None
        task = CutCopy(
            sha256=sha256,
            hashes_content=not offer.query,  # a window has one name, so its content matters only once it is forgotten
            unsearched=unsearched,
            is_new=not offer.query and (offer.name not in self._known or self._known[offer.name].state != "active"),
            **self._keys(offer.name, offer.file.stat().st_size),
        )
        self._context.store.put(unsearched or paths.copy(sha256), offer.file)
        return task

    def recut_task(self, drop: Drop) -> CutCopy:
        keys = self._keys(drop.name, drop.bytes)
        return CutCopy(sha256=drop.sha256, erased=drop.erased, **keys)

    def admitted(self, name: str, partition: str | None, reading: DropReading, *, limited: bool = True) -> ExtractStats:
        """A whole drop's figures and notes. Raises DataError if it is refused, and then deletes its fragments.

        `partition` is the one that the source read it for, if any. Unless `limited`, the spec's limits refuse nothing.
        """
        if reading.stats is None:
            raise DataError(reading.refusal)
        table, stats = (
            self._context.table_spec,
            reading.stats.with_erased(reading.erased) if reading.erased else reading.stats,
        )
        own = None if table.lookup else partition if table.partition else ALL
        try:
            check_span(stats.fragments, table.times)
            if limited and (finding := self._fault(name, stats, is_placed=bool(own or table.lookup))):
                raise DataError(finding.message)
        except DataError:
            self._context.store.delete([*stats.files(), paths.quarantine(reading.file_id)])
            raise
        changes: dict[str, Any] = {"notes": stats.notes + future_year_notes(stats.future_years)}
        if own and not stats.rows:
            changes["fragments"] = {own: Fragment(rows=0, batches=[])}
        if table.lookup:
            changes["notes"] += [
                f"{counted(n, 'row')} quarantined: {why}" for why, n in Counter(stats.reasons).most_common(3)
            ]
            changes["notes"] += (
                [f"nothing can match {counted(stats.keyless, 'row')} with a null key."] if stats.keyless else []
            )
            changes["example"] = None
        return stats.model_copy(update=changes)

    def fields(self, name: str, reading: DropReading, stats: ExtractStats) -> dict[str, Any]:
        """What an admitted reading tells the ledger."""
        own = {"fragment_file": reading.file_id, "erased": reading.erased}
        return stats.ledger_fields() | own | {"settings": self._context.source.settings(name)}

    def _fault(self, name: str, stats: ExtractStats, *, is_placed: bool) -> Finding | None:
        context, limit = self._context, self._context.spec.max_quarantined
        if not context.source.limits_unassigned(name):
            return None
        if stats.rows or is_placed or context.source.is_part(name):
            return too_many_unusable(
                context.table_spec, limit, stats.rows, stats.unassigned, stats.reasons, stats.example
            )
        validator, empty = (
            open_validator(context.suite, context.spec),
            traced_schema(context.spec.columns).empty_table(),
        )
        return too_few_rows(validator.check(0, empty.select).checks if validator else [])

    def copies(self, tasks: Sequence[CutCopy]) -> Iterator[DropReading]:
        """Reads copies that are in the store."""
        return self._read(tasks, frozenset())

    def _keys(self, name: str, size: int) -> dict[str, Any]:
        context, known = self._context, self._known.get(name)
        state = digest(context.origin, context.source.settings(name), known and known.id, self._erased)
        divides = context.workers.width != 1 and is_built_in(context.source)
        return {"name": name, "bytes": size, "piece_bytes": PIECE_BYTES if divides else None, "state": state}

    def _read(self, tasks: Sequence[DropTask], forgotten: frozenset[str]) -> Iterator[DropReading]:
        context = self._context
        tools = ParseContext(context.table_spec, forgotten, self.eraser, context.source)
        readings = _on_workers(context, tools, tasks)
        if not is_built_in(context.source):  # workers need not have the plug-in
            readings = (task.run(context.store, tools) for task in tasks)
        for task, reading in zip(tasks, readings, strict=True):
            context.store.delete([task.unsearched] if isinstance(task, CutCopy) and task.unsearched else [])
            yield reading


def _on_workers(run: RunContext, tools: ParseContext, tasks: Sequence[DropTask]) -> Iterator[DropReading]:
    workers = run.workers
    # The ledger takes drops in their order, so those after a large one wait for its pieces.
    waiting: list[tuple[DropTask, DropReading]] = []
    for task, reading in zip(tasks, workers.perform(tasks, tools), strict=True):
        if waiting or reading.pieces:
            waiting.append((task, reading))
        else:
            yield reading
    pieces = [
        CutPiece(task.name, one.files()[0], one.erased, one.file_id, index, piece, one.bytes // len(one.pieces))
        for task, one in waiting
        for index, piece in enumerate(one.pieces)
    ]
    of_pieces = iter(list(workers.perform(pieces, tools)))
    joined = [_joined(run.store, task, one, list(islice(of_pieces, len(one.pieces)))) for task, one in waiting]
    finished = iter(list(workers.perform([one for one in joined if isinstance(one, CutCopy)], tools)))
    run.store.delete(one.unsearched for _, one in waiting if one.unsearched)
    yield from (next(finished) if isinstance(one, CutCopy) else one for one in joined)


def _joined(store: Store, task: DropTask, reading: DropReading, pieces: list[PieceReading]) -> DropReading | CutCopy:
    """The drop's reading, or the task that finishes it: by reading it whole, or by storing it without erased rows."""
    if not pieces:
        return reading
    stats = ExtractStats.of_pieces([piece.stats for piece in pieces])
    whole = CutCopy(
        name=task.name,
        bytes=task.bytes,
        state=task.state,
        is_new=task.is_new,
        sha256=reading.sha256,
        content=reading.content,
        erased=reading.erased,
        unsearched=reading.unsearched,
        piece_bytes=None,
    )
    if stats.refused:
        store.delete(stats.files())
        return whole
    join_quarantines(store, stats.quarantine_files, paths.quarantine(reading.file_id))
    store.delete(stats.quarantine_files)
    found = FoundRows.of_pieces([piece.found for piece in pieces if piece.found]) if reading.unsearched else None
    reading = reading.model_copy(update={"pieces": [], "unsearched": None, "stats": stats, "found": found})
    return replace(whole, cut=reading) if found else reading
