"""Turns the faults of a disk into errors that say whether a retry can help."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from shardline.errors import RetryableError, UsageError
from shardline.wording import Control, Message


@contextmanager
def system_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.strerror and error.filename else str(error)
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise UsageError(Message(f"{cause}. Check ", Control("root"), ", and its permissions.")) from error
        step = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the disk or bucket"
        raise RetryableError(f"{cause}. {step}, and run again. The last release is unharmed.") from error
