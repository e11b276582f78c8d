"""Runs a user's analyzers over some training parts. This is what a Beam worker runs."""

import shutil
import threading
from pathlib import Path

from pydantic import ConfigDict

from shardline.errors import DataError, RetryableError, UsageError
from shardline.publish import id_table
from shardline.publish.transforms import GraphColumn
from shardline.publish.user_code import forgetting_modules
from shardline.runtime import heavy_imports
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


# A runner may give items to several threads, but the user's modules and TFT's loaded graphs belong to the process.
_ONE_AT_A_TIME = threading.Lock()


def analyze(store: Store, payload: str) -> str:
    """A function that cannot run here gives a receipt that says so, since a retry would fail alike."""
    item = AnalysisItem.model_validate_json(payload)
    with _ONE_AT_A_TIME, store.scratch() as scratch:
        bundle, out = get_folder(store, item.bundle, scratch.absolute() / "bundle"), scratch.absolute() / "out"
        try:
            with forgetting_modules(bundle / CODE):
                failure = _write_result(store, item, bundle, out)
        except (DataError, RetryableError):
            raise  # these are the store's
        except (Exception, SystemExit) as error:
            failure = f"could not run the function ({_cause_of(error)})"
        if not failure:
            put_folder(store, item.result, out)
    return AnalysisReceipt(failure=failure).model_dump_json()


def _cause_of(error: BaseException) -> str:
    """Names a fault without its message, which may quote a password that the user's code holds."""
    if isinstance(error, UsageError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"it lacks the module {error.name}"
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str) and "://" not in error.filename:
        return f"it lacks the file {Path(error.filename).name}"
    return type(error).__name__


def _write_result(store: Store, item: AnalysisItem, bundle: Path, out: Path) -> str | None:
    """Fills the folder `out`, or returns why not."""
    with heavy_imports():  # here, so that a worker without TFT can say so
        from shardline.publish.fit.analysis import Analysis, graph_digest
        from shardline.publish.fit.preprocess import Preprocess

    setup = AnalysisSetup.model_validate_json((bundle / SETUP).read_bytes())
    own = Preprocess(bundle / CODE / setup.file, setup.function, spec_file="")
    analysis = Analysis(setup.columns, bundle / id_table.NAME, own, setup.analyzed)
    if graph_digest(analysis) != setup.graph_digest:
        return "got another graph from the function, which may depend on a file, the environment or a library's version"
    write = analysis.write_graph if setup.whole_graph else analysis.write_accumulators
    write(store, item.parts, out)
    return None
