"""A release: the one object that a training or serving job uses."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from shardline.errors import UsageError
from shardline.formats.manifest import Feature, Manifest
from shardline.reader.core.folder import Folder, find_release, read_vocabulary
from shardline.reader.core.options import Lists, Names, ReadOptions, checked_int, known_names, require_tensorflow
from shardline.reader.core.order import Division
from shardline.reader.core.reading import Reading, selected
from shardline.reader.core.stream import ArrayPipeline

if TYPE_CHECKING:
    import tensorflow as tf

    from shardline.reader.image.steps import Steps
    from shardline.reader.pytorch import Loader
    from shardline.reader.serving.transform import ServingTransform
    from shardline.reader.tf.pipeline import DatasetPipeline
    from shardline.reader.tf.threaded import ImageArrayPipeline

_COUNTED_AT_ONCE = 16_384

# What `Release.batches` returns.


class Batches:
    """One worker's batches as NumPy arrays. It can be iterated more than once, and pickled."""

    def __init__(self, reading: Reading, worker: int) -> None:
        if reading.options.native:
            raise UsageError("`native` makes a tf.data.Dataset. Call `dataset`, or leave it out.")
        self._reading, self._worker = reading, worker
        self._pipeline = _array_pipeline(reading, worker)
        if "sparse" in self._pipeline.format.lists.values():
            raise UsageError("NumPy has no sparse arrays. Give lists='ragged', 'padded' or a length.")
        reading.mark(self)

    def __len__(self) -> int:
        if (length := self._reading.length(self._worker)) is None:
            raise TypeError("Batches with epochs=None are endless, and have no length.")
        return length

    def __iter__(self) -> Iterator[Any]:
        return iter(self._pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy begins with an empty cache."""
        return Batches, (self._reading, self._worker)


def _array_pipeline(reading: Reading, worker: int) -> ArrayPipeline | ImageArrayPipeline:
    if reading.options.images is None:
        return ArrayPipeline(reading, worker)
    from shardline.reader.tf.threaded import ImageArrayPipeline

    return ImageArrayPipeline(reading, worker)


class ReadKeywords(TypedDict, total=False):
    """The keyword arguments of `dataset`, `batches` and `distribute`, for type checkers and editors."""

    shuffle: bool | None
    seed: int
    epochs: int | None
    label: Names | None
    weight: str | None
    columns: Names | None
    lists: Lists
    images: Steps | None
    drop_remainder: bool
    partitions: Names | None
    since: int | None
    start_step: int
    resume: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    buffer_bytes: int
    parallel_reads: int | None
    cache: bool | str | os.PathLike[str]
    verify: bool
    native: bool


class FeatureEntry(dict[str, Any]):
    """A feature as the manifest has it. Its keys are attributes too."""

    dtype: str
    shape: list[int | None]
    role: str
    vocabulary_size: int | None
    content: str | None
    cut: str | None

    def __init__(self, feature: Feature) -> None:
        super().__init__({key: value for key, value in vars(feature).items() if value is not None})
        vars(self).update(vars(feature))
        self.ragged = feature.ragged


class Release:
    """Made by `open_release`. docs/reference/python.md describes the keyword arguments."""

    def __init__(self, folder: Folder, manifest: Manifest, pinned: bool) -> None:
        self._folder = folder
        self._manifest = manifest
        self._pinned = pinned
        self.version = manifest.version
        self.features = {name: FeatureEntry(feature) for name, feature in manifest.features.items()}
        self.splits = {name: split.records for name, split in manifest.splits.items()}
        self.partitions = list(manifest.partitions)

    def __repr__(self) -> str:
        return f"<Release {self._folder.url}@{self.version}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the transform again, if it needs it."""
        return Release, (self._folder, self._manifest, self._pinned)

    def dataset(
        self, split: str, batch_size: int | None, *, worker: tuple[int, int] = (0, 1), **keywords: Unpack[ReadKeywords]
    ) -> tf.data.Dataset:
        """One worker's batches: dicts of tensors, (features, label) with `label`, and a weight too with `weight`.

        `worker` is (index, count).
        """
        index, workers = _worker(worker)
        return _pipeline(self._reading(split, batch_size, workers, keywords, processes=workers)).dataset(index)

    def batches(
        self, split: str, batch_size: int | None, *, worker: tuple[int, int] = (0, 1), **keywords: Unpack[ReadKeywords]
    ) -> Batches:
        """The batches of `dataset`, as NumPy arrays. Only `images` needs TensorFlow."""
        index, workers = _worker(worker)
        return Batches(self._reading(split, batch_size, workers, keywords, processes=workers), index)

    def dataloader(
        self,
        split: str,
        batch_size: int | None,
        *,
        worker: tuple[int, int] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        **keywords: Unpack[ReadKeywords],
    ) -> Loader:
        """The batches of `batches` as PyTorch tensors, with lists padded. Each rank is a worker."""
        if importlib.util.find_spec("torch") is None:
            raise UsageError("`dataloader` needs PyTorch, which is not installed. Run: pip install torch")
        from shardline.reader.pytorch import Loader, own_rank

        keywords.setdefault("lists", "padded")
        keywords.setdefault("parallel_reads", checked_int("num_workers", num_workers, 0) or None)
        index, workers = _worker(worker or own_rank())
        reading = self._reading(split, batch_size, workers, keywords, processes=workers)
        return reading.mark(Loader(Batches(reading, index), pin_memory=pin_memory))

    def distribute(
        self, strategy: tf.distribute.Strategy, split: str, batch_size: int, **keywords: Unpack[ReadKeywords]
    ) -> tf.distribute.DistributedDataset:
        """Each replica of the strategy is a worker, and gets `batch_size` records a step."""
        replicas, local = strategy.num_replicas_in_sync, len(strategy.extended.worker_devices)
        size = checked_int("batch_size", batch_size, 1)
        reading = self._reading(split, size, replicas, keywords, processes=replicas // local)
        return _pipeline(reading).distributed(strategy)

    def steps(
        self,
        split: str,
        batch_size: int | None,
        *,
        workers: int = 1,
        drop_remainder: bool = False,
        partitions: Names | None = None,
        since: int | None = None,
        columns: Names | None = None,
    ) -> int:
        """How many batches each worker gets in an epoch."""
        options = ReadOptions(partitions=partitions, since=since, columns=columns)
        ranges = selected(self._folder, self._manifest, split, options)
        return _division(workers, batch_size, drop_remainder).steps(sum(found.rows for found in ranges))

    def position(self, source: Any, step: int) -> dict[str, Any]:
        """JSON to save with a checkpoint, and to pass as `resume`.

        `source` is what `dataset`, `batches`, `dataloader` or `distribute` returned. `step` counts each worker's steps
        since training began, those before a resumption too.
        """
        if (reading := Reading.of(source)) is None:
            raise UsageError(
                "Pass what `dataset`, `batches`, `dataloader` or `distribute` returned, before any step of your own."
            )
        number = np.asarray(step.numpy() if hasattr(step, "numpy") else step).tolist()
        return reading.position(checked_int("step", number, 0))

    def vocabulary(self, name: str) -> list[Any]:
        """A list whose index is the id, with None at reserved ids."""
        return read_vocabulary(self._folder, self._manifest, *known_names(name, self.features))

    def counts(self, name: str) -> NDArray[np.int64]:
        """How often each id occurs in the training split. The index is the id. It reads that split once."""
        [name] = known_names(name, self.features)
        if (size := self.features[name].vocabulary_size) is None:
            raise UsageError(f"{name!r} holds no ids. Give it `transform: vocabulary`, `hash` or `bucketize`.")
        counts = np.zeros(size, np.int64)
        for batch in self.batches("train", _COUNTED_AT_ONCE, columns=name, shuffle=False):
            np.add.at(counts, np.concatenate(batch[name]) if self.features[name].ragged else batch[name], 1)
        return counts

    def transform(
        self,
        raw: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        columns: Names | None = None,
        lists: Lists = "ragged",
        images: Steps | None = None,
    ) -> dict[str, Any]:
        """Raw values in, as columns or as rows, and the features that the shards would hold out."""
        require_tensorflow("transform")
        from shardline.reader.serving.request import transform_request

        return transform_request(self._transform, raw, columns, lists, images)

    def export(
        self,
        model: Any,
        path: str | os.PathLike[str],
        *,
        columns: Names | None = None,
        lists: Lists = "ragged",
        images: Steps | None = None,
    ) -> None:
        """Writes the transform and a Keras 3 model as one SavedModel, whose signatures take raw values."""
        require_tensorflow("export")
        from shardline.reader.serving.export import export_model

        export_model(self._transform, model, os.fspath(path), columns, lists, images)

    @functools.cached_property
    def _transform(self) -> ServingTransform:
        from shardline.reader.serving.transform import ServingTransform

        return ServingTransform(self._folder, self._manifest)

    def _reading(
        self, split: str, batch_size: int | None, workers: int, keywords: ReadKeywords, processes: int
    ) -> Reading:
        options = ReadOptions.of(keywords)
        if processes > 1 and not self._pinned and options.resume is None:
            raise UsageError(
                "Several workers cannot divide the newest release, since one may be published between their starts. "
                f"Give all of them a number or a tag, as in '{self._folder.url}@{self.version}'."
            )
        division = _division(workers, batch_size, options.drop_remainder)
        return Reading.planned(self._folder, self._manifest, split, division, options)


def open_release(path: str | os.PathLike[str]) -> Release:
    """Opens `FOLDER` (its newest release), `FOLDER@VERSION`, `FOLDER@TAG` or a manifest, on disk or in a bucket."""
    return Release(*find_release(os.fspath(path)))


def _pipeline(reading: Reading) -> DatasetPipeline:
    require_tensorflow("dataset")
    from shardline.reader.tf.native.pipeline import NativePipeline
    from shardline.reader.tf.threaded import ThreadedPipeline

    return (NativePipeline if reading.options.native else ThreadedPipeline)(reading)


def _division(workers: int, batch_size: int | None, drop_remainder: bool) -> Division:
    size = None if batch_size is None else checked_int("batch_size", batch_size, 1)
    return Division(checked_int("workers", workers, 1), size, bool(drop_remainder))


def _worker(worker: tuple[int, int]) -> tuple[int, int]:
    if (
        not isinstance(worker, tuple | list)
        or len(worker) != 2
        or worker[0] not in range(checked_int("workers", worker[1], 1))
    ):
        raise UsageError(f"worker is {worker!r}. Give (index, count), with the index from 0 to count - 1.")
    return int(worker[0]), int(worker[1])
