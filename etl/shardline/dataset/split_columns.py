"""The columns that `split.hash` stands for. The first release with a `hash` fixes them, so that no row moves."""

from typing import cast

from shardline.dataset.dataset import Dataset
from shardline.errors import UsageError
from shardline.formats.digest import digest
from shardline.sources.kinds import open_source
from shardline.sources.parquet import ParquetCopies
from shardline.spec.base import SpecKeys
from shardline.spec.dataset import Spec
from shardline.spec.images import Measures
from shardline.spec.load import restore_spec

_SPELLINGS = "spellings"
_STORED_AS_PARQUET = ("parquet", "delta", "sql", "memory")


def split_columns(spec: Spec, dataset: Dataset) -> list[str]:
    """Raises UsageError if the spec has lost one."""
    if not _is_indirect(spec):
        return spec.split.hash if spec.split else []
    names = pinned_columns(dataset, spec.settings("split")) or _of_unpinned_release(spec, dataset) or _afresh(spec)
    for name in (name for name in names if name not in spec.columns):
        raise UsageError(
            f"{spec.file}: split.hash: since the first release, each row's split goes by the column {name!r}, which is "
            "no longer in `columns`. Declare it again, with `role: ignore`. Or list other columns in `hash`, which "
            "moves rows between the splits."
        )
    return names


def pinned_columns(dataset: Dataset, spec: SpecKeys) -> list[str]:
    return list(dataset.catalog.state.of("split").get(digest(spec.get("split", {}).get("hash")), []))


def pin_split(spec: Spec, dataset: Dataset, like: Dataset | None = None) -> None:
    """Fixes the columns. A trial takes those of the dataset that it is `like`."""
    if spec.split and _is_indirect(spec):
        dataset.update_state("split", {digest(spec.split.hash): split_columns(spec, like or dataset)})
    if (spellings := hashed_spellings(spec, like or dataset)) is not None:
        dataset.update_state("split", {_SPELLINGS: spellings})


def hashed_spellings(spec: Spec, dataset: Dataset) -> dict[str, str] | None:
    """The `first_spellings` of the source's text columns, if version 0.1 has split the dataset by a hash.

    None if they cannot matter.
    """
    if (pinned := dataset.catalog.state.of("split").get(_SPELLINGS)) is not None:
        return dict(pinned)
    has_text = any(column.type == "string" for column in spec.read_columns.values())
    if not (has_text and spec.split and spec.split.hash and spec.source.kind in _STORED_AS_PARQUET):
        return None
    drops = [drop for drop in dataset.catalog.ledger() if drop.state == "active" and not drop.lookup]
    if not (drops and dataset.catalog.releases.newest()):
        return {}
    from pyarrow import ArrowInvalid

    try:
        with dataset.store.open(max(drops, key=lambda drop: drop.rows).copy_path) as copy:
            return cast(ParquetCopies, open_source(spec)).first_spellings(copy)
    except ArrowInvalid:  # the source was of another kind
        return {}


def _is_indirect(spec: Spec) -> bool:
    return bool(spec.split and (spec.split.hash == ["all"] or set(spec.images).intersection(spec.split.hash)))


def _afresh(spec: Spec) -> list[str]:
    """An image counts by its content, so that its copies are in one split whatever their paths and labels."""
    assert spec.split
    names = (spec.images or spec.read_columns) if spec.split.hash == ["all"] else spec.split.hash
    return sorted(Measures.of(name).sha256 if name in spec.images else name for name in names)


def _of_unpinned_release(spec: Spec, dataset: Dataset) -> list[str]:
    """Version 0.1 hashed an image's path, and took `all` for each column that no lookup went into."""
    assert spec.split
    released = dataset.catalog.history.spec_of(dataset.newest())
    if released.get("split", {}).get("hash") != spec.split.hash:
        return []
    if spec.split.hash != ["all"]:
        return spec.split.hash
    if not released.get("lookups"):
        return sorted(released["columns"])
    from shardline.columns.expression_syntax import lookups_behind  # DuckDB, which an idle run does without

    earlier = restore_spec(released, spec)
    return sorted(name for name in earlier.columns if not lookups_behind(earlier, name))
