import json
import tarfile

import pytest

from shardline.errors import DataError
from shardline.formats.transform import FittedTransform, Tokens, keeps_ids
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


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("ab", "abc", True),
        ("-ab", "--bc", True),
        ("ab", "--", True),
        ("ab", "a", False),
        ("ab", "ba", False),
        ("a", "-a", False),
        ("ab", "a-b", False),
        ("-b", "ab", False),
    ],
)
def test_a_retired_token_changes_no_id_but_a_moved_one_does(old, new, kept):
    assert keeps_ids(*([None if token == "-" else token for token in ids] for ids in (old, new))) == kept


@pytest.mark.parametrize("old", [[], ["a"], ['a"', None], ["a", "é\\"]])
@pytest.mark.parametrize("more", [[], ["b", '"]']])
def test_tokens_are_extended_and_compared_as_lists_are(old, more):
    whole = Tokens.of(old).extended(Tokens.of(more))
    assert whole == Tokens.of(old + more)
    assert (whole.after(len(old)), whole.begins_with(Tokens.of(old))) == (more, True)
    assert Tokens.of(old).begins_with(whole) == (not more)
    assert Tokens.of(["ab"]).begins_with(whole) == (not old + more)
