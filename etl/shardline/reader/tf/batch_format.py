"""The form in which a batch reaches the model."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import tensorflow as tf

from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Feature
from shardline.reader.core.options import ListForm, Lists, Names, known_names
from shardline.reader.image.batch import ImageSteps, Steps


class BatchFormat:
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
        if label is not None and columns is None:
            chosen = [name for name in chosen if features[name].role != "label"]
        self._inputs = [name for name in chosen if name not in self._labels]
        self.features = {name: features[name] for name in (*self._inputs, *self._labels)}
        self._images = None if images is None else ImageSteps(features, self.features, images)
        if self._images:
            self.features |= self._images.needs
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
        """Arranges one batch. `key` seeds the random image steps."""
        if self._images:
            features = self._images(features, tf.zeros([3], tf.int64) if key is None else key)
        formed = {name: _listed(features[name], self.lists.get(name, "ragged")) for name in self.features}
        inputs = {name: formed[name] for name in self._inputs}
        if self._label is None:
            return inputs
        return inputs, formed[self._label] if isinstance(self._label, str) else {n: formed[n] for n in self._labels}


def _listed(tensor: Any, form: ListForm) -> Any:
    if form == "ragged":
        return tensor
    if form == "sparse":
        return tensor.to_sparse()
    return tensor.to_tensor(shape=[tensor.shape[0], None if form == "padded" else form, *tensor.shape[2:]])
