"""Images that the tests draw, and Pillow's own reading of them as the oracle."""

import io
import json

import numpy as np
from PIL import Image, ImageOps

LABELLED = {"image": "image", "label": {"type": "string", "role": "label", "transform": "vocabulary"}}
FOLDER = {"kind": "images", "path": "photos"}


def drawn(seed=0, size=(48, 32)):
    """Smooth, so that JPEG keeps it, and with no symmetry."""
    corners = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    return Image.fromarray(corners).resize(size, Image.Resampling.BILINEAR)


def encoded(image, kind="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(sink := io.BytesIO(), kind, **{"quality": 92} | options)
    return sink.getvalue()


def save(file, content):
    """`content` is bytes, or the seed of a JPEG."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else encoded(drawn(content)))
    return file


def upright(data, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode))


def distance(one, other):
    assert np.shape(one) == np.shape(other)
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def write_coco(file, images, annotations):
    """An image is its other keys by file name, and an annotation is (file name, category id, bbox, crowd)."""
    ids = {name: number for number, name in enumerate(images, 1)}
    document = {
        "images": [{"id": ids[name], "file_name": name} | keys for name, keys in images.items()],
        "annotations": [
            {"image_id": ids[name], "category_id": category, "bbox": bbox, "iscrowd": crowd, "segmentation": [[1, 2]]}
            for name, category, bbox, crowd in annotations
        ],
        "categories": [{"id": 1, "name": "red"}, {"id": 7, "name": "blue"}],
    }
    return save(file, json.dumps(document).encode())
