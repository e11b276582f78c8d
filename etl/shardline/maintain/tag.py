"""Names for releases."""

import json
import re
from dataclasses import dataclass

from shardline.dataset.dataset import Location
from shardline.dataset.releases import open_named, release_of, tags_of
from shardline.errors import UsageError, suggest
from shardline.formats import paths
from shardline.results import Result
from shardline.store.records import timestamp

_TAG = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class TagResult(Result):
    dataset: str
    tag: str
    version: int | None
    """The release that the tag now names, or None if it was removed."""
    previous: int | None


def tag_release(reference: str, name: str, location: Location, *, delete: bool) -> TagResult:
    if not _TAG.fullmatch(name) or name.endswith(".json"):
        raise UsageError(f"{name!r} cannot be a tag. Begin with a letter, and use letters, digits, '.', '-' and '_'.")
    with open_named(reference, location, "write") as dataset:  # under the lease, so gc cannot take the release
        tags = tags_of(dataset)
        if delete:
            if name not in tags:
                raise UsageError(f"{dataset.name} has no tag {name!r}. {suggest(name, tags)}")
            dataset.store.delete([paths.tag(name)])
            return TagResult(dataset.name, name, None, tags[name])
        version = release_of(dataset, reference).version
        dataset.store.write(paths.tag(name), json.dumps({"version": version, "tagged_at": timestamp()}).encode())
        return TagResult(dataset.name, name, version, tags.get(name))
