import json
import tarfile

import pytest

from shardline.errors import DataError
from shardline.formats.transform import FittedTransform
from tests.helpers.project import REPOSITORY


@pytest.mark.parametrize("store", ["1", "1-upkeep"])
def test_a_released_transform_keeps_its_id_and_its_json(store):
    with tarfile.open(REPOSITORY / f"tests/formats/{store}.tar.xz") as archive:
        texts = [archive.extractfile(entry).read() for entry in archive if entry.name.endswith("/transform.json")]
    assert len(texts) >= 4
    for text in texts:
        stored = json.loads(text)
        fitted = FittedTransform.loads(json.dumps(stored | {"added later": 1}), "transform.json")
        assert (fitted.recipe.id, json.loads(fitted.dumps())) == (stored["id"], stored)


@pytest.mark.parametrize("text", ["", "{}", '{"recipe": []}'])
def test_a_damaged_one_is_named(text):
    with pytest.raises(DataError, match=r"store/transform\.json is damaged"):
        FittedTransform.loads(text, "store/transform.json")
