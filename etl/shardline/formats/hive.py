"""The values in a path's folder names, as Hive and Spark write them: `day=2024-01-01/shop=007/part-0`."""

from functools import lru_cache
from urllib.parse import unquote

PathValues = tuple[tuple[str, str | None], ...]

_NULL = "__HIVE_DEFAULT_PARTITION__"


@lru_cache(2**17)  # a run asks for every drop several times
def path_values(name: str) -> PathValues:
    """Each key with its value, in the order of the keys. Of a key that comes twice, the deeper one holds."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    found = {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in folders if key and sign}
    return tuple(sorted(found.items()))


def agree(one: PathValues, other: PathValues) -> bool:
    """Whether no key has two values."""
    values = dict(one)
    return all(values.get(key, value) == value for key, value in other)
