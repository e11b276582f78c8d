"""Random histories of a vocabulary that grows, against a plain account of who should have which id."""

import random
import shutil

import pytest

from shardline import api
from tests.helpers.users import Visits, thirty_nights

pytestmark = pytest.mark.heavy

USERS = "abcdefghijklmnopqrstuvwxyzäéñ"
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.system) for seed in (1, 2, 3))]


@pytest.fixture(autouse=True)
def narrow_tables(monkeypatch):
    """As with millions of tokens, a night loads only its own."""
    monkeypatch.setattr("shardline.publish.plan.builder._MANY_TOKENS", 8)
    monkeypatch.setattr("shardline.publish.plan.builder._BYTES_A_TOKEN", 10**6)


def history(project, draw, steps):
    """Yields after each change: a new day, a corrected or forgotten one, a window, or a day whose numbers drift."""
    days = []
    for step in range(steps):
        known = USERS[: 5 + 2 * step]
        users = [draw.choices(known, k=draw.randint(low, 5)) for low in (3, 0, 0)]
        action = draw.choice(["new"] * 4 + ["correct", "correct", "forget", "window", "shift"]) if step > 2 else "new"
        if action == "forget" and len(days) > 2:
            project.forget(f"drops/{days.pop(draw.randrange(len(days) - 1))}.csv")
        elif action == "window":
            project.declare(window=draw.choice([None, 4]))
        elif action == "correct":
            project.night(draw.choice(days), *users)
        else:
            days.append(max(days, default=0) + 1)
            project.night(days[-1], *users, x=(step, 2 * step) if action == "shift" else (0, 1))
        yield step


@pytest.mark.parametrize("seed", SEEDS)
def test_under_drift_reuse_gives_the_bytes_of_converting_everything(tmp_path, seed):
    draw = random.Random(seed)
    output = {"layout": draw.choice(["examples", "packed"])}
    project = Visits(tmp_path, output=output).edit("user", min_count=1 + 2 * (seed % 2), oov_buckets=3)
    ids, reused_in_refits = [], 0
    for _ in history(project, draw, 12):
        refit = draw.random() < 0.15
        planned = project.plan(refit=refit, allow_shrink=True)
        result = project.run(refit=refit, allow_shrink=True)
        assert project.stored_hashes() == project.converted_hashes()
        assert {shard["path"] for shard in planned["reuse"]} <= set(project.paths().values())
        assert not result["published"] or result["shards"]["written"] <= planned["shards"]["written"]
        if result["published"] and result["version"] > 1:
            before = {shard["sha256"]: shard["path"] for shard in project.shards(result["version"] - 1)}
            same_rows = project.manifest(result["version"] - 1)["partitions"]
            for shard in project.shards():
                [name] = shard["partitions"]
                if same_rows.get(name, {}).get("fingerprint") == project.manifest()["partitions"][name]["fingerprint"]:
                    assert before.get(shard["sha256"], shard["path"]) == shard["path"]
        earlier, ids = ids, project.release().vocabulary("user")
        assert ids[: len(earlier)] == earlier
        reused_in_refits += result["refit"] * result["shards"]["reused"]
        if draw.random() < 0.3:
            project.gc()
    assert reused_in_refits > 10


def expected_id(user, ids):
    import tensorflow as tf

    return ids.index(user) if user in ids else 1 + int(tf.strings.to_hash_bucket_fast(user, 3))


@pytest.mark.parametrize("seed", SEEDS)
def test_under_grow_each_shard_keeps_the_ids_of_its_night(tmp_path, seed):
    draw, min_count = random.Random(seed), 3 + 2 * (seed % 2)
    project = Visits(tmp_path, refit="grow").edit("user", min_count=min_count, oov_buckets=3)
    ids, seen_with, partitions, behind = [None] * 4, {}, {}, 0
    for step in history(project, draw, 12):
        refit = step == 11 or draw.random() < 0.1
        result = project.run(refit=refit, allow_shrink=True)
        earlier, release = ids, project.release()
        ids = release.vocabulary("user")
        qualified = {user for user, count in project.training_counts().items() if count >= min_count}
        assert (ids[: len(earlier)], set(ids[len(earlier) :])) == (earlier, qualified - set(earlier))

        before = partitions
        partitions = {name: found["fingerprint"] for name, found in project.manifest()["partitions"].items()}
        changed = {name for name in partitions if partitions[name] != before.get(name)}
        rescaled = any(note.startswith("Refitted because") for note in result["notes"])
        seen_with |= dict.fromkeys(partitions if refit or rescaled else changed, ids)
        rows = project.releasable("id", "user", "partition", "split")
        assert project.values() == {id_: [expected_id(user, seen_with[name])] for id_, user, name, _ in rows}
        behind += sum(expected_id(user, seen_with[name]) != expected_id(user, ids) for _, user, name, _ in rows)
        if changed and before:
            if not refit and not rescaled:
                assert {f"2024-01-{day:02d}" for day, _ in project.written()} == changed
            batches = release.batches("train", 99, since=release.version - 1, columns=["id", "user"])
            new = [id_ for batch in batches for id_ in batch["id"]]
            assert sorted(new) == [id_ for id_, _, name, split in rows if name in changed and split == "train"]

        if draw.random() < 0.4:
            project.gc()
            assert len(list(project.dataset.glob("transforms/*.zip"))) == 1
        if draw.random() < 0.25:
            (project.root / "catalog.sqlite").unlink()
            api.recover("data", project.location)
        if step % 3 == 1:
            hashes = project.stored_hashes()
            shutil.rmtree(project.dataset / "shards")
            checked = project.verify(deep=True, repair=True)
            assert (checked["ok"], checked["sampled"], project.stored_hashes()) == (True, len(rows), hashes)
    assert behind > 0
    assert project.stored_hashes() == project.converted_hashes()
    assert not any("vocabulary_sizes" in shard for shard in project.shards())


@pytest.mark.system
@pytest.mark.parametrize(
    ("refit", "min_count", "most"), [("grow", 1, 1.05), ("grow", 5, 1.05), ("drift", 1, 2.6), ("drift", 5, 15.5)]
)
def test_thirty_nights_with_a_tenth_of_new_users(project, refit, min_count, most):
    converted, shards, advised = 0, set(), False
    for result in thirty_nights(project, refit=refit, min_count=min_count):
        converted += sum(shard["records"] for shard in project.shards() if shard["path"] not in shards)
        shards = {shard["path"] for shard in project.shards()}
        advised |= any("`refit: grow`" in note for note in result["notes"])
    print(f"{refit}, min_count {min_count}: {converted / 90_000:.2f} times the rows delivered")
    assert (converted / 90_000 <= most, advised) == (True, refit == "drift")
