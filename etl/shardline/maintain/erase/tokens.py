"""Finds the tokens to retire, and the columns of other people's rows that still have an erased value."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, is_list, list_parts, mask_of, segment_sums
from shardline.dataset.runs import RunContext
from shardline.erasures.mentions import is_number
from shardline.erasures.records import erased_columns, erased_vocabularies
from shardline.formats.transform import FittedTransform
from shardline.maintain.erase.stagings import StagedSearch
from shardline.publish.id_table import fill_tokens, tokens_in
from shardline.spec import Column, Spec
from shardline.store.records import Staging
from shardline.store.transforms import load_tokens

TokenSets = dict[str, set[str]]
"""Tokens by vocabulary."""

_MOST_SEARCHED_IN_TEXTS = 1000


@dataclass(frozen=True)
class StagedParts:
    """The fingerprints of the stored parts."""

    holding: set[str]
    """Those of the stagings that hold erased rows."""
    others: set[str]
    """Those of all other stagings, and of each partition's last good rows."""
    newest: set[str]

    @classmethod
    def of(cls, stagings: Iterable[Staging], holding: Collection[str], good: Collection[str]) -> "StagedParts":
        parts = [(staging.id, part.fingerprint) for staging in stagings for part in staging.parts]
        return cls(
            holding={part for staging, part in parts if staging in holding},
            others={part for staging, part in parts if staging in good or staging not in holding},
            newest={part for staging, part in parts if staging in good},
        )


@dataclass(frozen=True)
class ErasedTokens:
    values: TokenSets
    """The erased values themselves, in the vocabularies of their columns."""
    own: TokenSets
    """The other tokens that only the erased rows have."""


def erased_tokens(
    context: RunContext, transforms: Collection[FittedTransform], parts: StagedParts, suspects: Mapping[str, list[str]]
) -> ErasedTokens:
    """Of those that have an id in one of the transforms. `suspects` has hashes of tokens that were found earlier."""
    spec, erasures, staged = context.spec, context.erasures, StagedSearch(context)
    numbered: TokenSets = {}
    barred = dict(erased_vocabularies(spec, erasures))
    for fitted in transforms:
        for name, tokens in load_tokens(context.store, fitted).items():
            numbered.setdefault(name, set()).update(filter(None, tokens.tokens))
        for column, hashes in staged.columns.items():
            if name := fitted.recipe.numbering.get(column, ""):
                barred[name] = barred.get(name, frozenset()) | hashes
    columns = _numbered_columns(spec, transforms)
    theirs = _tokens_of(columns, _rows(staged, parts.holding, columns, erased=True))
    # No stored row need tell any more who had a token of a column that has left the spec.
    idle = numbered.keys() - spec.vocabularies.keys() if parts.holding else set()
    theirs |= {name: numbered[name] for name in idle}
    values, own, everyone = TokenSets(), TokenSets(), erasures.hashes
    for name, known in numbered.items():
        earlier, hashed = set(suspects.get(name, ())), {token: erasures.hash_of(token) for token in known}
        values[name] = {token for token in known if hashed[token] in barred.get(name, ())}
        named = {token for token, one in hashed.items() if one in earlier or (one in everyone and not is_number(token))}
        own[name] = (named | known & theirs.get(name, set())) - values[name] - _declared_tokens(context, name)
    columns = {name: column for name, column in columns.items() if own.get(column.vocabulary or name)}
    former = {name: column for name, column in columns.items() if name not in spec.token_columns}
    for searched, fingerprints in ((columns, parts.others), (former, parts.holding - parts.others)):
        for rows in _rows(staged, fingerprints, searched, erased=False):
            for name, held in _tokens_of(searched, [rows]).items():
                own[name] -= held
    return ErasedTokens(*({name: found for name, found in one.items() if found} for one in (values, own)))


def values_elsewhere(
    context: RunContext, parts: StagedParts, values: set[str], skipped: Collection[str]
) -> dict[str, int]:
    """For each column, how many of the rows that stay have a value. A number counts only in a shared vocabulary."""
    spec, words = context.spec, sorted(value for value in values if not is_number(value))
    erased = erased_columns(spec, context.erasures)
    sharing = [
        name for vocabulary in erased_vocabularies(spec, context.erasures) for name in spec.vocabularies[vocabulary]
    ]
    texts = [name for name, column in spec.columns.items() if words and column.element == "string"]
    columns = [name for name in dict.fromkeys([*sharing, *texts]) if name not in erased and name not in skipped]
    within = "|".join(map(re.escape, words)) if len(words) <= _MOST_SEARCHED_IN_TEXTS else ""
    counts = Counter[str]()
    for rows in _rows(StagedSearch(context), parts.newest if columns else (), columns, erased=False):
        for name in (name for name in columns if name in rows.column_names):
            wanted = pa.array(values if name in sharing else words, pa.string())
            counts[name] += int(_mentions(combined(rows[name]), wanted, within).sum())
    return dict(+counts)


def _mentions(cells: pa.Array, values: pa.Array, within: str) -> np.ndarray:
    """Which cells are one of the values, or have a match of the pattern `within` as a word."""
    if is_list(cells.type):
        offsets, elements = list_parts(cells)
        return segment_sums(_mentions(elements, values, within).view(np.uint8), offsets) > 0
    if not (pa.types.is_string(cells.type) or pa.types.is_integer(cells.type)):
        return np.zeros(len(cells), bool)
    words = cells.cast(pa.string()).dictionary_encode()
    found = pc.is_in(words.dictionary, values)
    if within:
        found = pc.or_(found, pc.match_substring_regex(words.dictionary, rf"(^|[^\pL\pN])({within})($|[^\pL\pN])"))
    return mask_of(found.take(words.indices))


def _rows(
    staged: StagedSearch, parts: Collection[str], columns: Collection[str], *, erased: bool
) -> Iterator[pa.Table]:
    """The erased rows of the parts, or the others."""
    for rows in staged.parts(parts if columns else (), columns):
        mask = staged.erased(rows)
        yield rows.filter((np.zeros(len(rows), bool) if mask is None else mask) == erased)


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
                found.setdefault(column.vocabulary or name, set()).update(tokens_in(combined(rows[name]), column))
    return found


def _declared_tokens(context: RunContext, vocabulary: str) -> set[str]:
    """The spec gives these an id, whatever the rows hold."""
    zone, columns = context.spec.zone, context.spec.vocabularies.get(vocabulary, {}).values()
    listed = (str(column.raw_value(token, zone)) for column in columns for token in column.tokens)
    return {*listed, *(token for column in columns for token in fill_tokens(column, zone))}
