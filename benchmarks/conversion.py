"""Times the conversion stage alone, after ingest, fit and imports.

python -m benchmarks.conversion SPEC STORE
"""

import json
import sys

import shardline.publish.convert.worker  # noqa: F401  its imports are start-up, not conversion
from benchmarks.measure import timed
from shardline import api
from shardline.dataset.runs import open_run
from shardline.publish import steps
from shardline.publish.plan.builder import build_plan
from shardline.publish.plan.load import load_inputs
from shardline.spec import load_spec

if __name__ == "__main__":
    spec, caller = load_spec(sys.argv[1]), api.Caller(api.Location(sys.argv[2]))
    api.ingest(spec, caller, api.Dates())
    with open_run(spec, "publish", caller, "write") as context:
        plan = build_plan(load_inputs(context, api.RefitRequest()))
        steps.fit(context, plan)
        shards, work = [], (context.store, context.workers, context.progress, plan.shards, plan.transform)
        times = timed(lambda: shards.extend(steps.convert(*work)["train"]))
    print(json.dumps(times | {"rows": sum(s.records for s in shards), "sha256": [s.sha256 for s in shards]}))
