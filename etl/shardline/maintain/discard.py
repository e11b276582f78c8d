"""Removes a trial, with its files and its rows in the catalog."""

from dataclasses import dataclass

from shardline.catalog.restore import restore
from shardline.dataset.dataset import Dataset, Location, open_dataset
from shardline.dataset.releases import has_dataset, tags_of, unknown_dataset
from shardline.dataset.trials import load_trial, save_trial
from shardline.errors import UsageError
from shardline.formats import paths
from shardline.results import Result
from shardline.spec.dataset import NAME
from shardline.wording import listed


@dataclass(frozen=True)
class DiscardResult(Result):
    dataset: str
    original: str
    removed: list[int]
    files: int


def discard_trial(name: str, location: Location) -> DiscardResult:
    record = load_trial(location.store(name)) if NAME.fullmatch(name) else None
    if record is None and has_dataset(name, location):
        raise UsageError(f"{name} is no trial, so it is left alone. Only `run --as` makes one.")
    if record is None:
        raise unknown_dataset(name, location)
    with open_dataset(name, location, "exclusive", check=not record.discarded) as dataset:
        if not record.discarded and (tags := tags_of(dataset)):
            raise UsageError(
                f"{name} has the tag {listed(list(tags))}, so a job may be reading it. Remove that first: "
                f"`shardline tag {name} {next(iter(tags))} --delete`."
            )
        return DiscardResult(name, record.original, dataset.versions(), delete_trial(dataset))


def delete_trial(dataset: Dataset) -> int:
    """Needs the exclusive lease. `trial.json` goes last, so a killed removal is known. Returns how many files went."""
    store, record = dataset.store, load_trial(dataset.store)
    assert record
    save_trial(store, record.model_copy(update={"discarded": True}))
    store.delete([paths.IDENTITY, *map(paths.manifest, dataset.versions())])
    restore(dataset.catalog, None)
    dataset.catalog.database.compact()
    files = [file.path for file in store.walk("") if file.path != paths.TRIAL]
    store.delete([*files, paths.TRIAL])
    store.prune()
    return len(files)
