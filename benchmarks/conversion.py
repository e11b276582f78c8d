"""Times the conversion stage alone, after ingest, fit and imports.

python -m benchmarks.conversion SPEC STORE
"""

import json
import sys

import shardline.convert.work  # noqa: F401  its imports are start-up, not conversion
from benchmarks.measure import timed
from shardline.pipeline import publish
from shardline.pipeline.dataset import Location
from shardline.pipeline.ingest import ingest
from shardline.pipeline.plan import make_plan
from shardline.pipeline.work import Caller, start_work
from shardline.spec import load_spec

if __name__ == "__main__":
    with start_work(load_spec(sys.argv[1]), "run", Caller(Location(sys.argv[2]))) as work:
        ingest(work, None)
        plan = make_plan(work)
        publish.fit(work, plan)
        shards = []
        times = timed(lambda: shards.extend(publish.convert(work, plan)["train"]))
    print(json.dumps(times | {"rows": sum(s.records for s in shards), "sha256": [s.sha256 for s in shards]}))
