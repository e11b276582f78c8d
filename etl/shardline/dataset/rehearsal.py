"""Lets a command that only reads take steps that write."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from shardline.catalog import open_database
from shardline.dataset.dataset import Dataset
from shardline.dataset.runs import RunContext, RunWriter, open_workers
from shardline.spec.runner import Runner
from shardline.store.local import OverlayStore


@contextmanager
def rehearsal(context: RunContext) -> Iterator[RunContext]:
    """The same run on a copy of the catalog in memory, and a store whose writes are thrown away."""
    with tempfile.TemporaryDirectory(prefix="shardline-") as folder, open_database(None, create=False) as database:
        store = OverlayStore(context.store, Path(folder))
        dataset = Dataset(context.dataset.name, store, context.catalog.copy_to(database))
        writer = RunWriter(store, context.run, context.writer.document)
        # A cluster cannot reach the scratch folder, and a plan should cost nothing there.
        runner = context.spec.runner if context.spec.runner.in_process else Runner()
        with open_workers(dataset, runner, context.progress, context.run) as workers:
            yield replace(context, dataset=dataset, writer=writer, workers=workers)
