import pytest

from shardline.errors import DataError
from tests.helpers.history import deliver

pytestmark = pytest.mark.heavy


def test_a_catalog_from_a_backup_cannot_use_a_number_again(history):
    catalog = history.root / "catalog.sqlite"
    backup = catalog.read_bytes()
    deliver(history, 6)
    history.run()
    catalog.write_bytes(backup)
    with pytest.raises(DataError, match="holds release 4, which the catalog does not know"):
        history.run()
