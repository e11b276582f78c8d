"""Time per JPEG after start-up, against decoding, base64 and gzip for each, as TFRecorder does.

`images` is the benchmark. It runs each side as `python -m benchmarks.images SIDE FOLDER`.
"""

import base64
import hashlib
import io
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Ratios, heading, python, require, shard_bytes, show, timed

_SIZE = (640, 480)
_LABELS = 10
SPEC = """\
name: photos
source: {kind: images, path: photos}
columns: {image: image, label: {type: string, role: label, transform: vocabulary}}
"""


def images(folder: Path, times: int) -> Ratios:
    count = 100 * times
    size = write_photos(folder / "drawn", count)
    heading(f"{count:,} JPEGs of {_SIZE[0]} by {_SIZE[1]}, {size / 1e6:,.1f} MB, after start-up")
    baseline = python("-m", "benchmarks.images", "baseline", folder).inner
    ours = python("-m", "benchmarks.images", "ours", folder).inner
    stored = shard_bytes(folder / "store")
    show("Shardline: a whole run", ours, stored)
    show("decode, base64 and gzip each", baseline, shard_bytes(folder / "baseline"))
    require(python("-m", "benchmarks.images", "agree", folder).printed["same"] == count, "the images' pixels")
    each = f"{1000 * ours.cpu / count:.2f} ms against {1000 * baseline.cpu / count:.1f}"
    return {
        "a JPEG: less CPU time than decode, base64 and gzip": f"{baseline.cpu / ours.cpu:.1f} ({each})",
        "JPEGs: shard bytes against the files": f"{stored / size:.3f}",
    }


def write_photos(folder: Path, count: int) -> int:
    """Windows on noise with a photograph's spectrum, which compress about as photographs do."""
    generator, side = np.random.default_rng(0), 2048
    distance = np.hypot(*np.meshgrid(np.fft.rfftfreq(side), np.fft.fftfreq(side))).clip(1 / 256)
    fields = np.fft.irfft2(
        np.fft.rfft2(generator.normal(size=(3, side, side))) / distance ** np.c_[[1.3, 2, 2]][..., None]
    )
    planes = 128 + fields / fields.std(axis=(1, 2), keepdims=True) * np.c_[[45, 12, 12]][..., None]
    scene = Image.merge("YCbCr", [Image.fromarray(plane.clip(0, 255).astype(np.uint8)) for plane in planes])
    for number in range(count):
        left, top = generator.integers(0, side - np.array(_SIZE)).tolist()
        (file := folder / f"{number % _LABELS}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        scene.crop((left, top, left + _SIZE[0], top + _SIZE[1])).save(file, quality=85)
    return sum(file.stat().st_size for file in folder.rglob("*.jpg"))


def ours(folder: Path) -> dict[str, float]:
    """Start-up is a first run, on one small image of each label: the imports, and fitting the graph."""
    import shardline

    (folder / "photos.yaml").write_text(SPEC)
    for label in range(_LABELS):
        (folder / f"photos/train/{label}").mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(folder / f"photos/train/{label}/first.jpg")
    shardline.run(folder / "photos.yaml", root=folder / "store")
    (folder / "photos/train").rename(folder / "first")
    (folder / "photos/train").symlink_to(folder.absolute() / "drawn")
    return timed(lambda: shardline.run(folder / "photos.yaml", root=folder / "store"))


def baseline(folder: Path) -> dict[str, float]:
    """TFRecorder's work on each image, without what Beam and TFT add to it."""
    import tensorflow as tf

    def write() -> None:
        with tf.io.TFRecordWriter(str(folder / "baseline/train.tfrecord.gz"), "GZIP") as writer:
            for file in sorted(folder.glob("drawn/*/*")):
                example, image = tf.train.Example(), Image.open(file)
                features = example.features.feature
                features["image"].bytes_list.value.append(base64.urlsafe_b64encode(image.tobytes()))
                for name, value in (("label", file.parent.name), ("height", image.height), ("width", image.width)):
                    features[name].int64_list.value.append(int(value))
                writer.write(example.SerializeToString())

    (folder / "baseline").mkdir()
    return timed(write)


def agree(folder: Path) -> dict[str, int]:
    """How many images have the same pixels and label on both sides."""
    import tensorflow as tf

    from shardline.reader import open_release

    release = open_release(folder / "store/photos")
    labels, found = release.vocabulary("label"), set()
    for record in release.batches("train", None):
        pixels = Image.open(io.BytesIO(record["image"])).tobytes()
        found.add((int(labels[record["label"]]), hashlib.sha256(pixels).digest()))
    same = 0
    for record in tf.data.TFRecordDataset(str(folder / "baseline/train.tfrecord.gz"), "GZIP").as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        pixels = base64.urlsafe_b64decode(features["image"].bytes_list.value[0])
        same += (features["label"].int64_list.value[0], hashlib.sha256(pixels).digest()) in found
    return {"same": same}


if __name__ == "__main__":
    print(json.dumps({side.__name__: side for side in (ours, baseline, agree)}[sys.argv[1]](Path(sys.argv[2]))))
