"""What is stored for each kind of file."""

import io
import random

import numpy as np
import pytest
from PIL import Image

from shardline.images.loading import BadImage, chunked, prepare
from shardline.images.packs import IndexEntry
from shardline.spec import Column
from tests.helpers.drawing import distance, drawn, encoded, upright


def prepared(data, **keys):
    return prepare(data, Column(type="image", **keys))


def opened(found):
    image = Image.open(io.BytesIO(found.data))
    assert (image.height, image.width) == (found.height, found.width)
    assert image.getexif().get(0x0112, 1) == 1
    return image


@pytest.mark.parametrize(
    "data",
    [encoded(drawn()), encoded(drawn(), progressive=True), encoded(drawn(), orientation=1), encoded(drawn(), "PNG")],
)
def test_an_upright_rgb_file_is_untouched(data):
    assert prepared(data, max_side=48)[:3] == (data, 32, 48)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_every_exif_orientation_is_undone(kind, orientation):
    data = encoded(drawn(), kind, orientation)
    image = opened(prepared(data))
    assert image.size == ((32, 48) if orientation > 4 else (48, 32))
    assert distance(image, upright(data)) < 3


@pytest.mark.parametrize(
    ("mode", "kind", "stored"),
    [
        *[("CMYK", "JPEG", "JPEG"), ("L", "JPEG", "JPEG"), ("RGB", "WEBP", "JPEG"), ("RGB", "AVIF", "JPEG")],
        *[("P", "PNG", "PNG"), ("RGBA", "PNG", "PNG"), ("LA", "PNG", "PNG"), ("1", "PNG", "PNG")],
        *[("RGB", "TIFF", "PNG"), ("CMYK", "TIFF", "PNG"), ("P", "GIF", "PNG"), ("RGB", "BMP", "PNG")],
    ],
)
def test_other_modes_and_formats_become_rgb_and_lossless_ones_lose_nothing(mode, kind, stored):
    sink = io.BytesIO()
    drawn().convert(mode).save(sink, kind)
    image = opened(prepared(sink.getvalue()))
    assert (image.mode, image.format) == ("RGB", stored)
    assert distance(image, upright(sink.getvalue())) <= (3 if stored == "JPEG" else 0)


def test_sixteen_bits_are_scaled_not_clipped():
    pixels = np.array([[0, 256, 32768, 65535]], np.uint16)
    assert np.asarray(opened(prepared(encoded(Image.fromarray(pixels), "PNG"), mode="keep"))).tolist() == [
        [0, 1, 128, 255]
    ]


@pytest.mark.parametrize(
    ("given", "mode", "stored"),
    [("RGB", "gray", "L"), ("L", "keep", "L"), ("P", "keep", "RGB"), ("RGBA", "keep", "RGB"), ("RGBA", "RGBA", "RGBA")],
)
def test_mode(given, mode, stored):
    data = encoded(drawn().convert(given), "PNG")
    assert distance(opened(prepared(data, mode=mode)), upright(data, stored)) == 0


def test_max_side_scales_the_upright_image():
    data = encoded(drawn(size=(600, 300)), orientation=6)
    found = prepared(data, max_side=40)
    assert found[1:6] == (40, 20, 6, 600, 300)
    assert distance(opened(found), Image.fromarray(upright(data)).resize((20, 40))) < 4


def test_bad_files_get_their_reason(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # as many programs do
    photo, png = encoded(drawn(size=(300, 200))), encoded(drawn(), "PNG")
    bomb = encoded(Image.new("1", (11_000, 10_000)), "PNG")
    floats = io.BytesIO()
    Image.new("F", (4, 4)).save(floats, "TIFF")
    cases = {
        b"": "is empty",
        b"<html>404</html>": "not a JPEG",
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n": "not a JPEG",
        photo[: len(photo) // 2]: "truncated",
        photo[:-20]: "truncated",
        png[:-13] + bytes([png[-13] ^ 1]) + png[-12:]: "damaged",
        bomb: "over 100,000,000 pixels",
        floats.getvalue(): "not of 8 or 16 bits",
    }
    for data, reason in cases.items():
        with pytest.raises(BadImage, match=reason):
            prepared(data)
    with pytest.raises(BadImage, match="over 100 pixels"):
        prepared(photo, max_pixels=100)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_tensorflow_decodes_whatever_damaged_file_is_let_through():
    import tensorflow as tf

    noise = Image.effect_noise((40, 24), 60).convert("RGB")
    files = [
        encoded(noise),
        encoded(noise, progressive=True),
        encoded(noise, restart_marker_rows=1),
        encoded(noise, "PNG"),
    ]
    generator, outcomes = random.Random(0), set()
    for _ in range(4000):
        data = bytearray(generator.choice(files))
        at = generator.choice(
            [generator.randrange(len(data)), generator.randrange(200), len(data) - generator.randrange(1, 20)]
        )
        data[at : at + generator.choice([0, 1, 1, 1, 9, 10**6])] = generator.choice(
            [b"", b"\xff", generator.randbytes(1), generator.randbytes(2)]
        )
        try:
            found = prepared(bytes(data), max_pixels=10**6)
        except BadImage:
            outcomes.add("refused")
            continue
        outcomes.add("stored")
        assert tf.io.decode_image(found.data, 3).shape == (found.height, found.width, 3)
    assert outcomes == {"refused", "stored"}


def test_thousands_of_large_photos_make_chunks_bounded_in_bytes():
    entries = [IndexEntry("image", str(number), "", "", bytes=(3 + number % 7) * 10**6) for number in range(5000)]
    chunks = list(chunked(entries))
    assert [entry for chunk in chunks for entry in chunk] == entries
    assert all(20e6 < sum(entry.bytes for entry in chunk) <= 32 * 2**20 for chunk in chunks[:-1])
