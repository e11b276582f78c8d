import shutil

import pytest

from shardline import api
from shardline.errors import DataError
from tests.helpers import servers
from tests.helpers.history import deliver

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_empty_catalog_is_refused_and_recover_restores_it(request, history, kind):
    traced, states = api.lineage("data", history.location).as_json(), history.states()
    replacement = f"sqlite:///{history.folder}/new.db"
    history.catalog = request.getfixturevalue("postgres").new_database() if kind == "postgres" else replacement
    with pytest.raises(DataError, match="shardline recover data") as raised:
        history.run()
    api.recover("data", history.location)
    assert (api.lineage("data", history.location).as_json(), history.states()) == (traced, states)
    assert history.run()["ingest"]["staged"] == []
    deliver(history, 6)
    assert history.run()["version"] == 4
    assert not any(
        servers.PASSWORD.encode() in content for content in [*history.files().values(), str(raised.value).encode()]
    )
    history.catalog = None
    with pytest.raises(DataError, match="was written with another catalog"):
        history.run()


def test_a_removed_folder_needs_recover_to_begin_anew(history):
    shutil.rmtree(history.dataset)
    with pytest.raises(DataError, match="is empty, but the catalog knows"):
        history.ingest()
    api.recover("data", history.location)
    assert len(history.ingest()["ingest"]["staged"]) == 3
