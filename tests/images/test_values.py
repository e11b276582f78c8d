"""Masks and depth maps, whose pixels are numbers and not colours."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shardline.images.loading import BadImage, prepare
from shardline.reader import open_release
from shardline.spec import Column
from tests.helpers.drawing import drawn, encoded, save

IDS = np.kron(np.array([[0, 3, 200], [255, 7, 90]], np.uint8), np.ones((16, 16), np.uint8))
DEPTHS = IDS.astype(np.uint16) * 250 + 1
VALUES = {"type": "image", "mode": "values"}


def palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(np.random.default_rng(0).bytes(768))
    return image


def gray_png_of_two_bits():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 1, 2, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes([0, 0b00011011]))) + chunk(b"IEND", b"")


def stored(data, **keys):
    return np.asarray(Image.open(io.BytesIO(prepare(data, Column(**VALUES, **keys)).data)))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(palette(IDS), "PNG", transparency=0), IDS),
        (encoded(palette(IDS), "PNG", orientation=6), np.rot90(IDS, -1)),
        (encoded(palette(IDS % 4), "PNG", bits=2), IDS % 4),
        (encoded(palette(IDS), "BMP"), IDS),
        (encoded(Image.fromarray(IDS), "PNG"), IDS),
        (encoded(Image.fromarray(IDS > 5), "PNG"), IDS > 5),
        (gray_png_of_two_bits(), [[0, 1, 2, 3]]),
        (encoded(Image.fromarray(DEPTHS), "PNG"), DEPTHS),
        (encoded(Image.fromarray(DEPTHS), "PNG", orientation=3), DEPTHS[::-1, ::-1]),
        (encoded(Image.fromarray(DEPTHS), "PPM"), DEPTHS),
    ],
    ids=range(10),
)
def test_the_stored_file_has_the_numbers_of_the_given_one(data, expected):
    np.testing.assert_array_equal(stored(data), expected)


def test_max_side_blends_no_values_and_colours_are_refused():
    for image, values in ((palette(IDS), IDS), (Image.fromarray(DEPTHS), DEPTHS)):
        small = stored(encoded(image, "PNG"), max_side=10)
        assert (small.shape, set(small.flat)) == ((7, 10), set(values.flat))
    with pytest.raises(BadImage, match="several channels"):
        stored(encoded(drawn(), "PNG"))


@pytest.fixture
def scenes(project):
    save(project.folder / "photo.png", encoded(Image.fromarray(IDS), "PNG"))
    save(project.folder / "mask.png", encoded(palette(IDS), "PNG"))
    save(project.folder / "depth.png", encoded(Image.fromarray(DEPTHS), "PNG"))
    project.drop("a.csv", "id,photo,mask,depth", *(f"{n},photo.png,mask.png,depth.png" for n in range(4)))
    return project


@pytest.mark.heavy
def test_another_mode_says_what_it_loses(scenes):
    columns = {"photo": "image", "mask": {"type": "image", "mode": "L"}, "depth": {"type": "image", "mode": "keep"}}
    depth, mask = (note for note in scenes.declare(columns).ingest()["notes"] if "`mode: values`" in note)
    assert "depth: 1 image had 16 bits a pixel" in depth
    assert "mask: 1 image had a palette" in mask


@pytest.mark.heavy
def test_batches_keep_ids_and_depths_in_line_with_the_photo(scenes):
    from shardline.reader import image

    report = scenes.declare({"photo": "image", "mask": VALUES | {"role": "label"}, "depth": VALUES}).run()
    assert not any("Warning" in note for note in report["notes"])
    release = open_release(scenes.dataset)
    [(features, masks)] = release.dataset("train", 4, label="mask", images=[image.decode()])
    np.testing.assert_array_equal(masks[0, :, :, 0], IDS)
    np.testing.assert_array_equal(features["depth"][0, :, :, 0], DEPTHS)

    steps = [image.decode(random_crop=True, area=(0.5, 1)), image.resize(75), image.mirror(), image.normalize(0, 1)]
    [(features, masks)] = release.dataset("train", 4, label="mask", images=[*steps, image.channels_first()])
    masks = masks.numpy()
    assert (masks.shape, masks.dtype) == ((4, 1, 75, 75), np.int32)
    assert set(masks.flat) <= set(IDS.flat)
    np.testing.assert_array_equal(features["depth"], masks * 250 + 1)
    same = np.abs(features["photo"][:, :1] * 255 - masks) < 0.01
    assert 0.8 < same.mean() < 1  # the photo is blended at the edges
