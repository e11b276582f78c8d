"""The keyword arguments of `dataset`, `batches` and `distribute`, checked."""

import importlib.util
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal

from shardline.errors import UsageError, suggest
from shardline.formats.manifest import TARGETS, Feature

# How many threads can run at once.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# `shardline-numpy` installs the reader without TensorFlow.


def require_tensorflow(name: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise UsageError(f"`{name}` needs TensorFlow, which is not installed. Run: pip install tensorflow")


ListForm = Literal["ragged", "padded", "sparse", "multi_hot"] | int
Lists = ListForm | Mapping[str, ListForm]
Names = str | Sequence[str]


@dataclass(frozen=True)
class ReadOptions:
    shuffle: bool | None = None
    seed: int = 0
    epochs: int | None = 1
    label: Names | None = None
    weight: str | None = None
    columns: Names | None = None
    lists: Lists = "ragged"
    images: Any = None
    drop_remainder: bool = False
    partitions: Names | None = None
    since: int | None = None
    start_step: int = 0
    resume: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    buffer_bytes: int = 64 * 2**20
    parallel_reads: int | None = None
    cache: bool | str | os.PathLike[str] = False
    verify: bool = False
    native: bool = False
    in_passes: bool = False
    """Whether `epochs` was left out. It is no keyword."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        known = [field.name for field in fields(cls) if field.name != "in_passes"]
        for key in keywords:
            if key not in known:
                raise UsageError(f"There is no argument {key!r}. {suggest(key, known)}")
        return cls(**keywords, in_passes="epochs" not in keywords)

    def __post_init__(self) -> None:
        checked_int("seed", self.seed, None)
        checked_int("start_step", self.start_step, 0)
        checked_int("buffer_bytes", self.buffer_bytes, 1)
        for name in ("epochs", "parallel_reads"):
            if getattr(self, name) is not None:
                checked_int(name, getattr(self, name), 1)
        if self.start_step and self.resume is not None:
            raise UsageError("`resume` holds its own step. Leave out `start_step`.")
        if not isinstance(self.cache, bool | str | os.PathLike) or "://" in str(self.cache):
            raise UsageError(f"cache is {self.cache!r}. Give True for memory, a local folder, or False.")


def known_names(names: Names, features: Iterable[str]) -> list[str]:
    found = [names] if isinstance(names, str) else list(names)
    for name in found:
        if name not in features:
            raise UsageError(f"The release has no feature {name!r}. {suggest(str(name), features)}")
    return found


def checked_int(name: str, value: Any, least: int | None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or (least is not None and int(value) < least):
        raise UsageError(f"{name} is {value!r}. Give a whole number{'' if least is None else f', {least} or more'}.")
    return int(value)


# The form in which a batch reaches the model, in NumPy and TensorFlow alike.

_FORMS = ("ragged", "padded", "sparse", "multi_hot")


class BatchFormat:
    """Which features a batch has, and how its lists, labels and weights come."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        columns: Names | None,
        label: Names | None,
        lists: Lists,
        weight: str | None,
    ) -> None:
        self._label, self._weight = label, weight
        self._labels = [] if label is None else known_names(label, features)
        targets = [*self._labels, *_checked_weight(features, weight, label)]
        unasked = [name for name, feature in features.items() if feature.role != "id"]
        chosen = unasked if columns is None else known_names(columns, features)
        if not chosen and not self._labels:
            raise UsageError("`columns` is empty. Name a feature, or leave it out to get all.")
        # A label or weight that was not asked for must not reach the model as an input.
        if label is not None and columns is None:
            chosen = [name for name in chosen if features[name].role not in TARGETS]
        self._inputs = [name for name in chosen if name not in targets]
        self.features = {name: features[name] for name in (*self._inputs, *targets)}
        ragged = [name for name, feature in features.items() if feature.ragged]
        forms = lists if isinstance(lists, Mapping) else dict.fromkeys(ragged, lists)
        for name in forms:
            if name not in ragged:
                raise UsageError(f"`lists` names {name!r}, which is not a ragged list. {suggest(name, ragged)}")
        for form in lists.values() if isinstance(lists, Mapping) else [lists]:
            if form not in _FORMS and not (isinstance(form, Integral) and form > 0):
                raise UsageError(f"lists is {form!r}. Give {', '.join(map(repr, _FORMS))} or a length to pad to.")
        self.lists = {name: form for name, form in forms.items() if name in self.features and form != "ragged"}
        """The lists that do not stay ragged."""
        for name, form in self.lists.items():
            if form == "multi_hot" and features[name].vocabulary_size is None:
                raise UsageError(
                    f"{name!r} holds no ids, so it cannot be 'multi_hot'. Give it a vocabulary in the spec, or give "
                    "`lists` as a dict that names the features to change."
                )

    def arranged(
        self,
        batch: Mapping[str, Any],
        listed: Callable[[Any, ListForm, Feature], Any],
        as_float32: Callable[[Any], Any],
    ) -> Any:
        """One batch as the model takes it. The two functions are those of the framework that holds it."""
        batch = {**batch, **{name: listed(batch[name], form, self.features[name]) for name, form in self.lists.items()}}
        inputs = {name: batch[name] for name in self._inputs}
        if self._label is None:
            return inputs
        label = batch[self._label] if isinstance(self._label, str) else {name: batch[name] for name in self._labels}
        return (inputs, label) if self._weight is None else (inputs, label, as_float32(batch[self._weight]))


def padding(feature: Feature) -> int | bytes:
    """What fills a list up to its length. A label's ids may begin at 0, so that cannot be its padding."""
    if feature.dtype == "string":
        return b""
    return -1 if feature.role == "label" and feature.vocabulary_size is not None else 0


def _checked_weight(features: Mapping[str, Feature], weight: str | None, label: Names | None) -> list[str]:
    if weight is None:
        return []
    if label is None or not isinstance(weight, str):
        raise UsageError("`weight` takes one name, and needs `label`: batches are then (features, label, weight).")
    feature = features[known_names(weight, features)[0]]
    if feature.shape or feature.dtype == "string" or feature.vocabulary_size:
        raise UsageError(
            f"{weight!r} is not one number a row, so it cannot be a weight. Declare one with `role: weight`."
        )
    return [weight]
