"""Derives and looks up columns for rows that no release has, with the code and the lookups that a build uses."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from shardline.dataset.dataset import Caller, Dataset
from shardline.dataset.ledger import known_drops
from shardline.dataset.rehearsal import rehearsal
from shardline.dataset.releases import open_named, release_of
from shardline.dataset.runs import RunContext, open_run
from shardline.dataset.status import DatasetStatus, load_status
from shardline.dataset.trials import Trial
from shardline.errors import DataError
from shardline.formats.manifest import Manifest
from shardline.ingest.extract.sync import outdated_drops
from shardline.ingest.extract.tables import recut
from shardline.ingest.stage.context import BuildContext
from shardline.ingest.stage.joins import Joins
from shardline.lookups.state import LookupState, Reach, meet, reached_drops
from shardline.spec.load import restore_spec
from shardline.store.local import OverlayStore
from shardline.wording import listed


@dataclass(frozen=True)
class OpenRelease:
    context: RunContext
    """Under the release's spec. What is written to its store is thrown away."""
    manifest: Manifest
    status: DatasetStatus
    scratch: Path
    notes: list[str]

    def completed(
        self,
        tables: Iterable[pa.Table],
        lookups: Mapping[str, LookupState],
        derived: Collection[str],
        spans: Iterable[Reach] = (),
    ) -> Iterator[pa.Table]:
        """The rows with the columns of these lookups, and these derived ones. `spans` has the rows' times."""
        tools = BuildContext(self.context.store, self.status.settings, lookups, {}, {}, {}, list(spans))
        with closing(tools):
            joins = Joins(tools, self.scratch)
            yield from joins.completed(tables, derived)
            for name, tally in joins.tallies().items():
                if tally.conflict:
                    raise DataError(tally.conflict.message)
                for drop in reached_drops(lookups[name].unreadable, tally.reach):
                    raise DataError(
                        f"The lookup {name} needs {drop.label}, which cannot be read under the spec of this release. "
                        "Use a newer release, or `forget` the file."
                    )
                if refused := [file for file, times in lookups[name].refused.items() if meet(times, tally.reach)]:
                    self.notes.append(f"The lookup {name} lacks the rows of {listed(refused)}, which a run refused.")


@contextmanager
def open_for_features(reference: str, command: str, caller: Caller) -> Iterator[OpenRelease]:
    with open_named(reference, caller.location) as dataset:
        manifest = release_of(dataset, reference)
        stored = dataset.catalog.history.spec_of(manifest)
    keys = {key: value for key, value in stored.items() if key not in ("expectations", "runner")}
    spec = restore_spec(keys | {"name": dataset.name})
    spec._file = Path(f"{dataset.name}@{manifest.version}")
    with ExitStack() as stack:
        context = stack.enter_context(open_run(spec, command, caller, "read", trial=Trial()))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardline-")))
        if _outdated(context):  # the spec has been edited since
            recut(_outdated(context := stack.enter_context(rehearsal(context))))
        else:
            dataset = context.dataset
            context = replace(
                context, dataset=Dataset(dataset.name, OverlayStore(dataset.store, scratch / "store"), dataset.catalog)
            )
        yield OpenRelease(context, manifest, load_status(context, context.now), scratch, [])


def _outdated(context: RunContext) -> list[RunContext]:
    """The tables behind the lookups that have drops which were parsed by other rules."""
    reads_own_rows = context.spec.lookups.keys() != context.lookups.keys()
    tables = context.tables if reads_own_rows else context.tables[1:]
    return [table for table in tables if outdated_drops(table.source, known_drops(table).values())]
