"""A fourth store of format 1, from commit d1a28a6, whose graphs have no `rules`. It too is never edited or rebuilt.

`posts` has a null in the float `gaps`, and Chinese and an emoji in `text`. `plain` has neither column.
"""

from pathlib import Path

import numpy as np
import pytest

import shardline
from shardline import api
from shardline.dataset.dataset import Caller, Location
from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers.contents import contents, unpack_store

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_store("1-rules", tmp_path)


def next_night(name):
    assert not shardline.run(f"{name}.yaml", root="store")["published"]
    Path("posts/2.csv").write_text("at,id,gaps,whole,heat,text,title\n2024-01-02,4,9,6,90,day,a\n")
    return shardline.run(f"{name}.yaml", root="store")


def by_id(release, name):
    [batch] = release.batches("train", 9)
    return list(batch[name][np.argsort(batch["id"])])


def test_the_next_release_corrects_nulls_and_words_and_keeps_ids_and_scales(expected):
    assert next_night("posts")["version"] == 2
    old, new = open_release("store/posts@1"), open_release("store/posts@2")
    np.testing.assert_equal(contents("store/posts@1"), expected["posts@1"])
    assert (by_id(new, "gaps"), by_id(new, "heat")[:3]) == ([1, 5, 5, 9], by_id(old, "heat"))
    known, tokens = old.vocabulary("text"), new.vocabulary("text")
    assert (tokens[: len(known)], [tokens[n] for n in by_id(new, "text")[1]]) == (known, [*"我爱你😀"])
    with pytest.raises(UsageError, match=r"rows: gaps \(this version [^)]*\), text \([^)]*\)\. Train"):
        new.batches("train", 9, since=1)
    assert api.verify("posts", Caller(Location("store")), deep=True).ok


def test_a_dataset_with_nothing_to_correct_keeps_its_shards_and_its_models():
    assert next_night("plain")["shards"] == {"written": 1, "reused": 1}
    release = open_release("store/plain")
    assert release.steps("train", 1, since=1) == 1
    assert api.diff("plain@1", "plain@2", Location("store")).model.compatible
    served = release.transform({"whole": [None], "heat": [-999]}, columns=["whole", "heat"])
    assert (float(served["whole"][0]), float(served["heat"][0])) == (3, 0)
