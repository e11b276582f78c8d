"""Names for releases."""

import json
import re
from typing import Any

from shardline.errors import UsageError, suggest
from shardline.manifest import tag_path
from shardline.pipeline.dataset import Location
from shardline.pipeline.look import open_named, release_of, tags_of
from shardline.records import timestamp

_TAG = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,99}")


def tag(reference: str, name: str, location: Location, *, delete: bool = False) -> dict[str, Any]:
    if not _TAG.fullmatch(name) or name.endswith(".json"):
        raise UsageError(f"{name!r} cannot be a tag. Begin with a letter, and use letters, digits, '.', '-' and '_'.")
    with open_named(reference, location, "write") as dataset:  # under the lease, so gc cannot take the release
        tags = tags_of(dataset)
        version = None if delete else release_of(dataset, reference).version
        if not delete:
            dataset.store.write(tag_path(name), json.dumps({"version": version, "tagged_at": timestamp()}).encode())
        elif name in tags:
            dataset.store.delete([tag_path(name)])
        else:
            raise UsageError(f"{dataset.name} has no tag {name!r}. {suggest(name, tags)}")
        return {"dataset": dataset.name, "tag": name, "version": version, "previous": tags.get(name)}
