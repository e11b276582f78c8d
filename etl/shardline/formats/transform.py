"""The model of `transform.json`: what a transform was fitted to, and what its graph takes and gives."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from shardline.errors import DataError
from shardline.formats.digest import digest
from shardline.formats.manifest import Feature, known_fields
from shardline.formats.values import Dtype

RULES = 1
"""The version of the built-in graph's rules. Raise it with a change that gives a staged value another feature."""


@dataclass(frozen=True)
class Scale:
    """A column's training statistics."""

    mean: float
    std: float
    min: float
    max: float
    boundaries: list[float] = field(default_factory=list)
    unit: float | None = None
    """What `zscore` and `minmax` divide by where the values have no spread. 0 turns every value into 0.

    A transform that was fitted without it divides by 1. Without a transform, 0 says that there were no values.
    """


@dataclass(frozen=True)
class Vocabulary:
    file: str
    """A JSON list of its tokens, as text, in the transform's folder. It has null for one that was erased."""
    reserved: int
    """How many ids come before the first token."""
    tokens: int
    sha256: str


@dataclass(frozen=True)
class Tokens:
    """A vocabulary's tokens, in the order of their ids. None keeps the place of one that was retired."""

    content: bytes = field(repr=False)
    """That of its file, which takes a sixth of the memory of a list."""
    count: int

    @classmethod
    def of(cls, tokens: Sequence[str | None]) -> "Tokens":
        return cls(json.dumps(tokens, ensure_ascii=False, separators=(",", ":")).encode(), len(tokens))

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def tokens(self) -> list[str | None]:
        """Parsed anew each time."""
        return json.loads(self.content)

    def extended(self, more: "Tokens") -> "Tokens":
        if not (self.count and more.count):
            return self if self.count else more
        return Tokens(b",".join([memoryview(self.content)[:-1], more.content[1:]]), self.count + more.count)

    def begins_with(self, other: "Tokens") -> bool:
        return not other.count or self.content.startswith(memoryview(other.content)[:-1])

    def keeps_ids_of(self, earlier: "Tokens") -> bool:
        return self.begins_with(earlier) or keeps_ids(earlier.tokens, self.tokens)

    def after(self, count: int) -> list[str | None]:
        return self.tokens[count:] if count < self.count else []


@dataclass(frozen=True)
class Derivation:
    """How serving comes by the inputs that have an `expr`, or come from a lookup with `embed`."""

    reads: dict[str, list[str]]
    """For each column that `derive_fn` computes, the columns that its function takes."""
    given: dict[str, str]
    """For each that the caller must give, what puts its expression outside the subset."""
    columns: dict[str, dict[str, Any]]
    """The spec's keys for the columns that expressions and those lookups read, and that are no input of the graph."""
    engine: str = ""
    """The version of DuckDB, whose time zones and letter case the functions hold."""
    embedded: dict[str, list[str]] | None = None
    """For each lookup with `embed`, our columns in the order of its keys. Its table belongs to the release."""

    def sources(self, inputs: Mapping[str, Mapping[str, Any]]) -> dict[str, list[str]]:
        """For each column that serving derives or looks up, the columns that it needs. `inputs` are the graph's."""
        embedded = self.embedded or {}
        lookups = {name: keys.get("lookup") for name, keys in {**inputs, **self.columns}.items()}
        return self.reads | {name: embedded[lookup] for name, lookup in lookups.items() if lookup in embedded}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a transform's graph."""

    columns: dict[str, dict[str, Any]]
    """The spec's keys for each input of the graph."""
    timezone: str
    preprocess: str | None
    """A fingerprint of the user's `preprocess` function."""
    training: str
    """A fingerprint of the training rows."""
    scales: dict[str, Scale]
    vocabularies: dict[str, Vocabulary]
    numbering: dict[str, str]
    """Each column's vocabulary. This and `vocabularies` keep columns that have left the spec, in case they return."""
    derivation: Derivation | None = None
    """None if there is no such input or lookup, or if the transform was fitted by a version that served none."""
    generation: int | None = None
    """How often `--refit` has run `preprocess` anew, whose libraries and data files no fingerprint covers."""
    rules: int | None = None
    """The `RULES` by which the graph was built. Without any, a null stays NaN, only spaces and signs end words, and an
    image keeps its metadata.
    """
    corrected: list[str] | None = None
    """The columns of which some rows got other values when the graph was built again under newer rules."""

    @cached_property
    def id(self) -> str:
        """The transform's id. A field that is added must stay out of it while it has its default."""
        document = asdict(self, dict_factory=_members)
        for scale in document["scales"].values():
            if not scale["boundaries"]:
                del scale["boundaries"]
        return digest(document)

    @property
    def graph(self) -> "Recipe":
        """What stays while a transform only takes over another's graph."""
        return replace(self, vocabularies={}, scales={})

    @property
    def written(self) -> list[str]:
        """The columns that become features."""
        return [name for name, settings in self.columns.items() if settings.get("role") != "ignore"]

    @property
    def numbered(self) -> dict[str, Vocabulary]:
        """The features that have a vocabulary."""
        names = (name for name in self.written if self.columns[name].get("transform") == "vocabulary")
        return {name: self.vocabularies[self.numbering[name]] for name in names}

    @property
    def sizes(self) -> dict[str, int]:
        """How many ids each of those has."""
        return {name: vocabulary.reserved + vocabulary.tokens for name, vocabulary in self.numbered.items()}

    def ids(self, tokens: Mapping[str, Tokens]) -> dict[str, list[str | None]]:
        """For each of those, a list whose index is the id."""
        return {
            name: [*[None] * vocabulary.reserved, *tokens[self.numbering[name]].tokens]
            for name, vocabulary in self.numbered.items()
        }


@dataclass(frozen=True)
class GraphInput:
    type: str
    """The column's type in the spec."""
    dtype: Dtype
    shape: list[int | None]

    @property
    def is_file(self) -> bool:
        """Whether it is staged as a path, and reaches the graph as the file's bytes."""
        return self.type == "image"


@dataclass(frozen=True)
class FittedTransform:
    """A recipe, and what building its graph showed."""

    id: str
    recipe: Recipe
    inputs: dict[str, GraphInput]
    features: dict[str, Feature]
    needs: dict[str, list[str]]
    """The inputs that each feature is computed from."""
    analyzed: list[str]
    """The inputs that the user's analyzers read."""
    reasons: list[str]
    """Why it was fitted."""
    run: str
    own: list[str] | None = None
    """The features that the user's function gives, which may take the place of a column's."""

    @property
    def file_inputs(self) -> list[str]:
        return [name for name, graph_input in self.inputs.items() if graph_input.is_file]

    def dumps(self) -> str:
        return json.dumps(asdict(self, dict_factory=_members), ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | bytes, origin: str) -> "FittedTransform":
        """Parses a `transform.json`. `origin` names it in errors."""
        try:
            raw = json.loads(text)
            derivation = raw["recipe"].get("derivation")
            recipe = known_fields(
                Recipe,
                raw["recipe"],
                scales=_each(Scale, raw["recipe"]["scales"]),
                vocabularies=_each(Vocabulary, raw["recipe"]["vocabularies"]),
                derivation=derivation and known_fields(Derivation, derivation),
            )
            inputs, features = _each(GraphInput, raw["inputs"]), _each(Feature, raw["features"])
            return known_fields(cls, raw, recipe=recipe, inputs=inputs, features=features)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{origin} is damaged ({type(error).__name__}: {error}). Restore it from a backup, or run "
                "`shardline verify --repair`."
            ) from None


def keeps_ids(old: Sequence[str | None], new: Sequence[str | None]) -> bool:
    """Whether every token of the one has its place in the other, unless it was retired."""
    start = new[: len(old)]
    if start == old:
        return True
    if len(start) < len(old):
        return False
    replaced = {before: after for before, after in zip(old, start, strict=True) if before != after}
    return all(after is None for after in replaced.values()) and replaced.keys().isdisjoint(new)


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A record's fields, without the optional ones that are not set."""
    optional = ("unit", "derivation", "embedded", "generation", "rules", "corrected", "cut", "own")
    return {key: value for key, value in pairs if value is not None or key not in optional}


def _each(cls: type[Any], raw: Mapping[str, Any]) -> dict[str, Any]:
    return {name: known_fields(cls, value) for name, value in raw.items()}
