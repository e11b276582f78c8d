"""What the ledger has of each lookup, and which of them have changed for a partition."""

from collections.abc import Mapping

from shardline.dataset.ledger import counting_drops, entries_of
from shardline.dataset.revocations import Revocations
from shardline.dataset.runs import RunContext
from shardline.errors import UsageError
from shardline.lookups.state import LookupState
from shardline.spec import Spec
from shardline.store.records import Drop

MAX_EMBEDDED_ROWS = 1_000_000
MAX_EMBEDDED_BYTES = 100_000_000


def lookup_states(context: RunContext, ledger: list[Drop], revocations: Revocations) -> dict[str, LookupState]:
    """`ledger` is `Catalog.ledger`."""
    states = {}
    for name, source in context.lookups.items():
        drops = counting_drops(entries_of(context.of_lookup(name), ledger).values())
        unreadable = {drop.id: drop for drop in drops if drop.settings != source.settings(drop.name)}
        states[name] = LookupState(
            drops=[drop for drop in drops if drop.id not in unreadable],
            unreadable=list(unreadable.values()),
            tombstones=revocations.of_lookup(name),
        )
    return states


def check_embeddable(spec: Spec, lookups: Mapping[str, LookupState]) -> None:
    for name, state in lookups.items():
        if spec.lookups[name].embed and (state.rows > MAX_EMBEDDED_ROWS or state.bytes > MAX_EMBEDDED_BYTES):
            raise UsageError(
                f"{spec.file}: lookups.{name}.embed: the table is too large to embed. It has {state.rows:,} rows and "
                f"{state.bytes / 1e6:,.0f} MB of values, and the limits are {MAX_EMBEDDED_ROWS:,} rows and "
                f"{MAX_EMBEDDED_BYTES / 1e6:.0f} MB. Remove `embed`, and give its columns at serving."
            )
