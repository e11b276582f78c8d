import pytest

from shardline import api
from shardline.errors import UsageError

pytestmark = pytest.mark.heavy


def test_moving_a_tag_rolls_back(history):
    api.tag("data", "prod", history.location)
    assert api.tag("data@1", "prod", history.location).as_json()["previous"] == 3
    assert [(r["version"], r["tags"]) for r in api.releases("data@prod", history.location).as_json()["releases"]] == [
        (1, ["prod"])
    ]
    for reference, name in (("data@9", "prod"), ("data", "7"), ("data", "../x")):
        with pytest.raises(UsageError):
            api.tag(reference, name, history.location)
    api.tag("data", "prod", history.location, delete=True)
    with pytest.raises(UsageError, match="no release 'prod'"):
        api.releases("data@prod", history.location)
