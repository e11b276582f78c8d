"""No stored image tells where it was taken, or by whom."""

import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from tests.helpers.drawing import drawn, encoded, save, upright
from tests.helpers.traces import traces

pytestmark = pytest.mark.heavy

OWNER, PLACE = "Alice Owner", "Secret Harbour"


def tagged(seed, kind, orientation=1, **options):
    exif = Image.Exif()
    exif[0x013B], exif[0x0112] = OWNER, orientation
    exif.get_ifd(0x8825).update({1: "N", 2: (59.0, 54.0, 1.0), 18: PLACE})
    return encoded(drawn(seed), kind, exif=exif, **options)


@pytest.mark.parametrize("keys", [{}, {"max_side": 24}])
def test_no_file_of_the_store_has_a_photos_tags(project, keys):
    (texts := PngImagePlugin.PngInfo()).add_text("Author", OWNER)
    files = [
        tagged(0, "JPEG", xmp=f"<city>{PLACE}</city>".encode(), comment=OWNER),
        tagged(1, "JPEG", progressive=True) + tagged(2, "JPEG"),
        tagged(3, "JPEG", orientation=6),
        tagged(4, "PNG", pnginfo=texts),
        tagged(5, "WEBP"),
    ]
    for n, file in enumerate(files):
        save(project.folder / f"photos/{n}", file)
    project.drop("a.csv", "id,image", *(f"{n},photos/{n}" for n in range(len(files))))
    project.declare({"id": "int", "image": {"type": "image"} | keys}).run()
    assert len(traces(project.folder / "photos", [PLACE])) == len(files)
    assert traces(project.root, [OWNER, PLACE]) == []
    stored = [one["image"][0] for one in project.records(by="id")]
    assert [dict(Image.open(io.BytesIO(one)).getexif()) for one in stored] == [{}] * len(files)
    for n in () if keys else (0, 1, 3):
        np.testing.assert_array_equal(upright(stored[n]), upright(files[n]))
    assert project.verify(deep=True)["ok"]
