"""The errors that Shardline raises. Each message names the place and the next step."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["DataError", "RetryableError", "ShardlineError", "UsageError"]


class ShardlineError(Exception):
    """The root of all our errors. `exit_code` is what the command line exits with."""

    exit_code = 1
    retryable = False


class RetryableError(ShardlineError):
    """A fault that running again may cure: a lost connection, a full disk, a hung runner."""

    exit_code = 1
    retryable = True


class UsageError(ShardlineError, ValueError):
    """A bad call, spec or suite."""

    exit_code = 2


class DataError(ShardlineError):
    """Data that was refused, or found damaged."""

    exit_code = 3


def cannot_write(place: object, error: OSError) -> UsageError:
    """For a file or folder that the user named."""
    return UsageError(f"Cannot write {place} ({error.strerror}). Choose another place.")


def suggest(word: str, choices: Iterable[str], most: int = 20) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    names = list(choices)
    by_case = {name.casefold(): name for name in names}
    if near := get_close_matches(word.casefold(), by_case, n=1):
        return f"Did you mean {by_case[near[0]]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:most])}{', and more' if len(names) > most else ''}."


def message_of(error: ShardlineError) -> str:
    """Its text as it was raised. Unlike `str(error)`, that can still be worded for another interface."""
    return error.args[0] if len(error.args) == 1 and isinstance(error.args[0], str) else str(error)
