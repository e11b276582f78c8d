"""From the spec, the staged partitions and the last release to a list of work. It does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise, zip_longest
from typing import Any, NamedTuple

from shardline.formats.manifest import TARGETS, Manifest
from shardline.formats.transform import RULES, Derivation, Recipe
from shardline.gate.release import ReleaseContents
from shardline.publish.convert.item import ShardsBySplit, WorkItem, grouped, item_id, shards_by_item
from shardline.publish.plan.inputs import RECENT, PlanInputs, RefitRequest
from shardline.publish.recipe import Refit
from shardline.results import Anomaly
from shardline.spec.markers import request_markers
from shardline.spec.source import SqlSource
from shardline.store.records import Staging
from shardline.wording import Control, Message, counted, listed

# Divides the next release's shards into those that are reused and those that are to be written.

_FEW_PARTS = 100
_MANY_TOKENS = 50_000
_MOST_TOKENS = 2_000_000  # that a worker loads at once, at about 100 bytes each
_BYTES_A_TABLE = 2**28  # of staged values, whose tokens are loaded together
_BYTES_A_TOKEN = 10  # with fewer staged bytes for each token, loading all tokens would outlast the conversion


class Conversion(NamedTuple):
    item: WorkItem
    reason: str


@dataclass(frozen=True)
class ShardPlan:
    reused: dict[str, ShardsBySplit] = field(default_factory=dict)
    """For each of the release's items in their order, by id, the entries of the shards that it has already."""
    conversions: list[Conversion] = field(default_factory=list)


def _plan_shards(inputs: PlanInputs, recipe: Recipe, transform: str) -> ShardPlan:
    last, output, change = inputs.last, inputs.spec.output, inputs.change
    made = shards_by_item(last) if last else {}
    reused, conversions = {}, []
    # An erasure changes a few rows, so most splits of a changed item come to the same bytes, and keep their paths.
    forerunners = _by_partition(made) if inputs.holds_erased else {}
    for staging in inputs.contents.stagings:
        name = staging.partition
        groups = grouped(staging.parts, output)
        for parts, forerunner in zip_longest(groups, forerunners.get(name, [])[: len(groups)]):
            new_id = item_id(name, parts, transform, output)
            old_id = item_id(name, parts, last.transform.id, output) if last and inputs.refit else new_id
            earlier = made.get(old_id, {})
            reasons = change.outdated(earlier, parts) if change else {}
            kept = {split: shards for split, shards in earlier.items() if split not in reasons}
            reused[new_id] = change.carried_over(kept, new_id) if change else kept
            if reasons or not earlier:
                outdated = {split: earlier[split] for split in reasons} if earlier else forerunner or {}
                item = WorkItem.of(name, parts, transform, output, reused=list(kept), earlier=outdated)
                conversions.append(Conversion(item, next(iter(reasons.values()), _why_new(staging, last))))
    return ShardPlan(reused, _narrowed(conversions, recipe))


def _by_partition(made: Mapping[str, ShardsBySplit]) -> dict[str, list[ShardsBySplit]]:
    found: dict[str, list[ShardsBySplit]] = {}
    for shards in made.values():
        found.setdefault(next(iter(shards.values()))[0].partitions[0], []).append(shards)
    return found


def _narrowed(conversions: list[Conversion], recipe: Recipe) -> list[Conversion]:
    """Has the graph load only the tokens of these rows, where that pays."""
    parts = [part for item, _ in conversions for part in item.parts]
    tokens = sum(vocabulary.tokens for vocabulary in set(recipe.numbered.values()))
    if recipe.rules != RULES and any("tokenize" in keys for keys in recipe.columns.values()):
        return conversions  # only its graph knows the words that it makes
    size = sum(part.bytes for part in parts)
    if tokens <= _MANY_TOKENS or (
        tokens <= _MOST_TOKENS and (len(parts) > _FEW_PARTS or tokens <= size / _BYTES_A_TOKEN)
    ):
        return conversions
    least = _BYTES_A_TABLE // _FEW_PARTS  # since every item of a group names all its parts
    ends = accumulate(sum(max(part.bytes, least) for part in item.parts) for item, _ in conversions)
    narrowed = []
    for _, group in groupby(zip(ends, conversions, strict=True), lambda pair: pair[0] // _BYTES_A_TABLE):
        some = [conversion for _, conversion in group]
        among = {"among": [part.fingerprint for item, _ in some for part in item.parts]}
        narrowed += [Conversion(item.model_copy(update=among), reason) for item, reason in some]
    return narrowed


def _why_new(staging: Staging, last: Manifest | None) -> str:
    if last is None or staging.partition not in last.partitions:
        return "it is new"
    if last.partitions[staging.partition].fingerprint != staging.fingerprint:
        return "its rows or their splits changed"
    return "`output` changed"


# Tells of features that give nothing to learn from, cannot be served, keep causing refits, or stop growing.

_GIVEN = "at serving the caller must give the value, since"
_AT_FIT = "when the transform was fitted"
_FLAT = f"the training rows held one value or none {_AT_FIT}"
_ZERO = f"{_FLAT}, so every row gets 0. Check the source and `split`, or set `role: ignore`."
_UNSCALED = Message(f"{_FLAT}, so any other value is written unscaled, however large. ", Control("refit"), ".")
_ONE_BUCKET = f"{_FLAT}, so the buckets tell little apart. Check the source and `split`, or set `role: ignore`."
_NO_TOKEN = (
    f"no token got an id {_AT_FIT}, so every value counts as unseen. "
    "Check the source, `split` and `min_count`, or set `role: ignore`."
)
_OFTEN = 3


def _transform_notes(recipe: Recipe) -> list[str]:
    """One note for each kind of finding, with its columns."""
    found: dict[str, list[str]] = {}
    for name in recipe.written:
        if finding := _finding(recipe, name):
            found.setdefault(finding, []).append(name)
    notes = (Message(f"{listed(names, 8)}: ", finding) for finding, names in found.items())
    return [*notes, *serving_notes(recipe.columns, recipe.derivation)]


def _rebuilding_notes(inputs: PlanInputs, shards: ShardPlan) -> list[str]:
    """Names `refit: grow` where refits are frequent, and this one converts older rows for new tokens alone."""
    refits, change = inputs.recent_refits + 1, inputs.change
    if (
        refits < _OFTEN
        or inputs.holds_erased
        or inputs.request != RefitRequest()
        or change is None
        or change.everywhere
    ):
        return []
    again = [shard for item, _ in shards.conversions for found in item.earlier.values() for shard in found]
    grown = [name for name, size in change.sizes.items() if size > change.last_sizes[name]]
    if not again or not grown or inputs.spec.refit == "grow":
        return []
    releases = min(inputs.last.version if inputs.last else 0, RECENT) + 1
    return [
        f"{refits} of the last {releases} releases were refitted. This one converts "
        f"{counted(sum(shard.records for shard in again), 'older row')} again, for new tokens of {listed(grown)}. "
        "With `refit: grow`, tokens get their ids and only new rows are converted. See docs/concepts/increments.md."
    ]


def _full_notes(inputs: PlanInputs, recipe: Recipe) -> list[str]:
    """Under `refit: grow`, names the features whose vocabulary this release fills."""
    before = inputs.fitted.recipe.sizes if inputs.fitted else {}
    full = [
        name
        for name, vocabulary in recipe.numbered.items()
        if vocabulary.tokens == recipe.columns[name].get("top_k") and recipe.sizes[name] != before.get(name)
    ]
    note = (
        f"{listed(full)}: the vocabulary has reached `top_k`, so later tokens count as unseen. Raise it for more ids."
    )
    return [note] if full and inputs.spec.refit == "grow" else []


def _gap_notes(inputs: PlanInputs) -> list[str]:
    """Names the partitions without rows that the release's new ones leave between them and the others."""
    partitioning, contents = inputs.spec.partition, inputs.contents
    if partitioning is None or isinstance(inputs.spec.source, SqlSource):  # a warehouse's extract has said so
        return []
    released, gaps = inputs.last.partitions if inputs.last else {}, []
    for pair in pairwise(sorted({*contents.partitions, *contents.blocked})):
        if pair[1] not in released and pair[1] not in contents.blocked and not partitioning.follows(*pair):
            before, after = (partitioning.window_named(name) for name in pair)
            assert before
            assert after
            ends = [partitioning.window_at(before.end).name, partitioning.before(after, 1)[0].name]
            gaps.append(" to ".join(dict.fromkeys(ends)))
    return [f"There are no rows for {listed(gaps)}. If some are missing, deliver them."] if gaps else []


def _empty_split_notes(inputs: PlanInputs) -> list[str]:
    split = inputs.spec.split
    if split is None or split.column:
        return []
    wanted = ["train", *split.dates] if split.dates else [name for name, weight in split.weights.items() if weight]
    empty = [name for name in wanted if not any(staging.count(name) for staging in inputs.contents.stagings)]
    return [f"The {name} split has no rows. Check `split.{'dates' if split.dates else 'hash'}`." for name in empty]


def serving_notes(inputs: Mapping[str, Mapping[str, Any]], derivation: Derivation | None) -> list[str]:
    """Names the derived columns that a request must hold. `inputs` has the keys of each input of the graph."""
    wanted = [name for name, keys in inputs.items() if keys.get("role") not in (*TARGETS, "id")]
    if derivation is None:
        derived = [name for name in wanted if "expr" in inputs[name]]
        cause = f"{listed(derived, 8)}: {_GIVEN} the transform was fitted without the `expr`. "
        return [Message(cause, Control("refit"), ".")] if derived else []
    sources = derivation.sources(inputs)
    for name in wanted:
        wanted += [source for source in sources.get(name, []) if source not in wanted]
    return [
        f"{name}: {_GIVEN} its `expr` uses {part}, which is outside the subset that the graph computes. "
        "See docs/reference/expressions.md."
        for name, part in derivation.given.items()
        if name in wanted
    ]


def _finding(recipe: Recipe, name: str) -> str | None:
    transform = recipe.columns[name].get("transform")
    if transform == "vocabulary":
        return None if recipe.numbered[name].tokens else _NO_TOKEN
    scale = recipe.scales.get(name)
    if scale is None or scale.min != scale.max:
        return None
    if transform == "bucketize":
        return _ONE_BUCKET
    if transform not in ("zscore", "minmax") or scale.unit:
        return None
    return _UNSCALED if scale.unit is None else _ZERO


@dataclass(frozen=True)
class Plan:
    last: Manifest | None
    contents: ReleaseContents
    refit: Refit | None = None
    transform: str = ""
    """The id of the release's transform."""
    shards: ShardPlan = field(default_factory=ShardPlan)
    notes: list[str] = field(default_factory=list)
    held: str | None = None
    """Why a release that is due is not made."""
    supersedes: bool = False
    """Whether the last release may not stay the newest, even if nothing else has changed."""

    @property
    def has_rows(self) -> bool:
        return bool(self.shards.reused)

    @property
    def convert(self) -> dict[str, str]:
        """Each partition that has work, and why."""
        return {item.partition: reason for item, reason in self.shards.conversions}

    @property
    def anomalies(self) -> list[Anomaly]:
        """Those of the partitions that the release adds or changes."""
        released = self.last.partitions if self.last else {}
        return [
            anomaly
            for staging in self.contents.stagings
            if staging.partition not in released or released[staging.partition].fingerprint != staging.fingerprint
            for anomaly in staging.anomalies
        ]

    @property
    def removed(self) -> list[str]:
        held = self.contents.partitions
        return [name for name in self.last.partitions if name not in held] if self.last else []

    @property
    def changed_lookups(self) -> list[str]:
        """Those whose embedded table is new, or of which the last release names a forgotten drop."""
        last = (self.last.lookups if self.last else None) or {}
        return [name for name, lookup in self.contents.lookups.items() if lookup.replaces(last.get(name))]

    @property
    def publishes(self) -> bool:
        if not self.has_rows:
            return False
        if self.last is None or self.refit or self.convert or self.changed_lookups or self.supersedes:
            return True
        return self.contents.unassigned != self.last.unassigned or not self.contents.same_partitions(self.last)


def build_plan(inputs: PlanInputs) -> Plan:
    """A pure function, so `plan` and `publish` cannot differ."""
    last, contents = inputs.last, inputs.contents
    held = inputs.verdict.message if inputs.verdict and inputs.verdict.blocks else None
    if held or not contents.publishable:
        return Plan(last, contents, notes=inputs.notes, held=held)
    if refit := inputs.refit:
        transform, recipe = refit.recipe.id, refit.recipe
    else:
        assert inputs.fitted, "a first release is always fitted"
        transform, recipe = inputs.fitted.id, inputs.fitted.recipe
    shards = _plan_shards(inputs, recipe, transform)
    notes = [*inputs.notes, *([inputs.verdict.message] if inputs.verdict else []), *_transform_notes(recipe)]
    notes += _gap_notes(inputs) + _empty_split_notes(inputs)
    notes += _rebuilding_notes(inputs, shards) + _full_notes(inputs, recipe)
    reads_otherwise = bool(last and inputs.edited and last.null_values not in (None, request_markers(inputs.spec)))
    return Plan(last, contents, refit, transform, shards, notes, supersedes=inputs.holds_erased or reads_otherwise)
