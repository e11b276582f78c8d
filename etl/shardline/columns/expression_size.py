"""Tells from an expression's tokens how much DuckDB would copy of it, before DuckDB spends that time.

It writes `nullif(a, b)` out as a CASE with `a` twice, and `CASE a WHEN ...` with `a` once for each WHEN. So each level
of nesting multiplies the size.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import duckdb

MOST_COPIED_TOKENS = 100_000


@dataclass
class _Bracket:
    """What stands between two brackets, or between CASE and END."""

    copies: Sequence[int] = ()
    """How often a macro has each of its arguments."""
    argument: int = 0
    size: int = 0
    operand: int | None = None
    """The size of what stands between CASE and its first WHEN."""

    def add(self, size: int) -> None:
        self.size += size * (self.copies[self.argument] if self.argument < len(self.copies) else 1)


def copied_tokens(expression: str, macros: Mapping[str, Sequence[int]]) -> int:
    """`macros` has the `copies` of each."""
    words = list(_words(expression))
    groups, last = [_Bracket()], 0
    for at, word in enumerate(words):
        group = groups[-1]
        if word in ("(", "[", "{", "case"):
            copies = macros.get(words[at - 1], ()) if word == "(" and at else ()
            if copies and at > 1 and words[at - 2] == ".":  # `x.nullif(1)` has its first argument before it
                group.add(-last)
                groups.append(_Bracket(copies, 1, last * copies[0]))
            else:
                groups.append(_Bracket(copies))
        elif word in (")", "]", "}", "end") and len(groups) > 1:
            last = groups.pop().size + 2
            groups[-1].add(last)
        else:
            if word == "when" and group.operand is None:
                group.operand = group.size
            elif word == "when":
                group.add(group.operand or 0)
            group.add(1)
            group.argument += word == ","
            last = last if "." in words[max(at - 1, 0) : at + 1] else 1
    return sum(group.size for group in groups) - len(words)


def argument_copies(parameters: Sequence[str], definition: str) -> list[int]:
    return [max(1, len(re.findall(rf"\b{re.escape(name)}\b", definition))) for name in parameters]


def _words(expression: str) -> Iterator[str]:
    text = expression.encode()
    for start, stop in pairwise([*(offset for offset, _ in duckdb.tokenize(expression)), len(text)]):
        word = re.match(rb'\w+|"[^"]*"(?=\s*$)|.', text[start:stop], re.DOTALL)
        own = word[0].decode(errors="replace").lower() if word else ""
        yield own if own[1:-1] in ("case", "when", "end", *",.()[]{}") else own.strip('"')
