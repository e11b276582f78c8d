"""A log of users' visits, whose vocabulary grows."""

import hashlib
import tempfile
from collections import Counter

import numpy as np

from shardline.formats.manifest import SPLITS
from shardline.publish.convert.item import Receipt
from tests.helpers.project import DAILY, Project

COLUMNS = {
    "at": {"type": "date", "role": "ignore"},
    "part": {"type": "string", "role": "ignore"},
    "id": "int",
    "user": {"type": "string", "transform": "vocabulary"},
    "x": {"type": "float", "transform": "zscore"},
}


class Visits(Project):
    def __init__(self, folder, columns=None, **keys):
        super().__init__(folder)
        split = {"column": "part"}
        self.declare(COLUMNS | (columns or {}), partition=DAILY, split=split, anomalies="ignore", **keys)

    def night(self, day, train, validation="", test="", x=(0, 1)):
        """Delivers a day with two rows for each user, so that `x` keeps its mean and spread. A letter is a user."""
        rows = [
            (split, user, value)
            for split, users in zip(SPLITS, (train, validation, test), strict=True)
            for user in users
            for value in x
        ]
        lines = (f"2024-01-{day:02d},{split},{day * 1000 + n},{user},{x}" for n, (split, user, x) in enumerate(rows))
        self.drop(f"{day}.csv", ",".join(COLUMNS), *lines)
        return self

    def edit(self, name, **keys):
        return self.declare(self.raw["columns"] | {name: self.raw["columns"][name] | keys})

    def release(self, version=""):
        from shardline.reader import open_release

        return open_release(f"{self.dataset}@{version}".rstrip("@"))

    def paths(self, version=None):
        """Each shard's path, by day and split."""
        splits = self.manifest(version)["splits"]
        return {(int(s["partitions"][0][-2:]), name): s["path"] for name in splits for s in splits[name]["shards"]}

    def written(self):
        """The days and splits whose shards the release before the newest did not have."""
        before = set(self.paths(self.manifest()["parent"]).values())
        return {place for place, path in self.paths().items() if path not in before}

    def values(self, name="user"):
        """What the shards hold for each row's id."""
        return {row["id"][0]: row[name] for split in self.manifest()["splits"] for row in self.records(split)}

    def training_counts(self):
        return Counter(user for user, split in self.releasable("user", "split") if split == "train")

    def stored_hashes(self):
        return sorted(hashlib.sha256((self.dataset / s["path"]).read_bytes()).hexdigest() for s in self.shards())

    def converted_hashes(self):
        """Converts all rows with the newest transform and its whole table, in a copy of the store."""
        import shutil

        from shardline.publish.convert.worker import convert
        from shardline.store import open_store

        with tempfile.TemporaryDirectory() as folder:
            store = open_store(shutil.copytree(self.dataset, f"{folder}/copy"))
            receipts = [Receipt.model_validate_json(convert(store, item.model_dump_json())) for item in self.items()]
        return sorted(shard.sha256 for receipt in receipts for found in receipt.shards.values() for shard in found)


def thirty_nights(project, **keys):
    """3,000 rows a night. A tenth are of new users, and the rest of earlier ones, who are 5,000 at first."""
    random, users = np.random.default_rng(0), 5000
    user = {"type": "string", "transform": "vocabulary", "min_count": keys.pop("min_count")}
    columns = {"at": COLUMNS["at"], "id": "int", "user": user, "x": COLUMNS["x"]}
    project.declare(columns, partition=DAILY, split={"hash": "id"}, anomalies="ignore", **keys)
    for day in range(1, 31):
        drawn = [*random.integers(users, size=2700), *range(users, users + 300)]
        rows = (f"2024-01-{day:02d},{day * 3000 + n},u{user},{random.normal():.3f}" for n, user in enumerate(drawn))
        project.drop(f"{day}.csv", "at,id,user,x", *rows)
        users += 300
        yield project.run()
