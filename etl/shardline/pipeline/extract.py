"""Extract: keep a copy of each new drop, and split it into fragments."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardline.digest import file_sha256
from shardline.errors import DataError
from shardline.pipeline.work import Work
from shardline.progress import counted
from shardline.records import Drop, new_id, timestamp
from shardline.sources import Offer, Request
from shardline.spec.windows import Window
from shardline.store import paths

if TYPE_CHECKING:
    from shardline.pipeline.stage import Stager


def extract(work: Work, windows: list[Window] | None) -> list[str]:
    """Returns the names of the drops that were new or changed."""
    with work.store.scratch() as scratch:
        extraction = _Extraction(work, scratch)
        request = Request(dict(extraction.known), windows, work.now, scratch, work.notes, work.refused)
        with work.progress.step("Extracting", len(work.source.pending(request.known)) or None) as advance:
            for offer in work.source.offers(request):
                with _refusing(work, offer.name):
                    extraction.take(offer)
                offer.file.unlink(missing_ok=True)
                advance(1)
        active = [drop for drop in (extraction.known | extraction.waiting).values() if drop.state == "active"]
        outdated = [drop for drop in active if drop.settings != work.source.settings(drop.name)]
        with work.progress.step("Reading stored copies again", len(outdated)) as advance:
            for drop in outdated:
                with work.store.local(paths.copy(drop.sha256)) as file, _refusing(work, drop.name):
                    extraction.split_again(drop, file)
                advance(1)
        if work.spec.images:
            extraction.load_images()
    return extraction.changed


def known_drops(work: Work) -> dict[str, Drop]:
    origin = work.source.origin
    return {name: drop for name, drop in work.catalog.ledger().items() if drop.origin == origin}


def record_drop(work: Work, drop: Drop, **changes: Any) -> Drop:
    """Enters a drop in the ledger as a new entry, with the given changes."""
    drop = drop.model_copy(update={"id": new_id(), "recorded_at": timestamp(), "run": work.run.id} | changes)
    work.save(paths.drop(drop.id), drop.model_dump_json())
    work.catalog.add_drop(drop)
    return drop


@contextmanager
def _refusing(work: Work, name: str) -> Iterator[None]:
    """A drop that cannot be read leaves its earlier rows, and all other drops, alone."""
    try:
        yield
    except DataError as error:
        work.refused.setdefault(name, str(error))


class _Extraction:
    def __init__(self, work: Work, scratch: Path) -> None:
        self.work = work
        self.scratch = scratch
        self.known = known_drops(work)
        self.changed: list[str] = []
        self.waiting: dict[str, Drop] = {}
        """Split, but not entered in the ledger until their images are loaded."""

    @cached_property
    def stager(self) -> "Stager":
        from shardline.pipeline.stage import Stager  # Arrow and DuckDB, which an idle run does without

        return Stager(self.work)

    def take(self, offer: Offer) -> None:
        work, sha256, old = self.work, file_sha256(offer.file), self.known.get(offer.name)
        seen: dict[str, Any] = {"stamp": offer.stamp, "read_at": offer.read_at}
        if old and old.sha256 == sha256 and old.state != "renamed":
            self.known[old.name] = old.model_copy(update=seen)
            work.catalog.restamp(self.known[old.name])
            return
        split = self.stager.split(offer.name, offer.file, offer.partition, self.scratch)
        drop = Drop(
            name=offer.name,
            origin=work.source.origin,
            sha256=sha256,
            bytes=offer.file.stat().st_size,
            query=offer.query,
            partition=offer.partition,
            run=work.run.id,
            **seen | split,
        )
        work.store.put(paths.copy(sha256), offer.file)
        self.changed.append(drop.name)
        if drop.unassigned:
            work.notes.append(
                f"{drop.name}: {counted(drop.unassigned, 'row')} without a usable time went to quarantine."
            )
        if not drop.rows and drop.query is None:
            work.notes.append(f"{drop.name} has no rows.")
        self._enter_when_ready(drop)

    def split_again(self, drop: Drop, file: Path) -> None:
        split = self.stager.split(drop.name, file, drop.partition, self.scratch)
        self._enter_when_ready(drop.model_copy(update=split | {"images": None}))

    def load_images(self) -> None:
        """An image may change while the drop that names it does not, so all drops are looked at."""
        from shardline.pipeline.images import Images, readable

        images, drops = Images(self.work), readable(self.work, self.known) | self.waiting
        updates = ((name, images.update(drop, self.known.get(name))) for name, drop in drops.items())
        for name, index in images.apply({n: u for n, u in updates if u.changes or n in self.waiting}).items():
            if index == drops[name].images:
                continue
            self._enter(drops[name].model_copy(update={"images": index}))
            if name not in self.changed and name not in self.waiting:
                self.changed.append(name)

    def _enter_when_ready(self, drop: Drop) -> None:
        if self.work.spec.images:
            self.waiting[drop.name] = drop
        else:
            self._enter(drop)

    def _enter(self, drop: Drop) -> None:
        self.known[drop.name] = record_drop(self.work, drop)
        if drop.name in self.changed:
            self._settle_twins(drop)

    def _settle_twins(self, drop: Drop) -> None:
        """A renamed file must not keep its old name's rows alive once it is corrected under the new one."""
        for twin in list(self.known.values()) if drop.rows and drop.query is None else ():
            if twin.sha256 != drop.sha256 or twin.name == drop.name or twin.state != "active":
                continue
            if self.work.source.vanished(twin.name):
                self.known[twin.name] = record_drop(self.work, twin, state="renamed", stamp="")
            self.work.notes.append(f"{drop.name} has the same bytes as {twin.name}, and counts once.")
