"""Append-only vocabularies."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.words import words_of
from shardline.errors import UsageError
from shardline.formats.manifest import SPLITS
from shardline.formats.transform import Recipe
from shardline.profiles.profile import Profile
from shardline.profiles.stored import entry_of
from shardline.spec import Column, Spec


@dataclass(frozen=True)
class Growth:
    """A vocabulary as a refit would leave it."""

    reserved: int
    tokens: list[str]
    added: list[str]
    gaining: dict[str, float]
    """For each column, the share of its values that would gain an id."""


def grow(spec: Spec, profile: Profile, last: Recipe | None, known: Mapping[str, list[str]]) -> dict[str, Growth]:
    """Adds new tokens to those `known` from the `last` recipe. Refuses a spec under which one would change its id."""
    grown = {}
    for name, columns in spec.vocabularies.items():
        earlier = {c: last.numbering[c] for c in columns if c in last.numbering} if last else {}
        # A vocabulary under a new name takes over from the one that its first column had.
        source = name if name in known else next(iter(earlier.values()), name)
        grown[name] = growth = _grow(spec, columns, profile, known.get(source, []))
        for column, old in earlier.items():
            if last and (cause := _renumbering(growth, last.vocabularies[old].reserved, known[old])):
                raise UsageError(
                    f"{spec.file}: columns.{column}: {cause}, which would spoil embeddings trained on "
                    "earlier releases. Undo the change, or run with --reset-vocabulary."
                )
    return grown


def _grow(spec: Spec, columns: Mapping[str, Column], profile: Profile, old: list[str]) -> Growth:
    first = next(iter(columns.values()))
    splits = ("train",) if first.reserved_ids else SPLITS
    min_count = max(column.min_count for column in columns.values())
    top_k = next((column.top_k for column in columns.values() if column.top_k), None)
    listed = next((column.tokens for column in columns.values() if column.tokens), [])
    start = [str(first.raw_value(token, spec.zone)) for token in listed]
    fills = [token for column in columns.values() for token in _fill_tokens(column, spec)]
    tokens = list(dict.fromkeys([*start, *old, *fills])) if start or fills else old
    columns = {name: column for name, column in columns.items() if column.count}
    if not columns:
        return Growth(first.reserved_ids, list(tokens), [], {})
    counts = _counts(profile, columns, splits)
    unknown = pc.invert(pc.is_in(counts["token"], pa.array(tokens, pa.large_string())))
    added = counts.filter(pc.and_(unknown, pc.greater_equal(counts["count"], min_count)))["token"]
    added = added[: max(top_k - len(tokens), 0)] if top_k else added
    if not len(added):
        return Growth(first.reserved_ids, list(tokens), [], {})
    gaining = {}
    for name, column in columns.items():
        own = counts if len(columns) == 1 else _counts(profile, {name: column}, splits)
        gained = pc.sum(own["count"].filter(pc.is_in(own["token"], added.combine_chunks()))).as_py()
        gaining[name] = gained / pc.sum(own["count"]).as_py() if gained else 0.0
    new = added.to_pylist()
    return Growth(first.reserved_ids, tokens + new, new, gaining)


def _fill_tokens(column: Column, spec: Spec) -> list[str]:
    text = "" if column.fill is None else str(column.raw_value(column.fill, spec.zone))
    if column.tokenize:
        return words_of(pa.array([text]), column.kept)[0].as_py()
    return [text] if text else []


def _counts(profile: Profile, columns: Mapping[str, Column], splits: tuple[str, ...]) -> pa.Table:
    tokens = profile.summary([entry_of(*item) for item in columns.items()], splits).tokens
    assert tokens is not None, "the profile was loaded without this vocabulary's counts"
    return tokens


def _renumbering(growth: Growth, reserved: int, old: list[str]) -> str | None:
    if old and growth.reserved != reserved:
        return f"its role or `oov_buckets` would move every id by {growth.reserved - reserved:+d}"
    if growth.tokens[: len(old)] == old:
        return None
    moved = next(token for index, token in enumerate(old) if growth.tokens[index : index + 1] != [token])
    return f"its `tokens` or `vocabulary` would change the id of {moved!r}"
