"""The features that TFRecorder has and Shardline's built-in transforms do not, as a TFT preprocessing_fn."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft


def preprocessing(labels: list[str], categories: list[str], image: bool) -> Callable[[Mapping[str, Any]], Any]:
    def preprocessing_fn(inputs: Mapping[str, Any]) -> dict[str, Any]:
        # Labels come first and unnamed, so that the vocabulary's file has the name that programs know.
        outputs = {name: tft.compute_and_apply_vocabulary(inputs[name]) for name in labels}
        outputs |= {name: tft.compute_and_apply_vocabulary(inputs[name], vocab_filename=name) for name in categories}
        if image:
            signature = (tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64))
            outputs["image"], outputs["image_channels"] = tf.map_fn(
                _image, inputs["image"], fn_output_signature=signature
            )
        return outputs

    return preprocessing_fn


def _image(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """What is no JPEG or PNG file passes through, such as the empty text that TFT gives for an input left out."""
    encoded = tf.io.is_jpeg(file) | tf.equal(tf.strings.substr(file, 0, 4), b"\x89PNG")
    return tf.cond(encoded, lambda: _pixels(file), lambda: (file, tf.constant(0, tf.int64)))


def _pixels(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The pixels in URL-safe base64, and the number of channels."""
    pixels = tf.cond(
        tf.io.is_jpeg(file),
        lambda: tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_png(file),
    )
    # No operation makes a string of bytes, but a serialised tensor ends in its content.
    content = tf.strings.substr(tf.io.serialize_tensor(pixels), -tf.size(pixels), tf.size(pixels))
    return tf.io.encode_base64(content, pad=True), tf.shape(pixels, tf.int64)[2]
