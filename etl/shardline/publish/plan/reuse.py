"""Tells which of the last release's shards hold the values that the next transform would give them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from shardline.formats.manifest import Shard
from shardline.formats.meanings import figures, is_corrected, null_value
from shardline.formats.transform import Recipe, Tokens
from shardline.publish.convert.item import ShardsBySplit
from shardline.publish.recipe import Refit
from shardline.spec import Column
from shardline.spec.base import CONVERT
from shardline.store.records import Part
from shardline.wording import listed


@dataclass(frozen=True)
class AffectedValues:
    """What the rows of one part and split hold, of the things that a `TransformChange` touches."""

    nulls: set[str] = field(default_factory=set)
    highest_ids: dict[str, int] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class TransformChange:
    """How the next release's values differ from the last one's, for the same staged rows."""

    everywhere: bool = False
    """Whether any row may get another value."""
    nulls: list[str] = field(default_factory=list)
    """The columns in which only a null gets another value."""
    retired: dict[str, list[str]] = field(default_factory=dict)
    """For some columns, the tokens that lose their ids."""
    last_sizes: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    catch_up: bool = True
    """Whether a shard is converted again for the ids that its tokens have gained."""
    affected: Mapping[str, Mapping[str, AffectedValues]] = field(default_factory=dict)
    """By a part's fingerprint and a split. One that is left out holds nothing that changes."""
    lost: frozenset[str] = frozenset()
    """The paths of shards that are known to be missing."""

    def first_new_ids(self, shards: Iterable[Shard]) -> dict[str, int]:
        """For each column, the lowest id that one of the shards should have and may lack."""
        if self.everywhere or not self.catch_up:
            return {}
        lowest = dict(self.last_sizes)
        for shard in shards:
            for name, size in (shard.vocabulary_sizes or {}).items():
                lowest[name] = min(lowest[name], size)
        return {name: size for name, size in lowest.items() if size < self.sizes[name]}

    def outdated(self, shards: ShardsBySplit, parts: list[Part]) -> dict[str, str]:
        """The splits of an item that must be converted again, and why."""
        if self.everywhere:
            return dict.fromkeys(shards, "the transform changed")
        reasons = {
            split: "a shard is lost" for split, found in shards.items() if any(s.path in self.lost for s in found)
        }
        for part in parts:
            for split, held in self.affected.get(part.fingerprint, {}).items():
                if split not in shards:
                    continue
                sizes = self.last_sizes | (shards[split][0].vocabulary_sizes or {})
                if gained := [name for name, highest in held.highest_ids.items() if highest >= sizes[name]]:
                    reasons[split] = f"tokens of {listed(gained)} have gained an id"
                elif held.retired:
                    reasons[split] = f"tokens of {listed(sorted(held.retired))} were retired"
                elif held.nulls:
                    reasons[split] = f"the nulls of {listed(sorted(held.nulls))} get another value"
        return reasons

    def carried_over(self, shards: ShardsBySplit, item_id: str) -> ShardsBySplit:
        """The entries of an item's reused shards in the next manifest."""
        return {split: [self._entry(shard, item_id) for shard in found] for split, found in shards.items()}

    def _entry(self, shard: Shard, item_id: str) -> Shard:
        sizes = None if self.catch_up else shard.vocabulary_sizes
        if not self.catch_up and not self._outgrown.keys() <= (sizes or {}).keys():
            sizes = self._outgrown | sizes if sizes else self._outgrown
        if shard.item == item_id and sizes == shard.vocabulary_sizes:
            return shard
        return replace(shard, item=item_id, vocabulary_sizes=sizes)

    @cached_property
    def _outgrown(self) -> dict[str, int]:
        return {name: size for name, size in self.last_sizes.items() if size < self.sizes[name]}


def transform_change(
    last: Recipe, tokens: Mapping[str, Tokens], refit: Refit | None, *, catch_up: bool
) -> TransformChange:
    """Compares the `last` recipe, whose `tokens` these are, with the next. The affected values are still to be read."""
    recipe, nulls = refit.recipe if refit else last, []
    if refit and not refit.extends:
        # What a user's function gives shows only when it is run.
        if last.preprocess or recipe.preprocess or last.timezone != recipe.timezone:
            return TransformChange(everywhere=True)
        has_images = any(keys["type"] == "image" for keys in recipe.columns.values())
        if set(last.written) != set(recipe.written) or (has_images and last.rules != recipe.rules):
            return TransformChange(everywhere=True)
        for name in recipe.written:
            has_other_words = "tokenize" in recipe.columns[name] and is_corrected(last, recipe, name)
            if has_other_words or _decisive(last, name) != _decisive(recipe, name):
                return TransformChange(everywhere=True)
            if name in recipe.numbered and not _appends(last, tokens, refit, name):
                return TransformChange(everywhere=True)
            if null_value(last, name) != null_value(recipe, name):
                nulls.append(name)
    retired = _retired(last, tokens, refit) if refit and refit.retires else {}
    return TransformChange(nulls=nulls, retired=retired, last_sizes=last.sizes, sizes=recipe.sizes, catch_up=catch_up)


def _decisive(recipe: Recipe, name: str) -> object:
    """What decides the feature of a present value."""
    # The other keys act through the staged rows or the vocabulary, which are compared themselves.
    settings = {key: value for key, value in recipe.columns[name].items() if key in Column.keys_of(CONVERT)}
    return settings, figures(recipe, name)


def _appends(last: Recipe, tokens: Mapping[str, Tokens], refit: Refit, column: str) -> bool:
    """Whether all the column's tokens keep their ids."""
    return refit.tokens[refit.recipe.numbering[column]].keeps_ids_of(tokens[last.numbering[column]])


def _retired(last: Recipe, tokens: Mapping[str, Tokens], refit: Refit) -> dict[str, list[str]]:
    found = {}
    for name in last.numbered:
        old, new = tokens[last.numbering[name]].tokens, refit.tokens[refit.recipe.numbering[name]].tokens
        found[name] = [before for before, after in zip(old, new, strict=False) if before and after is None]
    return {name: gone for name, gone in found.items() if gone}
