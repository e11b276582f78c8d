"""What the driver and a worker tell each other about the analyzers of a user's function."""

import shutil
from pathlib import Path

from pydantic import ConfigDict

from shardline.publish.fit.columns import GraphColumn
from shardline.store import Store
from shardline.store.records import Part, Record

ANALYZE = "shardline.publish.fit.worker:analyze"

# The contents of a bundle, which is what all items of a fit share. One for a whole graph has the table of ids too.
SETUP = "setup.json"
CODE = "code"


class AnalysisSetup(Record):
    """All that workers learn of the spec, whose other sections may hold passwords."""

    model_config = ConfigDict(ser_json_inf_nan="constants")  # or else they would turn into null

    file: str
    function: str
    columns: dict[str, GraphColumn]
    analyzed: list[str]
    graph_digest: str
    whole_graph: bool
    """Whether an item gives the fitted graph, or only its parts' accumulators."""


class AnalysisItem(Record):
    bundle: str
    """A path in the store, as is `result`."""
    parts: list[Part]
    result: str


class AnalysisReceipt(Record):
    failure: str | None = None
    """Why the worker could not run the function, in words that follow "a worker"."""


def put_folder(store: Store, path: str, folder: Path) -> None:
    """Stores a folder from the store's `scratch` as one file."""
    store.put(path, Path(shutil.make_archive(str(folder), "zip", folder)))


def get_folder(store: Store, path: str, folder: Path) -> Path:
    with store.local(path) as file:
        shutil.unpack_archive(file, folder, "zip")
    return folder
