import pytest
import sqlalchemy as sa

from tests.helpers.history import deliver

pytestmark = pytest.mark.heavy


def test_the_catalog_grows_with_what_changed(on_both):
    on_both.declare(refit="never")
    for day in (6, 7, 8):
        deliver(on_both, day)
        on_both.run()
    engine = sa.create_engine(on_both.location.catalog_url, poolclass=sa.NullPool)
    with engine.connect() as connection:
        rows = connection.scalar(sa.text("SELECT count(*) FROM shardline_shards"))
        texts = connection.scalar(sa.text("SELECT count(unwritten) FROM shardline_releases"))
    assert (rows, texts) == (len({shard["path"] for v in range(1, 7) for shard in on_both.shards(v)}), 0)
