"""The keyword arguments of `dataset`, `batches` and `distribute`, and the form that they give a batch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal, TypedDict

import tensorflow as tf

from shardline.errors import UsageError, suggest
from shardline.manifest import Feature
from shardline.reader.pictures import Pictures, Steps

ListForm = Literal["ragged", "padded", "sparse"] | int
Lists = ListForm | Mapping[str, ListForm]
Names = str | Sequence[str]


class Keywords(TypedDict, total=False):
    """`Options`, for type checkers and editors."""

    shuffle: bool | None
    seed: int
    epochs: int | None
    label: Names | None
    columns: Names | None
    lists: Lists
    images: Steps | None
    drop_remainder: bool
    partitions: Names | None
    since: int | None
    start_step: int
    resume: Mapping[str, Any] | None
    buffer_bytes: int
    parallel_reads: int | None
    cache: bool | str | os.PathLike[str]
    verify: bool


@dataclass(frozen=True)
class Options:
    shuffle: bool | None = None
    seed: int = 0
    epochs: int | None = 1
    label: Names | None = None
    columns: Names | None = None
    lists: Lists = "ragged"
    images: Steps | None = None
    drop_remainder: bool = False
    partitions: Names | None = None
    since: int | None = None
    start_step: int = 0
    resume: Mapping[str, Any] | None = None
    buffer_bytes: int = 64 * 2**20
    parallel_reads: int | None = None
    cache: bool | str | os.PathLike[str] = False
    verify: bool = False

    @classmethod
    def of(cls, keywords: Keywords) -> "Options":
        known = [field.name for field in fields(cls)]
        for key in keywords:
            if key not in known:
                raise UsageError(f"There is no argument {key!r}. {suggest(key, known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        whole("seed", self.seed, None)
        whole("start_step", self.start_step, 0)
        whole("buffer_bytes", self.buffer_bytes, 1)
        for name in ("epochs", "parallel_reads"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name), 1)
        if self.start_step and self.resume is not None:
            raise UsageError("`resume` holds its own step. Leave out `start_step`.")
        if not isinstance(self.cache, bool | str | os.PathLike) or "://" in str(self.cache):
            raise UsageError(f"cache is {self.cache!r}. Give True for memory, a local folder, or False.")


class Form:
    """Which features a batch has, and how its images, lists and labels come."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        columns: Names | None,
        label: Names | None,
        lists: Lists,
        images: Steps | None = None,
    ) -> None:
        self._label = label
        self._labels = [] if label is None else known_names(label, features)
        chosen = list(features) if columns is None else known_names(columns, features)
        if not chosen and not self._labels:
            raise UsageError("`columns` is empty. Name a feature, or leave it out to get all.")
        # A label that was not asked for must not reach the model as an input.
        leaks = label is not None and columns is None
        self._inputs = [n for n in chosen if n not in self._labels and not (leaks and features[n].role == "label")]
        self.features = {name: features[name] for name in (*self._inputs, *self._labels)}
        self._pictures = None if images is None else Pictures(features, self.features, images)
        self.features |= self._pictures.needs if self._pictures else {}
        ragged = [name for name, feature in features.items() if feature.ragged]
        forms = lists if isinstance(lists, Mapping) else dict.fromkeys(ragged, lists)
        for name in forms:
            if name not in ragged:
                raise UsageError(f"`lists` names {name!r}, which is not a ragged list. {suggest(name, ragged)}")
        for form in lists.values() if isinstance(lists, Mapping) else [lists]:
            if form not in ("ragged", "padded", "sparse") and not (isinstance(form, Integral) and form > 0):
                raise UsageError(f"lists is {form!r}. Give 'ragged', 'padded', 'sparse' or a length to pad to.")
        self.lists = {name: form for name, form in forms.items() if name in self.features}

    def __call__(self, features: Mapping[str, Any], key: tf.Tensor | None = None) -> Any:
        """`key` seeds the random image steps."""
        if self._pictures:
            features = self._pictures(features, tf.zeros([3], tf.int64) if key is None else key)
        formed = {name: _listed(features[name], self.lists.get(name, "ragged")) for name in self.features}
        inputs = {name: formed[name] for name in self._inputs}
        if self._label is None:
            return inputs
        return inputs, formed[self._label] if isinstance(self._label, str) else {n: formed[n] for n in self._labels}


def known_names(names: Names, features: Iterable[str]) -> list[str]:
    found = [names] if isinstance(names, str) else list(names)
    for name in found:
        if name not in features:
            raise UsageError(f"The release has no feature {name!r}. {suggest(str(name), features)}")
    return found


def whole(name: str, value: Any, least: int | None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or (least is not None and int(value) < least):
        raise UsageError(f"{name} is {value!r}. Give a whole number{'' if least is None else f', {least} or more'}.")
    return int(value)


def _listed(tensor: Any, form: ListForm) -> Any:
    if form == "ragged":
        return tensor
    if form == "sparse":
        return tensor.to_sparse()
    return tensor.to_tensor(shape=[tensor.shape[0], None if form == "padded" else form, *tensor.shape[2:]])
