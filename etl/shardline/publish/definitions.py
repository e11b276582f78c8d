"""Keeps, from release to release, which spec defines each feature that has been edited. The reader has no specs."""

from shardline.dataset.dataset import Dataset
from shardline.formats.manifest import Definition, Manifest
from shardline.publish.plan.compatibility import redefined_features


def next_definitions(dataset: Dataset, last: Manifest | None, spec_id: str) -> dict[str, list[Definition]] | None:
    """Those of the release that follows `last`. A feature whose edit is undone has its earlier spec again."""
    if last is None or last.spec == spec_id:
        return last.definitions if last else None
    history, needs, definitions = dataset.catalog.history, dataset.fitted(last).needs, dict(last.definitions or {})
    new = history.spec(spec_id).spec
    for name in redefined_features(history.spec_of(last), new, needs):
        earlier = definitions.get(name, [Definition(0, last.spec or "")])
        specs = ((one.spec, history.spec(one.spec).spec) for one in earlier)
        alike = (found for found, old in specs if old and not redefined_features(old, new, {name: needs[name]}))
        definitions[name] = [*earlier, Definition(last.version + 1, next(alike, spec_id))]
    return definitions or None
