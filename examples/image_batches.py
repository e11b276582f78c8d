"""From a folder of photos to augmented batches of shape (64, 3, 224, 224), with one spec and one reader call.

python examples/image_batches.py FOLDER

FOLDER/photos holds {split}/{label}/*. Without it, some shapes are drawn there. The store is made beside it.
"""

import colorsys
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

import shardline
from shardline.reader import Release, image, open_release

SPEC = """\
name: photos
source: {kind: images, path: photos}
columns:
  image: image
  label: {type: string, role: label, transform: vocabulary}
"""


def training_batches(release: Release):
    steps = [
        image.decode(random_crop=True),
        image.resize(224),
        image.mirror(),
        image.normalize(),
        image.channels_first(),
    ]
    return release.dataset("train", batch_size=64, label="label", images=steps, drop_remainder=True)


def draw_shapes(folder: Path) -> None:
    generator = random.Random(0)
    for label in ("ellipse", "rectangle"):
        (folder / "train" / label).mkdir(parents=True)
        for number in range(70):
            picture = Image.new("RGB", (generator.randint(260, 400), generator.randint(260, 400)), "white")
            colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(generator.random(), 1, 0.8))
            corners = [*generator.sample(range(20, 100), 2), *generator.sample(range(160, 250), 2)]
            getattr(ImageDraw.Draw(picture), label)(corners, colour)
            picture.save(folder / "train" / label / f"{number}.jpg")


def main(folder: Path) -> Release:
    if not (folder / "photos").exists():
        draw_shapes(folder / "photos")
    (folder / "photos.yaml").write_text(SPEC)
    report = shardline.run(folder / "photos.yaml", root=folder / "store")
    print(*report["notes"], *report["problems"], sep="\n")
    release = open_release(folder / "store/photos")
    for features, labels in training_batches(release):
        print(f"images {features['image'].shape}, labels {labels.shape}, of {release.vocabulary('label')}")
    return release


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/images"))
