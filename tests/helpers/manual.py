"""The manual's pages and their fenced blocks."""

import re
from typing import NamedTuple

from tests.helpers.project import REPOSITORY

PAGES = [
    *(REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class FencedBlock(NamedTuple):
    language: str
    text: str
    line: int
    """The number of its opening fence's line."""
    output: str | None
    """The text of a block without a language that follows with no prose between, unless that is a transcript."""


def blocks_of(page, *languages):
    """A page's blocks in order: all of them, or those of some languages."""
    text, blocks = page.read_text(), []
    for found in FENCED.finditer(text):
        following = FENCED.match(text, found.end() + len("\n\n"))
        is_output = following and not following[1] and not following[2].startswith("$ ")
        line = text.count("\n", 0, found.start()) + 1
        blocks.append(FencedBlock(found[1], found[2], line, following[2] if is_output else None))
    return [block for block in blocks if not languages or block.language in languages]


def name_of(page):
    return page.relative_to(REPOSITORY).as_posix()
