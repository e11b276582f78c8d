"""Vocabularies, which only grow at the end, and the retiring of erased tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined
from shardline.erasures.records import Erasures, erased_columns, erased_vocabularies
from shardline.errors import UsageError
from shardline.formats.transform import Recipe, Tokens
from shardline.profiles.profile import added, ranked, without
from shardline.profiles.totals import PendingTokens
from shardline.publish.id_table import fill_tokens
from shardline.publish.plan.inputs import PlanInputs
from shardline.spec import Column, Spec
from shardline.wording import Control, Message

_LISTED_AT_ONCE = 2**20


@dataclass(frozen=True)
class GrownVocabulary:
    """A vocabulary as a refit would leave it."""

    reserved: int
    tokens: Tokens
    added: Tokens
    gaining: dict[str, float]
    """For each column, the share of its values that would gain an id."""


def inherited(spec: Spec, last: Recipe | None, known: Mapping[str, Tokens]) -> dict[str, Tokens]:
    """For each of the spec's vocabularies, the tokens that have an id. `known` are those of the `last` recipe."""
    found = {}
    for name, columns in spec.vocabularies.items():
        # A vocabulary under a new name takes over from the one that its first column had.
        sources = [name, *(last.numbering.get(column, name) for column in columns)] if last else []
        found[name] = next((known[source] for source in sources if source in known), Tokens.of([]))
    return found


def grow(
    spec: Spec, waiting: Mapping[str, PendingTokens], last: Recipe | None, known: Mapping[str, Tokens]
) -> dict[str, GrownVocabulary]:
    """Adds new tokens to those `known` from the `last` recipe. Refuses a spec under which one would change its id."""
    grown = {}
    for name, old in inherited(spec, last, known).items():
        columns = spec.vocabularies[name]
        grown[name] = growth = _grow(spec, columns, waiting, old)
        for column in columns:
            if not last or (earlier := last.numbering.get(column)) is None:
                continue
            if cause := _renumbering(growth, last.vocabularies[earlier].reserved, known[earlier]):
                fault = (
                    f"{spec.file}: columns.{column}: {cause}, which would spoil embeddings trained on earlier releases."
                )
                raise UsageError(Message(fault, " Undo the change, or ", Control("reset_vocabulary"), "."))
    return grown


def _grow(
    spec: Spec, columns: Mapping[str, Column], waiting: Mapping[str, PendingTokens], old: Tokens
) -> GrownVocabulary:
    first = next(iter(columns.values()))
    min_count = max(column.min_count for column in columns.values())
    top_k = next((column.top_k for column in columns.values() if column.top_k), None)
    listed = next((column.tokens for column in columns.values() if column.tokens), [])
    start = list(dict.fromkeys(str(first.raw_value(token, spec.zone)) for token in listed))
    fills = [token for column in columns.values() for token in fill_tokens(column, spec.zone)]
    tokens, unchanged = old, Tokens.of([])
    if start or fills:
        known = _beginning_with(start, old.tokens)
        tokens = Tokens.of(known + [token for token in dict.fromkeys(fills) if token not in known])

    own = {name: waiting[name] for name, column in columns.items() if column.count}
    room = max(top_k - tokens.count, 0) if top_k else None
    if not own or room == 0:
        return GrownVocabulary(first.reserved_ids, tokens, unchanged, {})
    counts = reduce(added, (found.counts for found in own.values()))
    new = ranked(without(counts.filter(pc.greater_equal(counts["count"], min_count)), start + fills))[:room]
    if not len(new):
        return GrownVocabulary(first.reserved_ids, tokens, unchanged, {})
    gaining = {name: _share(found, new, is_alone=len(own) == 1) for name, found in own.items()}
    more = reduce(Tokens.extended, (Tokens.of(some["token"].to_pylist()) for some in new.to_batches(_LISTED_AT_ONCE)))
    return GrownVocabulary(first.reserved_ids, tokens.extended(more), more, gaining)


def _beginning_with(start: list[str], old: list[str | None]) -> list[str | None]:
    """The known tokens, with the spec's `tokens` first. Retired ones keep their places among those."""
    first = list(islice(filter(None, old), len(start)))
    if first != start[: len(first)]:
        return list(dict.fromkeys([*start, *old]))
    return old if first == start else [*old, *start[len(first) :]]


def _share(waiting: PendingTokens, new: pa.Table, *, is_alone: bool) -> float:
    """Of a column's values, those with a `new` token. If no other column counts, the counts in that are its own."""
    counts = new if is_alone else waiting.counts.filter(pc.is_in(waiting.counts["token"], combined(new["token"])))
    gained = pc.sum(counts["count"]).as_py()
    return gained / waiting.values if gained else 0.0


def _renumbering(growth: GrownVocabulary, reserved: int, old: Tokens) -> str | None:
    if old.count and growth.reserved != reserved:
        return f"its role or `oov_buckets` would move every id by {growth.reserved - reserved:+d}"
    if growth.tokens.begins_with(old):
        return None
    new = growth.tokens.tokens
    moved = next(token for index, token in enumerate(old.tokens) if new[index : index + 1] != [token])
    return f"its `tokens` or `vocabulary` would change the id of {moved!r}"


# Takes erased tokens out of the vocabularies, and keeps them from getting an id again.


def without_retired(inputs: PlanInputs) -> dict[str, Tokens]:
    """The last release's vocabularies, with None in place of each token that the next one retires."""
    erasures, tokens = inputs.erasures, dict(inputs.tokens)
    for name, hashes in erasures.pending.retiring.items() if inputs.holds_erased else ():
        if name in tokens and (gone := set(erasures.among(filter(None, tokens[name].tokens), set(hashes)))):
            tokens[name] = Tokens.of([None if token in gone else token for token in tokens[name].tokens])
    return tokens


def without_erased(waiting: Mapping[str, PendingTokens], spec: Spec, erasures: Erasures) -> dict[str, PendingTokens]:
    """Other people's rows may still have an erased token, in a column that shares its vocabulary."""
    allowed, own = dict(waiting), erased_columns(spec, erasures)
    for vocabulary, hashes in erased_vocabularies(spec, erasures).items():
        for name in (name for name in spec.vocabularies[vocabulary] if name in waiting and own.get(name) != hashes):
            counts, values = waiting[name]
            allowed[name] = PendingTokens(without(counts, erasures.among(counts["token"].to_pylist(), hashes)), values)
    return allowed
