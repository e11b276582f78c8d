"""Has the workers read drops, the large ones piece by piece, and gives each drop's result in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from shardline.dataset.runs import RunContext
from shardline.erasures.records import Leftovers
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.ingest.eraser import RowEraser
from shardline.ingest.extract.cut import Cut
from shardline.ingest.extract.tasks import CopyFile, CutCopy, CutPiece, DropReading, DropTask, judged
from shardline.ingest.quality.quarantine import join_quarantines
from shardline.ingest.toolkit import Toolkit
from shardline.sources.base import Offer
from shardline.sources.kinds import is_built_in
from shardline.sources.listing import FileStatus
from shardline.store.records import Drop, new_id
from shardline.workers.run import Workers

PIECE_BYTES = 16 * 2**20


class DropReader:
    """No reading that it gives has `pieces`."""

    def __init__(self, context: RunContext, known: Mapping[str, Drop]) -> None:
        self._context, self._known = context, known
        erasures = context.erasures.model_copy(update={"leftovers": Leftovers()})  # which workers need not get
        self.eraser = RowEraser(erasures, context.dataset_spec) if erasures.requests else None

    def files(self, files: Mapping[str, FileStatus], forgotten: frozenset[str]) -> Iterator[DropReading]:
        """Reads files where the source has them."""
        base = self._context.spec.file.parent.absolute()
        active = {name: drop.sha256 for name, drop in self._known.items() if drop.state == "active"}
        tasks = [
            CopyFile(base=base, stamp=status.stamp, known=active.get(name), **self._keys(name, status.bytes))
            for name, status in files.items()
        ]
        return self._read(tasks, forgotten)

    def keep(self, offer: Offer, sha256: str, scratch: Path) -> CutCopy | None:
        """Stores an offer's file, without any erased row. Returns the task that cuts it, unless nothing is left."""
        source, file, target = self._context.source, offer.file, scratch / new_id()
        # A warehouse's window has one name, so its content matters only once it is forgotten.
        task = CutCopy(
            sha256=sha256,
            partition=offer.partition,
            hashes_content=not offer.query,
            searched=True,
            **self._keys(offer.name, file.stat().st_size),
        )
        if self.eraser:
            erased, lacking = self.eraser.copy_without(source, offer.name, file, None, target)
            task = replace(task, lacking=tuple(lacking))
            if erased:
                is_new = offer.name not in self._known or self._known[offer.name].state != "active"
                if is_new and not offer.query and self.eraser.is_only_theirs(source, offer.name, target):
                    return None
                task = replace(task, erased=erased, content=source.content_hash(file) or sha256, hashes_content=False)
                file, sha256 = target, erased.copy_sha256
        self._context.store.put(paths.copy(sha256), file)
        return task

    def recut_task(self, drop: Drop) -> CutCopy:
        keys = self._keys(drop.name, drop.bytes)
        return CutCopy(sha256=drop.sha256, partition=drop.partition, erased=drop.erased, **keys)

    def fields(self, name: str, reading: DropReading) -> dict[str, Any]:
        """What a reading tells the ledger. Raises DataError if it refuses the drop."""
        if reading.cut is None:
            raise DataError(reading.refusal)
        own = {"fragment_file": reading.file_id, "erased": reading.erased}
        return reading.cut.ledger_fields() | own | {"settings": self._context.source.settings(name)}

    def copies(self, tasks: Sequence[CutCopy]) -> Iterator[DropReading]:
        """Reads copies that are in the store."""
        return self._read(tasks, frozenset())

    def _keys(self, name: str, size: int) -> dict[str, Any]:
        context, known = self._context, self._known.get(name)
        state = digest(
            context.origin, context.source.settings(name), known and known.id, len(context.erasures.requests)
        )
        divides = context.workers.width != 1 and is_built_in(context.source)
        return {"name": name, "bytes": size, "piece_bytes": PIECE_BYTES if divides else None, "state": state}

    def _read(self, tasks: Sequence[DropTask], forgotten: frozenset[str]) -> Iterator[DropReading]:
        context = self._context
        toolkit = Toolkit(context.store, context.spec, context.suite, {}, forgotten, context.source, self.eraser)
        if not is_built_in(context.source):  # workers need not have the plug-in
            return (task.run(context.store, toolkit) for task in tasks)
        return _on_workers(context.workers, toolkit, tasks)


def _on_workers(workers: Workers, toolkit: Toolkit, tasks: Sequence[DropTask]) -> Iterator[DropReading]:
    # The ledger takes drops in their order, so those after a large one wait for its pieces.
    waiting: list[tuple[DropTask, DropReading]] = []
    for task, reading in zip(tasks, workers.perform(tasks, toolkit), strict=True):
        if waiting or reading.pieces:
            waiting.append((task, reading))
        else:
            yield reading
    pieces = [
        CutPiece(task.name, one.copy_path, one.erased, one.file_id, index, piece, one.bytes // len(one.pieces))
        for task, one in waiting
        for index, piece in enumerate(one.pieces)
    ]
    cuts = iter(list(workers.perform(pieces, toolkit)))
    for task, reading in waiting:
        if reading.pieces:
            yield _joined(workers, toolkit, task, reading, Cut.of_pieces(list(islice(cuts, len(reading.pieces)))))
        else:
            yield reading


def _joined(workers: Workers, toolkit: Toolkit, task: DropTask, reading: DropReading, cut: Cut) -> DropReading:
    store, reading = toolkit.store, reading.model_copy(update={"pieces": []})
    if cut.refused:
        store.delete(cut.files())
        undivided = CutCopy(
            name=task.name,
            partition=task.partition,
            bytes=task.bytes,
            state=task.state,
            limited=task.limited,
            sha256=reading.sha256,
            content=reading.content,
            erased=reading.erased,
            searched=True,
            lacking=tuple(reading.lacking),
            piece_bytes=None,
        )
        [whole] = workers.perform([undivided], toolkit)
        return whole
    try:
        cut = judged(store, toolkit, task, cut, reading.erased)
    except DataError as error:
        return reading.model_copy(update={"refusal": str(error)})
    join_quarantines(store, cut.quarantine_files, paths.quarantine(reading.file_id))
    store.delete(cut.quarantine_files)
    return reading.model_copy(update={"cut": cut})
