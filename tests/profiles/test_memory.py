import pyarrow as pa

from shardline.profiles import profile
from shardline.profiles.profile import Profile
from tests.helpers.project import DAILY
from tests.helpers.tables import write_parquet


def test_a_plan_holds_a_few_profiles_at_a_time(project, monkeypatch):
    users, days = [f"user {n}" for n in range(5000)], 28
    for day in range(1, days + 1):
        write_parquet(project.folder / f"drops/{day}.parquet", at=[f"2024-01-{day:02d}"] * len(users), user=users)
    columns = {"at": {"type": "date", "role": "ignore"}, "user": {"type": "string", "transform": "vocabulary"}}
    project.declare(columns, source={"kind": "parquet", "path": "drops"}, partition=DAILY).ingest()
    loads, sizes, held = Profile.loads, [], []

    def watched(data):
        sizes.append((loaded := loads(data)).table.nbytes)
        held.append(pa.total_allocated_bytes())
        return loaded

    monkeypatch.setattr(profile, "_BATCH_BYTES", 200_000)  # about two of these profiles
    monkeypatch.setattr(Profile, "loads", watched)
    project.plan()
    assert len(held) >= days
    assert max(held) - held[0] < days / 2 * max(sizes)
