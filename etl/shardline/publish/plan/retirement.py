"""Takes erased tokens out of the vocabularies, and keeps them from getting an id again."""

from collections.abc import Mapping

from shardline.erasures.columns import erased_columns, erased_vocabularies
from shardline.erasures.records import Erasures
from shardline.formats.transform import Tokens
from shardline.profiles.tokens import without
from shardline.profiles.totals import Waiting
from shardline.publish.plan.inputs import PlanInputs
from shardline.spec import Spec


def without_retired(inputs: PlanInputs) -> dict[str, Tokens]:
    """The last release's vocabularies, with None in place of each token that the next one retires."""
    erasures, tokens = inputs.erasures, dict(inputs.tokens)
    for name, hashes in erasures.pending.retiring.items() if inputs.holds_erased else ():
        if name in tokens and (gone := set(erasures.among(filter(None, tokens[name].tokens), set(hashes)))):
            tokens[name] = Tokens.of([None if token in gone else token for token in tokens[name].tokens])
    return tokens


def without_erased(waiting: Mapping[str, Waiting], spec: Spec, erasures: Erasures) -> dict[str, Waiting]:
    """Other people's rows may still have an erased token, in a column that shares its vocabulary."""
    allowed, own = dict(waiting), erased_columns(spec, erasures)
    for vocabulary, hashes in erased_vocabularies(spec, erasures).items():
        for name in (name for name in spec.vocabularies[vocabulary] if name in waiting and own.get(name) != hashes):
            counts, values = waiting[name]
            allowed[name] = Waiting(without(counts, erasures.among(counts["token"].to_pylist(), hashes)), values)
    return allowed
