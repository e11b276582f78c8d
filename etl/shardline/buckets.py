"""The clients for `gs://` and `s3://`. fsspec is imported only when one is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardline.errors import RetryableError, ShardlineError, UsageError

_CLIENTS = {"gs": "gcsfs", "s3": "s3fs"}


def is_url(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def is_bucket(path: str) -> bool:
    return is_url(path) and path.partition("://")[0] in _CLIENTS


def filesystem(url: str) -> Any:
    """Credentials and endpoints come from the environment, as each client documents."""
    protocol = url.partition("://")[0]
    if protocol not in _CLIENTS:
        raise UsageError(f"{protocol}:// is not supported. Use a folder, gs:// or s3://.")
    try:
        import fsspec

        # Other processes write too, so a listing must never come from a cache.
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except ImportError:
        raise UsageError(f"{protocol}:// needs its client. Run: pip install {_CLIENTS[protocol]}") from None


@contextmanager
def bucket_faults(url: str) -> Iterator[None]:
    """Words the clients' own exceptions. A missing file stays a FileNotFoundError."""
    try:
        yield
    except (FileNotFoundError, ShardlineError):
        raise
    except PermissionError as error:
        raise UsageError(f"{url}: access was denied ({error}). Check the credentials and the bucket.") from error
    except Exception as error:
        raise RetryableError(
            f"{url} failed ({type(error).__name__}: {error}). Check the connection and credentials, and run again."
        ) from error
