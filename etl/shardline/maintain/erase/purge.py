"""Removes the releases and files that hold erased rows, and what the remaining records quote of them."""

import json
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from shardline.catalog.history import Amendments
from shardline.dataset.ledger import new_entry, record_entries
from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import cells_in, redactor_of
from shardline.erasures.names import is_named_after
from shardline.erasures.records import Erasure, PendingPurge
from shardline.formats import paths
from shardline.ingest.extract.images import image_files
from shardline.maintain.erase.proof import places_with_values
from shardline.maintain.gc import records_in_use, sweep
from shardline.store.base import StoredFile
from shardline.store.records import Drop, Finding, Run, Staging, timestamp
from shardline.wording import Control, Message

R = TypeVar("R", Drop, Run, Staging)

_REMOVED = "Its details went with an erasure."


class Purged(NamedTuple):
    removed: list[StoredFile]
    places: list[str]
    """Those that still have a value."""


def purge(context: RunContext, requests: list[Erasure], spared: Collection[int] = ()) -> Purged:
    """The `requests` are recorded as purged if no place has a value of theirs.

    The newest release must hold nothing erased. The `spared` releases stay, though they hold other requests' rows.
    """
    dataset, store, erasures = context.dataset, context.store, context.erasures
    active = [drop for drop in context.catalog.ledger() if drop.state == "active"]
    live = {path for drop in active for path in (*drop.files, *image_files(store, drop))}
    kept = [version for version in dataset.versions() if version in spared or version not in erasures.pending.releases]
    removed = sweep(dataset, kept, doomed={paths.TOTALS, *erasures.pending.files} - live)
    _RecordRedactor(context).amend()
    dataset.save_checkpoint()
    context.catalog.database.compact()
    pending = (
        erasures.pending.model_copy(update={"releases": sorted(spared), "files": []}) if spared else PendingPurge()
    )
    context = context.with_erasures(erasures.model_copy(update={"pending": pending}))
    places = places_with_values(context, requests)
    purged = (
        one.model_copy(update={"purged_at": None if places else one.purged_at or timestamp()}) for one in requests
    )
    changed = dict(zip((one.erased_at for one in requests), purged, strict=True))
    all_requests = [changed.get(one.erased_at, one) for one in erasures.requests]
    context.with_erasures(context.erasures.model_copy(update={"requests": all_requests}))
    return Purged(removed, places)


class _RecordRedactor:
    """Changes each record in the store first, so that `recover` cannot bring back what the catalog has lost."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._erasures, self._hashes = context, context.erasures, context.erasures.hashes
        self._redactor = redactor_of(context.spec, context.erasures)
        self._catalog = Amendments(context.catalog.database, context.dataset.name)
        self._since = max(request.erased_at for request in context.erasures.requests)

    def amend(self) -> None:
        context, store = self._context, self._context.store
        for spec_id, document in self._catalog.specs().items():
            if (cleaned := self._redactor.document(document)) != document:
                if store.exists(paths.spec(spec_id)):
                    store.write(paths.spec(spec_id), json.dumps(cleaned.model_dump()).encode())
                self._catalog.replace_spec(spec_id, cleaned)
        self._amend(Run, paths.run, lambda run: {"error": run.error and _REMOVED, "error_parts": None})
        self._amend(Staging, paths.staging, self._of_staging)
        self._amend(Drop, paths.drop, self._of_drop)
        names = context.catalog.state.of("outcome").get("refused", ())
        refused = {name: _REMOVED for name in names if not is_named_after(name, self._erasures, by_number=False)}
        context.dataset.update_state("outcome", {"refused": refused or None})
        self._remove_named_drops()

    def _amend(self, kind: type[R], path_of: Callable[[str], str], changes: Callable[[R], dict[str, object]]) -> None:
        store, records = self._context.store, self._catalog.records(kind)
        amended = [new for record in records if (new := record.model_copy(update=changes(record))) != record]
        for record in (record for record in amended if store.exists(path_of(record.id))):
            store.write(path_of(record.id), record.model_dump_json().encode())
        self._catalog.replace(amended)

    def _of_drop(self, drop: Drop) -> dict[str, object]:
        is_gone = drop.copy_path in self._erasures.pending.files and not self._context.store.exists(drop.copy_path)
        return {
            "query": drop.query and self._redactor.sql(drop.query),
            "example": None if is_gone or self._has_value(drop.example or "") else drop.example,
        }

    def _of_staging(self, staging: Staging) -> dict[str, object]:
        """Its own rows hold nobody erased. But it may quote its peers' tokens, or a row elsewhere in a drop."""
        may_quote = bool(staging.reason) and staging.created_at < self._since and self._quotes(staging)
        hashes = self._hashes.union(*self._erasures.pending.retiring.values())

        def cleaned(one: Finding) -> Finding:
            if one.kind == "tokens" or (one.kind == "labels" and self._erasures.among(cells_in(one.text), hashes)):
                return one.model_copy(update={"text": Message(f"{one.column} had unusual values. {_REMOVED}")})
            if self._has_value(one.text) or (may_quote and one.blocks and not one.is_anomaly and one.kind != "shrink"):
                remedy = Message("To see them again, rebuild this partition with ", Control("rebuild"), ".")
                return one.model_copy(update={"text": Message(_REMOVED), "remedy": remedy})
            return one

        return {"findings": list(map(cleaned, staging.findings))}

    def _quotes(self, staging: Staging) -> bool:
        drops = self._context.catalog.history.drops(staging.drops.values()).values()
        return bool(staging.lookups) or any(drop.copy_path in self._erasures.pending.files for drop in drops)

    def _has_value(self, text: str) -> bool:
        return self._redactor.text(text) != text

    def _remove_named_drops(self) -> None:
        """Removes all entries of the names that have an erased value. A forgotten file stays known by its content."""
        context, in_use = self._context, records_in_use(self._context.dataset).drops
        for newest in context.catalog.ledger():
            if is_named_after(newest.name, self._erasures, by_number=newest.state == "erased"):
                versions = context.catalog.history.versions_of(newest.name)
                if in_use.isdisjoint(ids := [drop.id for drop in versions if drop.origin == newest.origin]):
                    forgotten = [drop for drop in versions if drop.id in ids and drop.state == "forgotten"]
                    unnamed = [new_entry(context, drop, name=f"(erased)/{drop.id}", run=drop.run) for drop in forgotten]
                    record_entries(context, unnamed)
                    context.store.delete(map(paths.drop, ids))
                    self._catalog.remove_drops(ids)
