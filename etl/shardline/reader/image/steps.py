"""The image steps, and how they run on each image of a batch, with its boxes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, ParamSpec, cast

import numpy as np
import tensorflow as tf

from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Feature
from shardline.reader.core.options import checked_int
from shardline.reader.image.undrawn import without_draws

_IMAGES_AT_ONCE = 4
_Arguments = ParamSpec("_Arguments")


class BoxedImage(NamedTuple):
    pixels: tf.Tensor
    """Before the `decode` step, this holds the encoded file."""
    boxes: tf.Tensor
    """A row of top, left, bottom and right for each, as shares of the image."""


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[[BoxedImage, tf.Tensor], BoxedImage]
    on_values: Callable[[BoxedImage, tf.Tensor], BoxedImage] | None = None
    """What to do instead where pixels are ids or depths, which must stay as they are."""
    fixed: "Step | None" = None
    """What serving does in place of a random step."""
    recipe: Callable[[], "Step"] | None = None
    """Makes the step again, since its functions cannot be pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe, ()

    def for_feature(self, feature: Feature) -> "Step":
        return Step(self.name, self.on_values) if self.on_values and feature.content == "pixel_values" else self


Steps = Sequence[Step] | Mapping[str, Sequence[Step]]


def fixed_form(steps: Steps | None) -> Steps | None:
    """The same steps without their randomness, so that an image has one result. Faults are left to `ImageSteps`."""
    if isinstance(steps, Mapping):
        return {name: cast(Sequence[Step], fixed_form(own)) for name, own in steps.items()}
    return [getattr(step, "fixed", None) or step for step in steps] if isinstance(steps, Sequence) else steps


def picklable(make: Callable[_Arguments, Step]) -> Callable[_Arguments, Step]:
    """Has the steps of a public function remember the call that made them."""

    @functools.wraps(make)
    def remembering(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Step:
        return replace(make(*arguments, **keywords), recipe=functools.partial(remembering, *arguments, **keywords))

    return remembering


class ImageSteps:
    def __init__(self, release: Mapping[str, Feature], chosen: Mapping[str, Feature], steps: Steps) -> None:
        images = [name for name, feature in release.items() if feature.is_encoded_file]
        if not images:
            raise UsageError("The release has no image feature. Leave out `images`, or declare `type: image`.")
        by_name = steps if isinstance(steps, Mapping) else dict.fromkeys(images, steps)
        for name, own in by_name.items():
            if name not in images:
                raise UsageError(f"`images` names {name!r}, which is no image. {suggest(name, images)}")
            _check(own)
        self._steps = {
            name: [step.for_feature(release[name]) for step in own] for name, own in by_name.items() if name in chosen
        }
        if not self._steps:
            raise UsageError(f"`images` has steps for {', '.join(by_name)}, which `columns` leaves out. Add it.")
        self._boxes = next((name for name, feature in release.items() if feature.content == "boxes"), "")
        self._per_box = [name for name, feature in chosen.items() if feature.content == "per_box"]
        self.needs = {self._boxes: release[self._boxes]} if self._boxes and self._per_box else {}
        """Features to read even if they are not asked for."""

    def __call__(self, features: Mapping[str, Any], key: tf.Tensor) -> dict[str, Any]:
        """Runs the steps on one batch. Its `key` is the seed, the epoch and the place of its first row."""
        changed = dict(features)
        for name, steps in self._steps.items():
            files, boxes = features[name], features.get(self._boxes)
            if boxes is None:
                changed[name], _ = _each(steps, files, tf.zeros([0, 4]), tf.zeros(tf.size(files) + 1, tf.int64), key)
                continue
            splits = boxes.row_splits // 4
            changed[name], moved = _each(steps, files, tf.reshape(boxes.flat_values, [-1, 4]), splits, key)
            moved = tf.clip_by_value(moved, 0.0, 1.0)
            visible = tf.reduce_all(moved[:, 2:] > moved[:, :2], axis=1)
            kept = tf.gather(tf.concat([[0], tf.cumsum(tf.cast(visible, tf.int64))], 0), splits)
            for other, flat in {self._boxes: moved, **{n: features[n].flat_values for n in self._per_box}}.items():
                changed[other] = tf.RaggedTensor.from_row_splits(flat[visible], kept, validate=False)
        return changed


def _check(steps: Any) -> None:
    if not isinstance(steps, Sequence) or not all(isinstance(s, Step) for s in steps):
        raise UsageError(
            "`images` takes a list of steps from shardline.reader.image, such as [image.decode(), image.resize(224)]. "
            "Wrap a function of your own in image.apply."
        )
    names = [step.name for step in steps]
    if names[:1] != ["decode"] or "decode" in names[1:] or "channels_first" in names[:-1]:
        raise UsageError(f"The image steps are {names}. Begin with `decode`, and put `channels_first` last.")


def _each(
    steps: Sequence[Step], files: tf.Tensor, boxes: tf.Tensor, splits: tf.Tensor, key: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The batch's pixels, and its boxes end to end. Every image feature of a record gets the same seeds."""
    epoch_seed = tf.random.stateless_uniform([], key[:2], None, None, tf.int64)

    @tf.function(autograph=False)
    def one(file: tf.Tensor, own: tf.Tensor, place: tf.Tensor) -> BoxedImage:
        seeds = tf.random.stateless_uniform([len(steps), 2], tf.stack([epoch_seed, place]), None, None, tf.int64)
        picture = BoxedImage(file, own)
        for position, step in enumerate(steps):
            picture = step.function(picture, seeds[position])
        return picture

    signature = tf.TensorSpec([], tf.string), tf.TensorSpec([None, 4]), tf.TensorSpec([], tf.int64)
    traced, count = one.get_concrete_function(*signature), tf.size(files)
    example = traced.structured_outputs.pixels

    def body(index: tf.Tensor, pixels: tf.TensorArray, shapes: tf.TensorArray, moved: tf.TensorArray) -> Any:
        picture = traced(files[index], boxes[splits[index] : splits[index + 1]], key[2] + tf.cast(index, tf.int64))
        shapes = shapes.write(index, tf.shape(picture.pixels))
        return index + 1, pixels.write(index, picture.pixels), shapes, moved.write(index, picture.boxes)

    arrays = (
        tf.TensorArray(example.dtype, count, infer_shape=False, element_shape=example.shape),
        tf.TensorArray(tf.int32, count),
        tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, 4]),
    )
    _, pixels, shapes, moved = tf.while_loop(
        lambda index, *_: index < count, body, (0, *arrays), parallel_iterations=_IMAGES_AT_ONCE
    )
    sizes = shapes.stack()
    alike = tf.Assert(tf.reduce_all(sizes == sizes[:1]), ["A batch's images differ in size. Add image.resize(...)."])
    with tf.control_dependencies([alike]):
        stacked = tf.ensure_shape(pixels.stack(), files.shape.concatenate(example.shape))
    return stacked, tf.reshape(moved.concat(), tf.shape(boxes))


# The built-in image steps, each a function from one image and its boxes to the next.

_DCT = "INTEGER_ACCURATE"  # as Pillow decodes; TensorFlow's default is coarser and no faster
_PNG_DEPTH_AT = 24


@picklable
def decode(
    *,
    channels: int = 3,
    random_crop: bool = False,
    area: tuple[float, float] = (0.08, 1.0),
    aspect: tuple[float, float] = (3 / 4, 4 / 3),
) -> Step:
    """Decodes to uint8 pixels of (height, width, channels). It is always the first step.

    `random_crop` keeps a window with a share of the image in the range `area`, and a ratio of width to height in the
    range `aspect`. Of a JPEG, only that window is decoded. A feature with `mode: values` gives int32 in one channel.
    """
    if channels not in (1, 3, 4):
        raise UsageError(f"channels is {channels!r}. Give 1, 3 or 4.")
    if not (0 < area[0] <= area[1] <= 1 and 0 < aspect[0] <= aspect[1]):
        raise UsageError(f"area is {area} and aspect {aspect}. Give each as (least, most): above 0, and area up to 1.")

    def cropped(pixels: tf.Tensor, seed: tf.Tensor) -> Any:
        size = tf.shape(pixels)[:2]
        window = _random_window(size, area, aspect, seed) if random_crop else tf.concat([[0, 0], size], 0)
        return _cut(pixels, window), window, size

    def step(picture: BoxedImage, seed: tf.Tensor) -> BoxedImage:
        file = picture.pixels

        def of_jpeg() -> Any:
            size = tf.image.extract_jpeg_shape(file)[:2]
            if not random_crop:
                return tf.io.decode_jpeg(file, channels, dct_method=_DCT), tf.concat([[0, 0], size], 0), size
            window = _random_window(size, area, aspect, seed)
            return tf.io.decode_and_crop_jpeg(file, window, channels, dct_method=_DCT), window, size

        def of_png() -> Any:
            return cropped(tf.io.decode_png(file, channels), seed)

        pixels, window, size = tf.cond(tf.io.is_jpeg(file), of_jpeg, of_png)
        return BoxedImage(tf.ensure_shape(pixels, [None, None, channels]), _within(picture.boxes, window, size))

    def on_values(picture: BoxedImage, seed: tf.Tensor) -> BoxedImage:
        pixels, window, size = cropped(_decode_values(picture.pixels), seed)
        return BoxedImage(pixels, _within(picture.boxes, window, size))

    return Step("decode", step, on_values, decode(channels=channels) if random_crop else None)


@picklable
def resize(
    size: int | tuple[int, int], *, fit: Literal["stretch", "crop", "pad"] = "stretch", antialias: bool = False
) -> Step:
    """Resizes to float32 pixels of (height, width), by bilinear interpolation.

    `crop` keeps the largest centred window of that shape. `pad` keeps the whole image, centred on zeros.
    A feature with `mode: values` takes the nearest pixel instead, and stays int32.
    """
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    target = [checked_int("size", side, 1) for side in sides]
    if fit not in ("stretch", "crop", "pad"):
        raise UsageError(f"fit is {fit!r}. Give 'stretch', 'crop' or 'pad'.")

    def step(scaled: Callable[..., tf.Tensor], picture: BoxedImage, seed: tf.Tensor) -> BoxedImage:
        pixels, boxes = picture
        shape, wanted = tf.shape(pixels)[:2], tf.constant(target)
        if fit == "pad":
            inner = _largest(shape, wanted)
            corner = (wanted - inner) // 2
            pixels = scaled(pixels, inner)
            pixels = tf.image.pad_to_bounding_box(pixels, corner[0], corner[1], *target)
            return BoxedImage(pixels, _within(boxes, tf.concat([-corner, wanted], 0), inner))
        if fit == "crop":
            inner = _largest(wanted, shape)
            window = tf.concat([(shape - inner) // 2, inner], 0)
            pixels, boxes = _cut(pixels, window), _within(boxes, window, shape)
        return BoxedImage(scaled(pixels, target), boxes)

    blended, nearest = partial(tf.image.resize, antialias=antialias), partial(tf.image.resize, method="nearest")
    return Step("resize", partial(step, blended), partial(step, nearest))


@picklable
def mirror() -> Step:
    """Swaps left and right in a random half of the images."""

    def step(picture: BoxedImage, seed: tf.Tensor) -> BoxedImage:
        def mirrored() -> BoxedImage:
            top, left, bottom, right = tf.unstack(picture.boxes, 4, axis=1)
            return BoxedImage(tf.reverse(picture.pixels, [1]), tf.stack([top, 1 - right, bottom, 1 - left], 1))

        return tf.cond(tf.random.stateless_uniform([], seed) < 0.5, mirrored, lambda: picture)

    return Step("mirror", step, fixed=Step("mirror", lambda picture, _: picture))


@picklable
def normalize(
    mean: float | Sequence[float] = (0.485, 0.456, 0.406), std: float | Sequence[float] = (0.229, 0.224, 0.225)
) -> Step:
    """Gives float32 (pixel / 255 - mean) / std, for all channels or for each. The defaults are ImageNet's.

    A feature with `mode: values` is left as it is.
    """
    means, deviations = (np.asarray(values, float).reshape(-1).tolist() for values in (mean, std))
    if min(deviations, default=0) <= 0 or max(map(abs, means), default=2) > 1:
        raise UsageError(f"mean is {mean} and std {std}. Give them for pixels from 0 to 1, with std above 0.")

    def step(picture: BoxedImage, seed: tf.Tensor) -> BoxedImage:
        height, width, channels = picture.pixels.shape
        if not {len(means), len(deviations)} <= {1, channels}:
            raise UsageError(f"The images have {channels} channels. Give `normalize` one mean and std, or {channels}.")
        scale = 1 / (255 * tf.constant(deviations))
        shift = -tf.constant(means) / tf.constant(deviations)
        # Row by row, since broadcasting over an axis of 3 is several times slower.
        shape = tf.shape(picture.pixels)
        scale, shift = (tf.tile(tf.broadcast_to(factor, [channels]), shape[1:2]) for factor in (scale, shift))
        rows = tf.cast(tf.reshape(picture.pixels, [shape[0], -1]), tf.float32) * scale + shift
        return BoxedImage(tf.ensure_shape(tf.reshape(rows, shape), [height, width, channels]), picture.boxes)

    return Step("normalize", step, lambda picture, _: picture)


@picklable
def channels_first() -> Step:
    """Transposes to (channels, height, width). It is always the last step; without it, channels come last."""
    return Step("channels_first", lambda picture, _: picture._replace(pixels=tf.transpose(picture.pixels, [2, 0, 1])))


@picklable
def apply(function: Callable[..., Any], *, boxes: bool = False) -> Step:
    """A step of your own, in TensorFlow: `function(pixels, seed)` gives one image's new pixels.

    `seed` is for stateless random operations. With `boxes`, `function(pixels, boxes, seed)` gives both; it may move
    boxes, and drops one by moving it out of the image. In `transform` and `export`, nothing is drawn: a uniform number
    is the middle of its range, a normal one its mean, and a whole one the nearest to 0.
    """

    def step(picture: BoxedImage, seed: tf.Tensor) -> BoxedImage:
        own = tf.function(function)
        if boxes:
            return BoxedImage(*own(*picture, seed))
        return picture._replace(pixels=own(picture.pixels, seed))

    def fixed(picture: BoxedImage, _: tf.Tensor) -> BoxedImage:
        with without_draws():
            # A seed of another type than training's, so that a tf.function of the user's is traced again.
            return step(picture, tf.zeros([2], tf.int32))

    return Step("apply", step, fixed=Step("apply", fixed))


def _decode_values(file: tf.Tensor) -> tf.Tensor:
    """A gray PNG's numbers. It is decoded at its own depth, since TensorFlow would scale it to any other."""

    def at_depth(dtype: tf.DType) -> tf.Tensor:
        return tf.cast(tf.io.decode_png(file, 1, dtype), tf.int32)

    is_deep = tf.strings.substr(file, _PNG_DEPTH_AT, 1) == bytes([16])
    return tf.cond(is_deep, lambda: at_depth(tf.uint16), lambda: at_depth(tf.uint8))


def _random_window(size: tf.Tensor, area: Sequence[float], aspect: Sequence[float], seed: tf.Tensor) -> tf.Tensor:
    """Draws a window as top, left, height and width. One that would not fit is scaled down, and keeps its shape."""
    draws, sides = tf.random.stateless_uniform([4], seed), tf.cast(size, tf.float32)
    share = area[0] + draws[0] * (area[1] - area[0])
    ratio = aspect[0] * tf.exp(draws[1] * math.log(aspect[1] / aspect[0]))
    wanted = tf.sqrt(share * sides[0] * sides[1] * tf.stack([1 / ratio, ratio]))
    inner = tf.cast(tf.round(wanted * tf.minimum(tf.reduce_min(sides / wanted), 1.0)), tf.int32)
    inner = tf.clip_by_value(inner, 1, size)
    corner = tf.minimum(tf.cast(draws[2:] * tf.cast(size - inner + 1, tf.float32), tf.int32), size - inner)
    return tf.concat([corner, inner], 0)


def _largest(shape: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
    """The largest size with the proportions of `shape` that fits in `bounds`."""
    scaled = tf.cast(shape, tf.float64) * tf.reduce_min(bounds / shape)
    return tf.clip_by_value(tf.cast(tf.round(scaled), tf.int32), 1, bounds)


def _cut(pixels: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    cut = tf.slice(pixels, [window[0], window[1], 0], [window[2], window[3], -1])
    return tf.ensure_shape(cut, [None, None, pixels.shape[2]])


def _within(boxes: tf.Tensor, window: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Boxes on an image of `size`, as shares of a window on it, and clipped to that."""
    corner, inner, outer = (tf.cast(tf.tile(pair, [2]), tf.float32) for pair in (window[:2], window[2:], size))
    return tf.clip_by_value((boxes * outer - corner) / inner, 0.0, 1.0)
