"""Finds what the transforms have of the erased rows alone: tokens, and the extremes and boundaries of numbers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import as_numbers, combined
from shardline.columns.cell_edits import edited_array, edited_table
from shardline.columns.lookup_tables import lookup_table
from shardline.columns.words import unspaced_words
from shardline.dataset.runs import RunContext
from shardline.erasures.cell_search import CellSearch, SearchScope
from shardline.erasures.hints import hints_of
from shardline.erasures.records import erased_vocabularies
from shardline.formats.transform import FittedTransform, Recipe
from shardline.maintain.erase.copies import Copies, SearchedDrop
from shardline.maintain.erase.stagings import StagedSearch
from shardline.maintain.erase.tasks import FindTokens
from shardline.publish.id_table import fill_tokens, tokens_in
from shardline.spec import Column, Spec
from shardline.store.records import Drop, Staging, new_id
from shardline.store.transforms import load_tokens

TokenSets = dict[str, set[str]]
"""Tokens by vocabulary."""


@dataclass(frozen=True)
class StagedParts:
    """The fingerprints of the stored parts."""

    holding: set[str]
    """Those of the stagings that hold erased rows."""
    others: set[str]

    @classmethod
    def of(cls, stagings: Iterable[Staging], holding: Collection[str]) -> "StagedParts":
        parts = [(staging.id in holding, part.fingerprint) for staging in stagings for part in staging.parts]
        others = {part for holds, part in parts if not holds}
        return cls({part for holds, part in parts if holds}, others)


@dataclass(frozen=True)
class TokenSearch:
    context: RunContext
    transforms: Collection[FittedTransform]
    parts: StagedParts
    copies: Copies
    searched: list[SearchedDrop]
    rejoined: Collection[str]
    """The columns in which other people's rows may have looked up erased ones."""

    def retiring(self, suspects: Mapping[str, list[str]]) -> TokenSets:
        """Of the tokens that have an id, the erased values and those that only the erased rows have.

        `suspects` has hashes of tokens that were found earlier.
        """
        spec, erasures, staged = self.context.spec, self.context.erasures, StagedSearch(self.context)
        numbered: TokenSets = {}
        barred = dict(erased_vocabularies(spec, erasures))
        for fitted in self.transforms:
            for name, tokens in load_tokens(self.context.store, fitted).items():
                numbered.setdefault(name, set()).update(filter(None, tokens.tokens))
            for column, hashes in staged.columns.items():
                if name := fitted.recipe.numbering.get(column, ""):
                    barred[name] = barred.get(name, frozenset()) | hashes
        columns = _numbered_columns(spec, self.transforms)
        theirs = _tokens_of(columns, self._staged(self.parts.holding, columns, erased=True))
        # No stored row need tell any more who had a token of a column that has left the spec.
        theirs |= {name: numbered[name] for name in numbered.keys() - spec.vocabularies.keys() if self.parts.holding}
        in_copies = self._by_vocabulary((one.drop, one.tokens) for one in self.searched)
        values, own, scope = TokenSets(), TokenSets(), SearchScope.of(spec, erasures, erasures.requests)
        for name, known in numbered.items():
            found, hashed = {*suspects.get(name, ()), *in_copies.get(name, ())}, {t: erasures.hash_of(t) for t in known}
            values[name] = {token for token in known if hashed[token] in barred.get(name, ())}
            named = _changed(pa.array(known, pa.string()), next(iter(spec.vocabularies.get(name, [name]))), scope)
            own[name] = {token for token in known if hashed[token] in found} | known & theirs.get(name, set())
            own[name] = own[name].union(named.to_pylist()) - values[name] - _declared_tokens(self.context, name)
        own = self._without_held(own, columns)
        return {name: found for name in numbered if (found := values[name] | own[name])}

    def figures(self) -> dict[str, set[float]]:
        """For each column, the extremes and bucket boundaries that are a value of the erased rows alone."""
        figures: dict[str, set[float]] = {}
        for recipe in (fitted.recipe for fitted in self.transforms):
            for name in recipe.written:
                figures.setdefault(name, set()).update(own_figures(recipe, name))

        def among(tables: Iterable[pa.Table]) -> dict[str, set[float]]:
            found = {name: set[float]() for name in figures}
            for rows in tables:
                for name in (name for name in rows.column_names if figures.get(name)):
                    values = combined(rows[name])
                    numbers = (
                        as_numbers(values.flatten() if pa.types.is_list(values.type) else values).drop_null().to_numpy()
                    )
                    found[name].update(np.intersect1d(numbers.astype(float), list(figures[name])).tolist())
            return {name: some for name, some in found.items() if some}

        figures = {name: some for name, some in figures.items() if some}
        figures = among(self._staged(self.parts.holding, figures, erased=True))
        held = among(self._staged(self.parts.holding | self.parts.others, figures, erased=False))
        return {name: own for name, some in figures.items() if (own := some - held.get(name, set()))}

    def _without_held(self, own: TokenSets, columns: Mapping[str, Column]) -> TokenSets:
        """Without the tokens that another row has, as it is staged, or as a lookup's copy has it."""
        columns = {name: column for name, column in columns.items() if own.get(column.vocabulary or name)}
        unchanged = {name: column for name, column in columns.items() if name not in self.rejoined}
        for searched, parts in ((columns, self.parts.others), (unchanged, self.parts.holding - self.parts.others)):
            for rows in self._staged(parts, searched, erased=False):
                for name, held in _tokens_of(searched, [rows]).items():
                    own[name] -= held
        spec, erasures = self.context.spec, self.context.erasures
        looked_up = {one.vocabulary or name for name, one in columns.items() if name in self.rejoined or one.lookup}
        if not (tokens := pa.array({token for name in looked_up for token in own[name]}, pa.string())):
            return own
        wanted = dict(zip(map(erasures.hash_of, tokens.to_pylist()), hints_of(tokens).tolist(), strict=True))
        feeding = feeding_columns(spec)
        tasks = (
            FindTokens(drop, new_id(), list(feeding[drop.lookup]), wanted)
            for drop in self.copies.drops
            if feeding.get(drop.lookup)
        )
        found = self.copies.read(erasures, "Searching them for tokens", tasks)
        kept = self._by_vocabulary((drop, found[drop.id].tokens) for drop in self.copies.drops if drop.id in found)
        return {name: {t for t in some if erasures.hash_of(t) not in kept.get(name, ())} for name, some in own.items()}

    def _by_vocabulary(self, found: Iterable[tuple[Drop, Mapping[str, set[str]]]]) -> TokenSets:
        feeding, hashes = feeding_columns(self.context.spec), TokenSets()
        for drop, tokens in found:
            for column, some in tokens.items():
                for vocabulary in feeding.get(drop.lookup, {}).get(column, ()):
                    hashes.setdefault(vocabulary, set()).update(some)
        return hashes

    def _staged(self, parts: Collection[str], columns: Collection[str], *, erased: bool) -> Iterator[pa.Table]:
        """The erased rows of the parts with the cells that are blanked, or else the other rows once they are."""
        staged, erasures = StagedSearch(self.context), self.context.erasures
        blanked = [request for request in erasures.requests if request.blank]
        scope = SearchScope.of(self.context.spec, erasures, blanked)
        for rows in staged.parts(parts if columns else (), columns):
            mask = staged.erased(rows)
            chosen = rows.filter((np.zeros(len(rows), bool) if mask is None else mask) == erased)
            yield edited_table(chosen, CellSearch(scope)) if blanked and not erased else chosen
            for name in (name for name in columns if blanked and erased and name in rows.column_names):
                yield pa.table({name: _changed(combined(rows[name]), name, scope)})


def feeding_columns(spec: Spec) -> dict[str | None, dict[str, set[str]]]:
    """For the source and each lookup, the columns whose values become tokens as they are, with their vocabularies."""
    found: dict[str | None, dict[str, set[str]]] = {}
    for name, column in spec.token_columns.items():
        own = lookup_table(spec, column.lookup).own.get(name) if column.lookup else None
        if not (column.expr or column.aggregate):
            found.setdefault(None if own else column.lookup, {}).setdefault(own or name, set()).add(
                column.vocabulary or name
            )
    return found


def own_figures(recipe: Recipe, name: str) -> list[float]:
    """The statistics in a column's graph that each are one row's value."""
    scale, transform = recipe.scales.get(name), recipe.columns[name].get("transform")
    return [] if scale is None else [scale.min, scale.max] if transform == "minmax" else scale.boundaries


def _changed(cells: pa.Array, column: str, scope: SearchScope) -> pa.Array:
    """The values, or elements, in which an erased one stands."""
    cells = cells.flatten() if pa.types.is_list(cells.type) else cells
    edited = edited_array(cells, column, CellSearch(scope))
    return cells[:0] if edited is cells else cells.filter(pc.not_equal(cells, edited).fill_null(True))


def _numbered_columns(spec: Spec, transforms: Collection[FittedTransform]) -> dict[str, Column]:
    """The spec's columns with a vocabulary, and former ones, whose vocabularies are kept in case they return."""
    columns = {}
    for fitted in transforms:
        for name, vocabulary in fitted.recipe.numbering.items():
            keys = {"tokenize": fitted.recipe.columns.get(name, {}).get("tokenize")}
            if keys["tokenize"] or name not in columns:
                columns[name] = Column(type="string", transform="vocabulary", vocabulary=vocabulary, **keys)
    return columns | spec.token_columns


def _tokens_of(columns: Mapping[str, Column], tables: Iterable[pa.Table]) -> TokenSets:
    found: TokenSets = {}
    for rows in tables:
        for name, column in columns.items():
            if name in rows.column_names and (not column.tokenize or "string" in str(rows[name].type)):
                tokens = found.setdefault(column.vocabulary or name, set())
                tokens.update(tokens_in(values := combined(rows[name]), column))
                tokens.update(unspaced_words(values) if column.tokenize else ())
    return found


def _declared_tokens(context: RunContext, vocabulary: str) -> set[str]:
    """The spec gives these an id, whatever the rows hold."""
    zone, columns = context.spec.zone, context.spec.vocabularies.get(vocabulary, {}).values()
    listed = (str(column.raw_value(token, zone)) for column in columns for token in column.tokens)
    return {*listed, *(token for column in columns for token in fill_tokens(column, zone))}
