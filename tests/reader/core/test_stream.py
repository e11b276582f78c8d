import json
import subprocess
import sys

import pytest

from tests.helpers.releases import LAYOUTS, flat, ids_of, open_release, write_release

READ_WITH_NUMPY = """
import json, sys
sys.modules["tensorflow"] = sys.modules["google"] = None
from shardline.reader.core.division import Division
from shardline.reader.core.folder import find_release
from shardline.reader.core.options import ReadOptions
from shardline.reader.core.stream import BlockStream

folder, manifest, _ = find_release(sys.argv[1])
options = ReadOptions(seed=4, epochs=2, buffer_bytes=500)
stream = BlockStream(folder, manifest, "train", Division(2, 5, False), options, manifest.features, None)
print(json.dumps([number for block in stream.blocks(1) for number in block.rows.values["id"].tolist()]))
"""


@pytest.mark.heavy
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_core_gives_the_datasets_rows_without_tensorflow(tmp_path, layout):
    write_release(tmp_path, [40, 7, 33], layout)
    found = json.loads(subprocess.check_output([sys.executable, "-c", READ_WITH_NUMPY, tmp_path]))
    dataset = open_release(f"{tmp_path}@1").dataset("train", 5, worker=(1, 2), seed=4, epochs=2, buffer_bytes=500)
    assert (found, len(found)) == (flat(ids_of(dataset)), 80)
