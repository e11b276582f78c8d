"""The hash of a partition's drops, and how stagings come by the present form of their keys."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

from shardline.catalog import PartitionState
from shardline.dataset.runs import RunContext
from shardline.formats.digest import digest
from shardline.spec import Column, Spec
from shardline.spec.base import BUILD, PARSE, STEP_VERSIONS
from shardline.spec.images import ImagesSource
from shardline.spec.source import CellOptions, FileSource, SourceSection
from shardline.store.records import Drop, Staging

_FIRST_PARSING_KEYS = (
    *("type", "from_", "optional", "null_values", "format", "map", "shape", "max_length", "cut", "separator"),
    *("path", "mode", "max_side", "max_pixels"),
)


def drops_key(settings: str, drops: Iterable[Drop], rules: tuple[str, ...] = (), version: int | None = None) -> str:
    """The version and the `rules` are no part of the settings, so a blocked partition keeps its last good rows."""
    return _drops_key(version or STEP_VERSIONS[BUILD], settings, rules, *_contents(drops))


class FirstKeys:
    """Knows the stagings that version 0.1 made under the present settings, whose hash had another form.

    Without this, every partition would be due after the upgrade, and a blocked one would lose its last good rows.
    """

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._has_same_null_rules = cache(self._compare_null_rules)
        self.found: dict[str, dict[str, str]] = {}

    def rekeyed(
        self, state: PartitionState, settings: str, starts: Mapping[str, int | None], drops: list[Drop]
    ) -> PartitionState:
        def rekey(staging: Staging) -> Staging:
            if staging.settings == settings or staging.settings != digest(self._shared, starts):
                return staging
            if not self._has_same_null_rules(staging.run):
                return staging
            is_current = staging.inputs == digest(staging.settings, _contents(drops))
            keys = {"settings": settings, "inputs": drops_key(settings, drops, version=1) if is_current else ""}
            self.found[staging.id] = keys
            return staging.model_copy(update=keys)

        attempt, good = rekey(state.attempt), state.good and rekey(state.good)
        return state if attempt is state.attempt and good is state.good else replace(state, attempt=attempt, good=good)

    def _compare_null_rules(self, run_id: str) -> bool:
        """The first form missed the keys that decide whether a null list is kept, so the stored spec has to tell."""
        lists = {name: column for name, column in self._context.spec.columns.items() if column.is_list}
        history = self._context.catalog.history
        stored = history.spec_of(history.runs([run_id]).get(run_id)).get("columns", {}) if lists else {}
        return all(
            Column.model_construct(**stored[n]).null_rule == c.null_rule for n, c in lists.items() if n in stored
        )

    @cached_property
    def _shared(self) -> str:
        spec, suite = self._context.spec, self._context.suite
        parsing = {
            "columns": {name: column.settings(*_FIRST_PARSING_KEYS) for name, column in spec.read_columns.items()},
            "partition": spec.partition and spec.partition.settings("column", "grain", "timezone"),
        }
        optional = {
            "lookups": {name: _first_joining(spec, name) for name in spec.lookups},
            "weights": [name for name, column in spec.columns.items() if column.role == "weight"],
        }
        rules = {name: column.null_rule.removesuffix("_elements") for name, column in spec.columns.items()}
        settings = spec.settings("where", "key", "order_by", "max_quarantined") | {
            **{key: value for key, value in optional.items() if value},
            "source": _first_reading(spec.source),
            "parsing": parsing,
            "derived": [[name, c.settings("expr", *_FIRST_PARSING_KEYS)] for name, c in spec.columns.items() if c.expr],
            "nulls": {name: rule for name, rule in rules.items() if rule != "fill"},
            "split": spec.split and spec.split.settings("hash", "weights", "column"),
        }
        return digest(settings, suite and suite.fingerprint)


def _first_joining(spec: Spec, name: str) -> dict[str, Any]:
    lookup, as_of = spec.lookups[name], spec.lookups[name].as_of
    return lookup.settings("match", "format", "max_unmatched") | {
        "source": _first_reading(lookup.source),
        "as_of": as_of and [as_of.settings("column", "time", "last", "ties"), as_of.delay_micros, as_of.within_micros],
        "columns": {key: column.settings(*_FIRST_PARSING_KEYS) for key, column in spec.looked_up(name).items()},
    }


def _first_reading(source: SourceSection) -> list[Any]:
    is_whole = isinstance(source, FileSource | ImagesSource)
    return [source.kind, source.settings_of(PARSE) if is_whole else source.settings(*CellOptions.model_fields)]


def _contents(drops: Iterable[Drop]) -> list[tuple[str | None, ...]]:
    return [(drop.name, drop.copy_sha256, drop.settings, drop.images) for drop in drops]


@lru_cache(2**17)  # a run asks for every partition several times
def _drops_key(version: int, settings: str, rules: tuple[str, ...], *drops: tuple[str | None, ...]) -> str:
    return digest(version, settings, drops, *rules)
