"""Where the store and the catalog are."""

import os
from dataclasses import dataclass
from urllib.parse import quote

from shardline.buckets import is_url
from shardline.formats import paths
from shardline.store import Store, open_store


@dataclass(frozen=True)
class Location:
    """Where datasets and their catalog are. What is not given comes from the environment."""

    root: str | os.PathLike[str] | None = None
    catalog: str | None = None

    @property
    def root_url(self) -> str:
        root = os.fspath(self.root or os.environ.get("SHARDLINE_ROOT") or "store")
        return os.path.expanduser(root.removeprefix("file://")).rstrip("/")

    @property
    def catalog_url(self) -> str | None:
        """A store in a bucket has no default."""
        default = None if is_url(self.root_url) else f"sqlite:///{quote(self.root_url)}/{paths.CATALOG}"
        return self.catalog or os.environ.get("SHARDLINE_CATALOG") or default

    def store(self, name: str) -> Store:
        return open_store(f"{self.root_url}/{name}")
