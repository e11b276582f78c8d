"""Keeps the writer's files, which hold the source's rows as they came, from other users of the machine."""

import stat
from contextlib import suppress
from pathlib import Path

_CLASSES = ((stat.S_IRWXG, stat.S_IWGRP), (stat.S_IRWXO, stat.S_IWOTH))


def make_private(path: Path) -> None:
    """Only those who may write keep their rights. So a team shares a store by a group and `umask 002`."""
    with suppress(FileNotFoundError, PermissionError):  # only its owner can change it
        mode = stat.S_IMODE(path.stat().st_mode)
        if closed := mode & sum(rights for rights, writing in _CLASSES if not mode & writing):
            path.chmod(mode & ~closed)
