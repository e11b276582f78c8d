"""Versioned, validated TFRecord datasets from one YAML file.

Public: the names in `__all__` here, in `shardline.errors`, `shardline.reader`, `shardline.reader.image`,
`shardline.sources` and `shardline.airflow`. Every other module is private and may change in any version.
"""

import os
import warnings
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

__version__ = "0.1.0"
__all__ = ["apply", "run"]


def run(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    source: Any = None,
    root: str | os.PathLike[str] | None = None,
    catalog: str | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    refit: bool = False,
    reset_vocabulary: bool = False,
    allow_shrink: bool = False,
    accept: str | Iterable[str] = (),
    runner: str | None = None,
    beam_options: Mapping[str, Any] | None = None,
    trial: str | None = None,
) -> dict[str, Any]:
    """Ingests and publishes, as `shardline run` does, and returns what it prints with `--json`.

    `spec` is a spec file, or the same as a dict, whose paths are then relative to the working folder.
    `source` is a DataFrame, an Arrow table or a dict of arrays, to read in place of the spec's source.

    `accept` names the partitions whose anomalies are let through. `trial` is the name that `--as` gives.
    Blocked partitions, refused files and a release that is held back are reported, under `problems`, and raise
    nothing. Whatever stops the run raises a `shardline.errors.ShardlineError`.
    """
    # Training jobs import this package for the reader, and have none of the writer's dependencies.
    from shardline import api
    from shardline.spec import load_spec, parse_spec

    loaded = parse_spec(dict(spec), Path("spec"), data=source) if isinstance(spec, Mapping) else load_spec(spec, source)
    caller = api.Caller(api.Location(root, catalog))
    dates, request = api.Dates.parse(start, end), api.RefitRequest(refit, reset_vocabulary)
    accepted = [accept] if isinstance(accept, str) else accept
    loaded = loaded.with_runner(runner, beam_options)
    return api.run(loaded, caller, dates, request, allow_shrink=allow_shrink, accept=accepted, trial=trial).as_json()


def apply(reference: str, rows: Any, *, root: str | os.PathLike[str] | None = None, catalog: str | None = None) -> Any:
    """Gives new rows their features and ids, as `shardline apply` does, and returns them as an Arrow table.

    `reference` is `NAME`, `NAME@VERSION` or `NAME@TAG`. `rows` is a DataFrame, an Arrow table or a dict of arrays, with
    the source's columns. Labels may be absent. A bad row raises a `shardline.errors.DataError`.
    """
    from shardline import api

    table, notes = api.apply_to_table(reference, rows, api.Caller(api.Location(root, catalog)))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table
