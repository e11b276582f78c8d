"""The manual's table of the subset."""

import re
import sys
from pathlib import Path

from shardline.publish.derive.subset import SUBSET, Function

_HEAD = "| group | served |\n| --- | --- |\n"


def listing() -> str:
    rows = []
    for group, functions in SUBSET.items():
        names = dict.fromkeys(name for function in functions for name in _written(function))
        rows.append(f"| {group} | " + ", ".join(f"`{name}`" for name in names).replace("|", r"\|") + " |\n")
    return _HEAD + "".join(rows)


def _written(function: Function) -> list[str]:
    if function.written is None:
        return function.names.split(", ")
    return function.written.split("; ") if function.written else []


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(re.sub(re.escape(_HEAD) + r"(\|.*\n)*", lambda _: listing(), page.read_text()))
