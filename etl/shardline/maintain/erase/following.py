"""Follows a person to every version of their rows' `key`, and into each lookup whose key only their rows have."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from shardline.columns.expression_syntax import columns_behind
from shardline.columns.hashing import KEY_SEED, row_hashes
from shardline.dataset.runs import RunContext
from shardline.erasures.person_columns import as_erased
from shardline.erasures.records import Erasure, FollowedKey, declared_as
from shardline.maintain.erase.stagings import StagedSearch
from shardline.maintain.erase.tasks import CopyFindings
from shardline.spec.dataset import Spec

_SAMPLED_ROWS = 1_000_000

Findings = Mapping[str, CopyFindings]


def followed(context: RunContext, request: Erasure, find: Callable[[Erasure], Findings]) -> tuple[Erasure, Findings]:
    """The request with the values of all keys, and what `find` makes of it. Each new value takes another search."""
    keys = {key.id: key for key in (*_keys_to_follow(context, request), *request.followed)}
    claimed, settled = set[str](), {one for key in request.followed for one in key.hints}
    while True:
        findings = find(request := request.model_copy(update={"followed": list(keys.values())}))
        claimed.update(*(one.found.claimed for one in findings.values()))
        grown = {}
        for key in keys.values():
            hints = key.hints | {k: v for one in findings.values() for k, v in one.found.keys.get(key.id, {}).items()}
            shared = claimed - settled if key.is_match else set()
            grown[key.id] = key.model_copy(update={"hints": {k: v for k, v in hints.items() if k not in shared}})
        if grown == keys:
            return request.model_copy(update={"followed": [key for key in keys.values() if key.hints]}), findings
        keys = grown


def _keys_to_follow(context: RunContext, request: Erasure) -> Iterator[FollowedKey]:
    """A key with an erased column in it has no other rows."""
    spec = context.spec
    erased = {declared_as(spec, column) or column.name for column in request.columns}
    if spec.key and erased.isdisjoint(spec.key) and _table_of(spec, spec.key) == "":
        names, partitioning = spec.key, None
        if spec.partition and _is_shared(context, erased, spec.key):  # such as the number of a line
            names, partitioning = (
                [*names, spec.partition.column],
                spec.partition.settings("column", "grain", "timezone"),
            )
        yield FollowedKey(columns=[as_erased(spec, name) for name in names], is_match=False, partitioning=partitioning)
    for match in dict.fromkeys(tuple(sorted(spec.lookups[name].match)) for name in context.lookups):
        if match and erased.isdisjoint(match) and _table_of(spec, list(match)) is not None:
            columns = [as_erased(spec, name) for name in match]
            yield FollowedKey(columns=columns, is_match=True, is_shared=_is_shared(context, erased, list(match)))


def _table_of(spec: Spec, names: list[str]) -> str | None:
    """The lookup whose copies have all the columns, or the empty name for the source's. None if no one table's do."""
    if all(spec.columns[name].expr or name in spec.read_columns for name in columns_behind(spec, names)):
        return ""
    lookups = {spec.columns[name].lookup if not spec.columns[name].aggregate else None for name in names}
    return lookups.pop() if len(lookups) == 1 else None


def _is_shared(context: RunContext, people: set[str], key: list[str]) -> bool:
    """Whether most of other people's values of the key that several staged rows have are those of several people."""
    good = [state.good for state in context.catalog.partitions().values() if state.good]
    share = min(_SAMPLED_ROWS / max(sum(staging.rows.written for staging in good), 1), 1)
    staged, samples = (
        StagedSearch(context),
        [pa.table({"key": pa.array([], pa.uint64()), "person": pa.array([], pa.uint64())})],
    )
    for rows in staged.parts({part.fingerprint for staging in good for part in staging.parts}, key):
        if {*key, *people} <= set(rows.column_names) and (erased := staged.erased(rows)) is not None:
            keys, persons = (row_hashes(rows, names, KEY_SEED) for names in (key, people))
            samples.append(pa.table({"key": keys, "person": persons}).filter((keys / 2.0**64 <= share) & ~erased))
    counts = pa.concat_tables(samples).group_by("key").aggregate([("person", "count"), ("person", "count_distinct")])
    several, people_each = (counts[name].to_numpy() > 1 for name in ("person_count", "person_count_distinct"))
    return bool(2 * people_each.sum() > several.sum())
