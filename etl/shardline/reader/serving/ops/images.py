"""Brings a request's image files into the form in which a build stores them: upright, scaled, and in one mode."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from shardline.reader.serving.ops.tensors import Tensor, int64

_PNG = b"\x89PNG"
_OTHER_FORMATS = (b"GIF8", b"BM", b"RIFF")
_DEPTH_AT, _COLOR_AT, _CHECKSUM_AT, _HEADER_BYTES = 24, 25, 29, 33  # in a PNG
_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_ORIENTATION_TAG = 0x0112
_EXIF_BYTES = 2**16
_LUMA = (19595, 38470, 7471)  # in 65,536ths, as Pillow has them
_FILES = [tf.TensorSpec([None], tf.string)]


def stored_form(keys: Mapping[str, Any]) -> Callable[[Tensor], Tensor]:
    """The function for a column's files. One that needs no change keeps its bytes, as does one that is no image."""
    mode, max_side = keys.get("mode", "RGB"), keys.get("max_side")

    def one(file: Tensor) -> Tensor:
        is_jpeg, is_png = tf.io.is_jpeg(file), _begins(file, _PNG)
        orientation, header = _orientation(file), _bytes(file, _HEADER_BYTES)
        color = tf.cond(is_jpeg, lambda: _jpeg_color(file), lambda: tf.where(is_png, header[_COLOR_AT], _PALETTE))
        is_gray = tf.equal(color, _GRAY) | tf.equal(color, _GRAY_ALPHA)
        wanted = {"RGB": _RGB, "RGBA": _RGBA, "keep": tf.where(is_gray, _GRAY, _RGB)}.get(mode, _GRAY)
        is_deep = tf.equal(header[_DEPTH_AT], 16) & tf.equal(mode, "values")
        has_depth = tf.where(is_png, tf.equal(header[_DEPTH_AT], 8) | is_deep, tf.not_equal(mode, "values"))
        fits = tf.reduce_max(_size(file)) <= (max_side or 2**31 - 1)
        is_stored = tf.equal(color, wanted) & has_depth & fits & tf.equal(orientation, 1)
        is_known = tf.reduce_any([is_jpeg, is_png, *(_begins(file, start) for start in _OTHER_FORMATS)])

        def changed() -> Tensor:
            if mode == "values":
                pixels = _upright(_scaled(_values(file, header), max_side, "nearest"), orientation)
                return tf.cond(is_deep, lambda: _png(pixels, tf.uint16), lambda: _png(pixels, tf.uint8))
            pixels = _upright(_scaled(_colors(file, wanted), max_side, "lanczos3"), orientation)
            if mode == "RGBA":
                return _png(pixels, tf.uint8)
            return tf.cond(
                is_jpeg, lambda: tf.io.encode_jpeg(tf.cast(pixels, tf.uint8)), lambda: _png(pixels, tf.uint8)
            )

        return tf.cond(is_known & ~is_stored, changed, lambda: file)

    return tf.function(lambda files: tf.map_fn(one, files), input_signature=_FILES, autograph=False)


@tf.function(input_signature=_FILES, autograph=False)
def sizes(files: Tensor) -> Tensor:
    """The height and width of each JPEG or PNG, and zeros for other files."""
    return int64(tf.map_fn(_size, files, fn_output_signature=tf.TensorSpec([2], tf.int32)))


def _begins(file: Tensor, start: bytes) -> Tensor:
    return tf.equal(tf.strings.substr(file, 0, len(start)), start)


def _bytes(file: Tensor, count: int) -> Tensor:
    """The first ones, and zeros past the end."""
    return tf.cast(tf.io.decode_raw(tf.strings.substr(file, 0, count), tf.uint8, fixed_length=count), tf.int32)


def _size(file: Tensor) -> Tensor:
    def of_png() -> Tensor:
        sides = tf.reshape(_bytes(file, _DEPTH_AT)[-8:], [2, 4])
        return tf.reduce_sum(sides * [2**24, 2**16, 2**8, 1], 1)[::-1] * tf.cast(_begins(file, _PNG), tf.int32)

    return tf.cond(tf.io.is_jpeg(file), lambda: tf.image.extract_jpeg_shape(file)[:2], of_png)


def _jpeg_color(file: Tensor) -> Tensor:
    """In a PNG's terms. CMYK counts as a palette, since no mode stores it."""
    return tf.gather([_GRAY, _GRAY_ALPHA, _RGB, _PALETTE], tf.image.extract_jpeg_shape(file)[2] - 1)


def _after(file: Tensor, mark: Tensor | bytes) -> Tensor:
    """What follows a mark's first place, which is nothing if there is none."""
    return tf.concat([tf.raw_ops.StringSplitV2(input=[file], sep=mark, maxsplit=1).values, ["", ""]], 0)[1]


def _orientation(file: Tensor) -> Tensor:
    """The code from 1 to 8 that EXIF gives, or else XMP."""
    is_webp = _begins(file, b"RIFF")
    exif = _after(file, tf.where(tf.io.is_jpeg(file), b"Exif\0\0", tf.where(is_webp, b"EXIF", b"eXIf")))
    tiff = _bytes(exif, _EXIF_BYTES)[4 * tf.cast(is_webp, tf.int32) :]

    def short(at: Tensor) -> Tensor:
        first, second = (tf.gather(tiff, tf.minimum(at + step, tf.size(tiff) - 1)) for step in (0, 1))
        return tf.where(tf.equal(tiff[0], ord("I")), first + 256 * second, 256 * first + second)

    directory = short(tf.constant(4)) + short(tf.constant(6))  # one half of this offset is 0
    entries = directory + 2 + 12 * tf.range(short(directory) * tf.cast(tf.equal(short(tf.constant(2)), 42), tf.int32))
    tagged = tf.boolean_mask(entries, tf.equal(short(entries), _ORIENTATION_TAG))
    xmp = _bytes(_after(file, b"tiff:Orientation"), 3)
    in_xmp = tf.where(tf.equal(xmp[0], ord(">")), xmp[1], xmp[2]) - ord("0")
    code = tf.concat([short(tagged + 8) + short(tagged + 10), [in_xmp]], 0)[0]
    return tf.where((code >= 1) & (code <= 8), code, 1)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    pixels = tf.transpose(pixels, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
    backwards = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (orientation - 1) % 4)
    return tf.reverse(pixels, tf.where(backwards)[:, 0])


def _colors(file: Tensor, color: Tensor | int) -> Tensor:
    def opaque(pixels: Tensor) -> Tensor:
        return tf.pad(pixels, [[0, 0], [0, 0], [0, 1]], constant_values=255)

    decoders = [
        (tf.io.is_jpeg(file), lambda: opaque(tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"))),
        (_begins(file, _PNG), lambda: tf.io.decode_png(file, 4)),
    ]
    pixels = tf.case(decoders, lambda: opaque(tf.io.decode_image(file, 3, expand_animations=False)))
    pixels = tf.cast(pixels, tf.int32)
    return tf.cond(
        tf.equal(color, _GRAY),
        lambda: (tf.reduce_sum(pixels[:, :, :3] * _LUMA, 2, keepdims=True) + 2**15) // 2**16,
        lambda: pixels[:, :, : tf.where(tf.equal(color, _RGBA), 4, 3)],
    )


def _values(file: Tensor, header: Tensor) -> Tensor:
    """A gray image's numbers, or a palette's indexes, which TensorFlow gives only if it takes the PNG for gray."""
    change = bytes(_COLOR_AT - 12) + bytes([_PALETTE ^ _GRAY]) + bytes(_CHECKSUM_AT - _COLOR_AT - 1)
    checksum = zlib.crc32(change) ^ zlib.crc32(bytes(len(change)))  # a CRC is linear in its bytes
    as_gray = tf.bitwise.bitwise_xor(header, list(bytes(12) + change + checksum.to_bytes(4, "big")))
    start = tf.strings.reduce_join(tf.gather([bytes([byte]) for byte in range(256)], as_gray))
    is_png = _begins(file, _PNG)
    depth = tf.where(is_png, header[_DEPTH_AT], 8)
    file = tf.where(
        is_png & tf.equal(header[_COLOR_AT], _PALETTE), start + tf.strings.substr(file, _HEADER_BYTES, -1), file
    )
    return tf.cond(
        tf.equal(depth, 16),
        lambda: tf.cast(tf.io.decode_png(file, 1, tf.uint16), tf.int32),
        lambda: _colors(file, _GRAY) // (255 // (2 ** tf.minimum(depth, 8) - 1)),
    )


def _scaled(pixels: Tensor, max_side: int | None, method: str) -> Tensor:
    pixels = tf.ensure_shape(pixels, [None, None, None])
    if max_side is None:
        return pixels
    full = tf.cast(tf.shape(pixels)[:2], tf.float64)

    def smaller() -> Tensor:
        size = tf.maximum(tf.cast(tf.round(full * (max_side / tf.reduce_max(full))), tf.int32), 1)
        resized = tf.image.resize(pixels, size, method, antialias=True)
        return resized if method == "nearest" else tf.cast(tf.clip_by_value(tf.round(resized), 0, 255), tf.int32)

    return tf.cond(tf.reduce_max(full) > max_side, smaller, lambda: pixels)


def _png(pixels: Tensor, dtype: tf.DType) -> Tensor:
    return tf.reshape(tf.io.encode_png(tf.ensure_shape(tf.cast(pixels, dtype), [None, None, None]), compression=1), [])
