"""Drives a night through faults. Run as a process of its own, which imports everything once and then forks.

python -m tests.helpers.faults kill|fill night|erasure FOLDER
"""

import gc
import itertools
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import sqlalchemy as sa

import shardline.ingest.extract.reading
import shardline.ingest.stage.dispatch
import shardline.maintain.erase.command
import shardline.publish.convert.worker
import shardline.publish.fit.build
import shardline.workers.cluster  # noqa: F401
from shardline import api
from shardline.errors import ShardlineError
from tests.helpers.project import DAILY, Project
from tests.helpers.traces import traces

COLUMNS = {"at": "date", "x": {"type": "float", "transform": "zscore"}}
PHASES = {"ingest": Project.ingest, "publish": Project.publish, "gc": Project.gc}
ERASING = {"erase": lambda project: project.erase("alice", purge=True)}


def forked(function):
    """The exit code of a child that runs it. The parent never starts TensorFlow, which does not survive a fork."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        function()
    except ShardlineError as error:
        os._exit(error.exit_code)
    except BaseException:
        traceback.print_exc()
        os._exit(99)
    os._exit(0)


def die_at(step):
    """SIGKILL before the step-th rename, link, deletion or catalog commit, which is also after the one before."""
    steps = itertools.count()

    def count(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        if event in ("os.rename", "os.link", "os.remove"):
            path = str(arguments[0 if event == "os.remove" else 1])
            if "/store/" in path and "/tmp/" not in path.partition("/store/")[2]:
                count()

    sys.addaudithook(audit)
    sa.event.listen(sa.Engine, "commit", count)


def copy_of(project, folder):
    shutil.rmtree(folder, ignore_errors=True)
    return Project(shutil.copytree(project.folder, folder)).declare(**project.raw)


def outcome(project, phase):
    """What must be the same after any fault. The phases that follow depend on nothing else."""
    if phase == "ingest":
        return project.staged(), project.items(), project.planned().contents.unassigned
    if phase == "erase":
        releases = api.releases("data", project.location)
        assert (traces(project.root, ["alice", "SECRET"]), releases.holding_erased) == ([], [])
        record = [(one.rows, one.purged_at is None) for one in releases.erasures]
        return record, project.staged(), project.manifest()["transform"], project.shards(), project.planned().publishes
    kept = sorted(path.name for path in project.dataset.glob("releases/*"))
    return kept, project.shards(), project.verify()["ok"], project.planned().publishes


def night(project):
    project.declare(COLUMNS, partition=DAILY, max_quarantined=0.5)
    project.drop("1.csv", "at,x", "2024-01-01,1", "2024-01-01,3")
    assert forked(project.run) == 0
    project.drop("1.csv", "at,x", "2024-01-01,10", "2024-01-01,30", "2024-01-01,bad", "never,1")
    return PHASES


def erasure(project):
    token = {"type": "string", "transform": "vocabulary"}
    project.declare({"at": "date", "user": token, "email": token}, partition=DAILY)
    project.drop("1.csv", "at,user,email", "2024-01-01,alice,SECRET", "2024-01-01,bob,b", "2024-01-02,bob,b")
    assert forked(project.run) == 0
    return ERASING


def main(mode, story, folder):
    gc.freeze()
    project, faults = Project(folder / "start"), {}
    for phase, action in {"night": night, "erasure": erasure}[story](project).items():
        done = copy_of(project, folder / phase)
        assert forked(lambda: action(done)) == 0  # noqa: B023
        for step in itertools.count():
            victim = copy_of(project, folder / "disk/victim")
            code = (kill if mode == "kill" else fill)(victim, action, step)
            if code == 0:
                faults[phase] = step
                break
            assert code == (-signal.SIGKILL if mode == "kill" else 1), (phase, step, code)
            assert victim.verify()["ok"], (phase, step)
            assert forked(lambda: action(victim)) == 0, (phase, step)  # noqa: B023
            assert outcome(victim, phase) == outcome(done, phase), (phase, step)
        project = done
    print(json.dumps(faults))


def kill(victim, action, step):
    return forked(lambda: (die_at(step), action(victim)))


def fill(victim, action, step):
    """The victim lies on a small file system of its own. Each step leaves a little more of it free."""
    filler = victim.folder.parent / "filler"
    filler.write_bytes(bytes(max(shutil.disk_usage(filler.parent).free - step * 16384, 0)))
    try:
        return forked(lambda: action(victim))
    finally:
        filler.unlink()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
