"""Gathers what a run's OpenLineage events say of its dataset, and sends them."""

from typing import Literal

from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Manifest
from shardline.spec import Spec
from shardline.spec.settings import lookup_table
from shardline.store.records import Run, Staging
from shardline.telemetry.openlineage import is_configured


class LineageEvents:
    """The events of one run. A lineage server that is down never fails the run."""

    def __init__(self, spec: Spec, dataset: Dataset) -> None:
        self._spec = spec
        self._dataset = dataset
        self._enabled = is_configured()

    def send(self, state: Literal["START", "COMPLETE", "FAIL"], run: Run) -> list[str]:
        """Returns a note for the run's summary if the event could not be sent."""
        if not self._enabled:
            return []
        try:
            from shardline.sources.lineage import source_name
            from shardline.telemetry.lineage_event import emit

            release, stagings = self._outcome(run) if state == "COMPLETE" else (None, [])
            tables = [self._spec, *(lookup_table(self._spec, name) for name in self._spec.lookups)]
            sources = [(table, source_name(table)) for table in tables]
            emit(state, run, sources, stagings, self._dataset.store.url, release)
        except Exception as error:  # its text may hold the server's address, with a key
            self._enabled = False  # or else the run would sit through the transport's retries again
            return [f"No OpenLineage event was sent ({type(error).__name__}). Check the transport's settings."]
        return []

    def _outcome(self, run: Run) -> tuple[Manifest | None, list[Staging]]:
        """The release that the run made with its partitions, or else the partitions that the run staged."""
        newest = self._dataset.newest()
        if newest and newest.run == run.id:
            return newest, self._dataset.stagings(newest)
        attempts = (state.attempt for state in self._dataset.catalog.partitions().values())
        return None, [attempt for attempt in attempts if attempt.run == run.id]
