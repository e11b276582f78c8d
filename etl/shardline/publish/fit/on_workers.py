"""Fits a graph with its analyzers on the runner's workers, so that the driver reads no rows."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.groups import in_groups
from shardline.publish import id_table
from shardline.publish.fit.analysis import Analysis, graph_digest
from shardline.publish.fit.worker import (
    ANALYZE,
    CODE,
    SETUP,
    AnalysisItem,
    AnalysisReceipt,
    AnalysisSetup,
    get_folder,
    put_folder,
)
from shardline.publish.user_code import source_files
from shardline.store import Store
from shardline.store.records import Part, new_id
from shardline.workers.job import Job
from shardline.workers.run import Workers

# Each item traces the function and starts a pipeline, which takes seconds, so it gets many parts.
_GROUP_BYTES = 256 * 2**20
_GROUP_PARTS = 256
_NOT_MERGEABLE = "TFT cannot merge them: one depends on another's result, or is a `ptransform_analyzer`"


class _WorkersCannotError(Exception):
    """The driver has to run the analyzers. The message says why."""


@dataclass(frozen=True)
class WorkerFit:
    analysis: Analysis
    transform_id: str
    store: Store
    workers: Workers

    def write_graph(self, training: list[Part], out: Path) -> list[str]:
        """Fills the folder `out`. Returns a note if the work could not be spread over the workers."""
        groups = list(in_groups(training, lambda part: part.bytes, _GROUP_PARTS, _GROUP_BYTES))
        try:
            keys = self.analysis.accumulator_keys()
            reason = self._spread(keys, groups, out) if keys else _NOT_MERGEABLE
            if reason is None:
                return []
            # The one item gets as much time as the groups would have had together.
            (result,) = self._run([training], whole_graph=True, patience=len(groups))
            get_folder(self.store, result, out)
            return [f"The analyzers of `preprocess` ran on one worker, because {reason}."]
        except _WorkersCannotError as error:
            reason = str(error)
        self.analysis.write_graph(self.store, training, out)
        return [f"The analyzers of `preprocess` ran on the driver, because {reason}."]

    def _spread(self, keys: set[bytes], groups: Sequence[list[Part]], out: Path) -> str | None:
        """Fills `out` from the accumulators of all groups, or returns why not."""
        results = self._run(groups, whole_graph=False)
        with self.store.scratch() as scratch:
            folders = [get_folder(self.store, path, scratch / str(number)) for number, path in enumerate(results)]
            try:
                self.analysis.write_merged_graph(keys, folders, out)
            except Exception as error:  # as when a worker's Python or TFT names or encodes accumulators otherwise
                shutil.rmtree(out, ignore_errors=True)
                return f"TFT could not merge the workers' results ({type(error).__name__})"
        return None

    def _run(self, groups: Sequence[list[Part]], *, whole_graph: bool, patience: int = 1) -> list[str]:
        """Runs an item for each group, and returns the paths of their results. These stay for a retry, until gc."""
        own, bundle = self.analysis.own, paths.temporary(f"{new_id()}.zip")
        assert own
        sources = source_files(own.file)
        setup = AnalysisSetup(
            file=own.file.name,
            function=own.name,
            columns=self.analysis.columns,
            analyzed=self.analysis.analyzed,
            graph_digest=graph_digest(self.analysis),
            whole_graph=whole_graph,
        )
        fit_id, items = digest(self.transform_id, setup.model_dump_json(), sources), {}
        for number, parts in enumerate(groups):
            item_id = digest(fit_id, number, [part.fingerprint for part in parts])
            items[item_id] = AnalysisItem(bundle=bundle, parts=parts, result=paths.temporary(f"{item_id}.zip"))
        job = Job(self.store, ANALYZE, group=f"{self.transform_id}-analyzers")
        for item_id in job.done(items):
            if not self.store.exists(items[item_id].result):  # it failed, or gc took its result
                job.withdraw(item_id)
        try:
            self._put_bundle(bundle, setup, sources)
            payloads = {item_id: item.model_dump_json() for item_id, item in items.items()}
            self.workers.run(job, payloads, lambda count: None, patience)
        finally:
            self.store.delete([bundle])
        for _, receipt in job.receipts(items):
            if failure := AnalysisReceipt.model_validate_json(receipt).failure:
                raise _WorkersCannotError(f"a worker {failure}")
        return [item.result for item in items.values()]

    def _put_bundle(self, path: str, setup: AnalysisSetup, sources: dict[str, bytes]) -> None:
        with self.store.scratch() as scratch:
            bundle = scratch / "bundle"
            for name, source in sources.items():
                (bundle / CODE / name).parent.mkdir(parents=True, exist_ok=True)
                (bundle / CODE / name).write_bytes(source)
            (bundle / SETUP).write_text(setup.model_dump_json(), "utf-8")
            if setup.whole_graph:
                shutil.copyfile(self.analysis.ids, bundle / id_table.NAME)
            put_folder(self.store, path, bundle)
