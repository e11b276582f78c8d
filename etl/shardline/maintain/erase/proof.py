"""Searches every file of the store and every row of the catalog, so that a purge is judged by its outcome."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from zipfile import BadZipFile

from shardline.catalog import tables
from shardline.dataset.runs import RunContext
from shardline.erasures.cell_search import CellSearch, SearchScope
from shardline.erasures.records import Erasure
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import Manifest
from shardline.groups import in_groups
from shardline.maintain.erase.decoding import SearchedFile, search_file, search_json, shard_releases
from shardline.maintain.erase.plan import stored_copies
from shardline.maintain.erase.tasks import FindMentions
from shardline.store import Store
from shardline.store.records import new_id
from shardline.workers.job import Outcome, Task

CATALOG = "the catalog"

_GROUP_FILES = 200
_GROUP_BYTES = 32 * 2**20
_BYTES_A_SECOND = 20e6


class FileFindings(Outcome):
    paths: list[str]


@dataclass(frozen=True)
class SearchFiles(Task[FileFindings]):
    outcome = FileFindings

    files: list[SearchedFile]

    @property
    def id(self) -> str:
        return digest([file.path for file in self.files])

    @property
    def seconds(self) -> float:
        return sum(0.002 + file.bytes / _BYTES_A_SECOND for file in self.files)

    def run(self, store: Store, scope: SearchScope) -> FileFindings:
        return FileFindings(paths=[file.path for file in self.files if self._has_value(store, file, scope)])

    def _has_value(self, store: Store, file: SearchedFile, scope: SearchScope) -> bool:
        """A file that cannot be decoded may have one."""
        try:
            search_file(store, file, search := CellSearch(scope))
        except (DataError, ValueError, KeyError, BadZipFile):
            return True
        return bool(search.cells)


def places_with_values(context: RunContext, requests: list[Erasure]) -> list[str]:
    """The paths of the files that have one of the requests' values, and `CATALOG` if that does."""
    erasures = context.erasures.model_copy(update={"requests": requests})
    scope, files = SearchScope.of(context.spec, erasures, requests), {file.path: file for file in _files(context)}
    copies = stored_copies(context)
    tasks = [FindMentions(drop, new_id(), is_final=True) for drop in copies.drops if drop.copy_path in files]
    read = copies.read(erasures, "Searching the copies again", tasks)
    found = {task.drop.copy_path for task in tasks if task.drop.id not in read or read[task.drop.id].mentions}
    rest = [files[path] for path in sorted(files.keys() - {task.drop.copy_path for task in tasks})]
    groups = [SearchFiles(group) for group in in_groups(rest, lambda file: file.bytes, _GROUP_FILES, _GROUP_BYTES)]
    with context.progress.step("Searching the store", len(groups)) as advance:
        for outcome in context.workers.perform(groups, scope):
            found.update(outcome.paths)
            advance(1)
    search = CellSearch(scope)
    for table in tables.metadata.sorted_tables:
        for rows in context.catalog.stream(context.catalog.select(table)):
            search_json([list(row.values()) for row in rows], None, search)
    return [*sorted(found), *([CATALOG] if search.cells else [])]


def in_words(places: list[str]) -> str:
    folders = Counter(path.partition("/")[0] for path in places)
    return ", ".join(
        f"{name}/ ({count:,})" if name in paths.SWEPT or name == paths.JOURNAL else name
        for name, count in folders.items()
    )


def _files(context: RunContext) -> Iterator[SearchedFile]:
    dataset, shards, columns = context.dataset, dict[str, Manifest](), dict[str, str]()
    for manifest in map(dataset.manifest, dataset.versions()):
        shards |= shard_releases(manifest)
        recipe = dataset.fitted(manifest).recipe
        for column, name in recipe.numbering.items():
            columns.setdefault(f"{manifest.transform.path}/{recipe.vocabularies[name].file}", column)
    for file in dataset.store.walk(""):
        yield SearchedFile(file.path, file.bytes, columns.get(file.path), shards.get(file.path))
