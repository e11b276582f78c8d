"""The files of one dataset, in a folder or a bucket."""

from shardline.buckets import is_url
from shardline.store.base import Store, StoredFile
from shardline.store.bucket import BucketStore
from shardline.store.local import LocalStore

__all__ = ["Store", "StoredFile", "open_store"]


def open_store(url: str) -> Store:
    """Opens a dataset's folder, on disk or in a bucket."""
    return BucketStore(url) if is_url(url) else LocalStore(url.removeprefix("file://"))
