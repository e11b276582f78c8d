"""The form in which a batch reaches the model."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import tensorflow as tf

from shardline.errors import UsageError, suggest
from shardline.formats.manifest import TARGETS, Feature
from shardline.reader.core.options import ListForm, Lists, Names, known_names
from shardline.reader.image.batch import ImageSteps, Steps

_FORMS = ("ragged", "padded", "sparse", "multi_hot")


class BatchFormat:
    """Which features a batch has, and how its images, lists, labels and weights come."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        columns: Names | None,
        label: Names | None,
        lists: Lists,
        images: Steps | None = None,
        weight: str | None = None,
    ) -> None:
        self._label, self._weight = label, weight
        self._labels = [] if label is None else known_names(label, features)
        targets = [*self._labels, *_checked_weight(features, weight, label)]
        chosen = list(features) if columns is None else known_names(columns, features)
        if not chosen and not self._labels:
            raise UsageError("`columns` is empty. Name a feature, or leave it out to get all.")
        # A label or weight that was not asked for must not reach the model as an input.
        if label is not None and columns is None:
            chosen = [name for name in chosen if features[name].role not in TARGETS]
        self._inputs = [name for name in chosen if name not in targets]
        self.features = {name: features[name] for name in (*self._inputs, *targets)}
        self._images = None if images is None else ImageSteps(features, self.features, images)
        if self._images:
            self.features |= self._images.needs
        ragged = [name for name, feature in features.items() if feature.ragged]
        forms = lists if isinstance(lists, Mapping) else dict.fromkeys(ragged, lists)
        for name in forms:
            if name not in ragged:
                raise UsageError(f"`lists` names {name!r}, which is not a ragged list. {suggest(name, ragged)}")
        for form in lists.values() if isinstance(lists, Mapping) else [lists]:
            if form not in _FORMS and not (isinstance(form, Integral) and form > 0):
                raise UsageError(f"lists is {form!r}. Give {', '.join(map(repr, _FORMS))} or a length to pad to.")
        self.lists = {name: form for name, form in forms.items() if name in self.features}
        for name, form in self.lists.items():
            if form == "multi_hot" and features[name].vocabulary_size is None:
                raise UsageError(
                    f"{name!r} holds no ids, so it cannot be 'multi_hot'. Give it a vocabulary in the spec, or give "
                    "`lists` as a dict that names the features to change."
                )

    def __call__(self, features: Mapping[str, Any], key: tf.Tensor | None = None) -> Any:
        """Arranges one batch. `key` seeds the random image steps."""
        if self._images:
            features = self._images(features, tf.zeros([3], tf.int64) if key is None else key)
        formed = {
            name: _listed(features[name], self.lists.get(name, "ragged"), feature)
            for name, feature in self.features.items()
        }
        inputs = {name: formed[name] for name in self._inputs}
        if self._label is None:
            return inputs
        label = formed[self._label] if isinstance(self._label, str) else {n: formed[n] for n in self._labels}
        return (inputs, label) if self._weight is None else (inputs, label, tf.cast(formed[self._weight], tf.float32))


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


def _listed(tensor: Any, form: ListForm, feature: Feature) -> Any:
    if form == "ragged":
        return tensor
    if form == "sparse":
        return tensor.to_sparse()
    if form == "multi_hot":
        # A label that has no id is -1 at serving.
        places = tf.boolean_mask(tf.stack([tensor.value_rowids(), tensor.values], axis=1), tensor.values >= 0)
        counts = tf.scatter_nd(places, tf.ones(tf.shape(places)[:1]), [tensor.nrows(), feature.vocabulary_size])
        return tf.ensure_shape(tf.minimum(counts, 1.0), [tensor.shape[0], feature.vocabulary_size])
    return tensor.to_tensor(shape=[tensor.shape[0], None if form == "padded" else form, *tensor.shape[2:]])
