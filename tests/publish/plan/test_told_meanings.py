"""Seeded histories. Where `transform` gives a raw value another feature, `plan`, `diff` and `since` have said so."""

import itertools
import os
import random

import numpy as np
import pytest

from shardline import api
from shardline.errors import UsageError
from shardline.reader import open_release
from tests.helpers.project import DAILY, Project

pytestmark = pytest.mark.heavy

COLUMNS = {
    "at": {"type": "date", "role": "ignore"},
    "x": {"type": "float", "transform": "zscore"},
    "n": {"type": "int", "transform": "bucketize", "buckets": 3},
    "plain": "float",
    "flat": {"type": "float", "transform": "minmax"},
    "w": {"type": "string", "transform": "vocabulary"},
    "hidden": {"type": "int", "role": "ignore"},
    "twice": {"type": "int", "expr": "hidden * 2", "fill": 0},
}
PROBES = {"x": [3, 55, None], "n": [3, 12, 30], "plain": [3, 5, None], "flat": [1, 2, 3], "w": [*"abc"]}
PROBES |= {"hidden": [3, 5, None]}


class History(Project):
    def __init__(self, folder, draw):
        super().__init__(folder)
        self.draw, self.days = draw, 0
        self.declare(COLUMNS, partition=DAILY, anomalies="ignore").night()

    def night(self, shift=0, words="aab", flat=0):
        self.days += 1
        cells = ([n + shift, n + shift, n + shift, 1 + flat * n, words[n % len(words)], n] for n in range(20))
        rows = (",".join(map(str, [f"2024-01-{self.days:02d}", *row])) for row in cells)
        self.drop(f"{self.days}.csv", "at,x,n,plain,flat,w,hidden", *rows)

    def edit(self, name, **keys):
        self.declare(self.raw["columns"] | {name: COLUMNS[name] | keys})

    def changes(self):
        """Each gives the flags of the next run, if it has any."""
        return [
            lambda: self.night(),
            lambda: self.night(shift=30, words="cccb"),
            lambda: self.night(flat=1),
            lambda: self.night(shift=9) or {"refit": True},
            lambda: self.night(words="b") or self.night(words="b") or {"reset_vocabulary": True},
            lambda: self.declare(drift={"shift": 0.1}).night(shift=-40),
            lambda: self.declare(source=self.raw["source"] | {"null_values": [3]}) and None,
            lambda: self.edit("hidden", map={"5": 6}),
            lambda: self.edit("twice", **self.draw.choice([{"fill": 1}, {"expr": "hidden * 3"}])),
            lambda: self.edit("x", transform=self.draw.choice(["log", "minmax"])),
            lambda: self.declare(where="n > 15") and None,
        ]


def is_told(model):
    return model["meanings_change"] or model["ids_change"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_no_meaning_changes_untold(tmp_path, seed):
    project = History(tmp_path, draw := random.Random(seed))
    project.run()
    plans = {}
    for change in draw.sample(changes := project.changes(), len(changes)):
        flags = change() or {}
        model = project.plan(**flags)["model"]
        plans[project.run(allow_shrink=True, **flags)["version"]] = model
    last = api.rollback(f"data@{draw.randrange(2, 8)}", api.Caller(project.location), by="ana").version

    releases = {version: open_release(f"{project.dataset}@{version}") for version in range(1, last + 1)}
    served = {version: release.transform(PROBES) for version, release in releases.items()}
    counts = {True: 0, False: 0}
    for old, new in itertools.combinations(releases, 2):
        seen = {name: served[old][name].numpy() != 1 if name == "w" else True for name in served[old]}
        differing = [name for name in seen if np.any(seen[name] & (served[old][name] != served[new][name]).numpy())]
        for name in served[old]:
            try:
                releases[new].steps("train", 1, since=old, columns=name)
            except UsageError as error:
                counts[True] += "another meaning" in str(error)
            else:
                assert name not in differing, (old, new)
                counts[False] += 1
        if differing and (new == old + 1 or draw.random() < 0.15):
            verdict = api.diff(f"data@{old}", f"data@{new}", project.location).as_json()["model"]
            assert (is_told(verdict), verdict["compatible"]) == (True, False), (old, new, differing)
        if new == old + 1 and new in plans:
            assert is_told(plans[new]) or not differing, (new, differing)
            assert plans[new]["ids_added"] or differing or np.array_equal(served[old]["w"], served[new]["w"])
    assert min(counts.values()) > 20
