"""Removes the releases and files that hold erased rows, and what the remaining records quote of them."""

import json
from collections.abc import Callable, Iterator
from typing import TypeVar

from shardline.catalog.history import Amendments
from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import cells_in, is_number, redactor_of, words_in_name
from shardline.erasures.records import PendingPurge
from shardline.formats import paths
from shardline.ingest.extract.images import image_files
from shardline.maintain.gc import records_in_use, sweep
from shardline.store.records import Drop, Finding, Run, Staging, timestamp
from shardline.wording import Control, Message, listed

R = TypeVar("R", Drop, Run, Staging)

_REMOVED = "Its details went with an erasure."


def purge(context: RunContext) -> list[str]:
    """The newest release must hold nothing erased, and none that does may be tagged. Returns notes."""
    dataset, store, pending = context.dataset, context.store, context.erasures.pending
    active = [drop for drop in context.catalog.ledger() if drop.state == "active"]
    live = {path for drop in active for path in (*drop.files, *image_files(store, drop))}
    kept = [version for version in dataset.versions() if version not in pending.releases]
    sweep(dataset, kept, doomed={paths.TOTALS, *pending.files} - live)
    named = _RecordRedactor(context).amend()
    dataset.save_checkpoint()
    context.catalog.database.compact()
    now = timestamp()
    requests = [one.model_copy(update={"purged_at": one.purged_at or now}) for one in context.erasures.requests]
    context.with_erasures(context.erasures.model_copy(update={"requests": requests, "pending": PendingPurge()}))

    notes = []
    if whole := [drop for drop in active if drop.copy_path in pending.files]:
        table = f"the lookup {whole[0].lookup}" if whole[0].lookup else "the source"
        notes.append(
            f"Warning: {listed(sorted({drop.label for drop in whole}), 2)} is still stored whole for {table}, which "
            "has no erased row in it, though another table has. Name its column of people with --column too."
        )
    if named:
        notes.append(
            f"Warning: the ledger still has an erased value in the name of {listed(named, 2)}, which has other rows "
            "or is forgotten. Deliver the other rows under another name, and leave only the erased ones in that file."
        )
    return notes


class _RecordRedactor:
    """Changes each record in the store first, so that `recover` cannot bring back what the catalog has lost."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._erasures, self._hashes = context, context.erasures, context.erasures.hashes
        self._redactor = redactor_of(context.spec, context.erasures)
        self._catalog = Amendments(context.catalog.database, context.dataset.name)
        self._since = max(request.erased_at for request in context.erasures.requests)

    def amend(self) -> list[str]:
        """Returns the names with an erased value that the ledger has to keep."""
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
        refused = {name: _REMOVED for name in names if not self._is_named(name)}
        context.dataset.update_state("outcome", {"refused": refused or None})
        return list(self._remove_named_drops())

    def _amend(self, kind: type[R], path_of: Callable[[str], str], changes: Callable[[R], dict[str, object]]) -> None:
        store, records = self._context.store, self._catalog.records(kind)
        amended = [new for record in records if (new := record.model_copy(update=changes(record))) != record]
        for record in (record for record in amended if store.exists(path_of(record.id))):
            store.write(path_of(record.id), record.model_dump_json().encode())
        self._catalog.replace(amended)

    def _of_drop(self, drop: Drop) -> dict[str, object]:
        is_gone = drop.copy_path in self._erasures.pending.files and not self._context.store.exists(drop.copy_path)
        return {"query": drop.query and self._redactor.sql(drop.query), "example": None if is_gone else drop.example}

    def _of_staging(self, staging: Staging) -> dict[str, object]:
        """Its own rows hold nobody erased. But it may quote its peers' tokens, or a row elsewhere in a drop."""
        may_quote = bool(staging.reason) and staging.created_at < self._since and self._quotes(staging)
        hashes = self._hashes.union(*self._erasures.pending.retiring.values())

        def cleaned(one: Finding) -> Finding:
            if one.kind == "tokens" or (one.kind == "labels" and self._erasures.among(cells_in(one.text), hashes)):
                return one.model_copy(update={"text": Message(f"{one.column} had unusual values. {_REMOVED}")})
            if may_quote and one.blocks and not one.is_anomaly and one.kind != "shrink":
                remedy = Message("To see them again, rebuild this partition with ", Control("rebuild"), ".")
                return one.model_copy(update={"text": Message(_REMOVED), "remedy": remedy})
            return one

        return {"findings": list(map(cleaned, staging.findings))}

    def _quotes(self, staging: Staging) -> bool:
        drops = self._context.catalog.history.drops(staging.drops.values()).values()
        return bool(staging.lookups) or any(drop.copy_path in self._erasures.pending.files for drop in drops)

    def _is_named(self, name: str, *, by_number: bool = False) -> bool:
        found = self._erasures.among(words_in_name(name), self._hashes)
        return any(by_number or not is_number(word) for word in found)

    def _remove_named_drops(self) -> Iterator[str]:
        """Removes all entries of the names that have an erased value, and gives those that are still needed."""
        catalog, in_use = self._context.catalog, records_in_use(self._context.dataset).drops
        for newest in catalog.ledger():
            if self._is_named(newest.name, by_number=newest.state == "erased"):
                ids = [drop.id for drop in catalog.history.versions_of(newest.name) if drop.origin == newest.origin]
                if newest.state == "forgotten" or in_use.intersection(ids):
                    yield newest.name
                else:
                    self._context.store.delete(map(paths.drop, ids))
                    self._catalog.remove_drops(ids)
