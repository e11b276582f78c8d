"""`run --as`: a trial is built from the original's stored drops, and changes nothing of it."""

import shutil

import pytest

from shardline import api
from shardline.errors import DataError, UsageError
from shardline.reader import open_release
from tests.helpers.drawing import FOLDER, LABELLED, save
from tests.helpers.house import House
from tests.helpers.project import DAILY, Project, expectation
from tests.helpers.traces import ALICE, COLUMNS, csv_lines, others, rows_of, traces

pytestmark = pytest.mark.heavy

WIDER = COLUMNS | {"note": "string"}
ROWS = [*rows_of(1), *rows_of(2, alice=2), *rows_of(3)]


def view(project, name="try"):
    """A project through which to look at the trial."""
    trial = Project(project.folder, project.catalog)
    trial.dataset, trial.raw = project.root / name, project.raw | {"name": name}
    return trial


def state(project):
    return {file: (content, file.stat().st_mtime_ns) for file, content in project.files().items()}


@pytest.fixture(scope="module")
def built_archived(tmp_path_factory):
    """Three nights, whose files are gone. The ids are not in the order that one build would give them."""
    project = Project(tmp_path_factory.mktemp("archived")).declare(COLUMNS, partition=DAILY, refit="grow")
    for day, rows in enumerate((ROWS[:6], ROWS[6:14], ROWS[14:]), 1):
        project.drop(f"{day}.csv", *csv_lines(rows))
        project.run()
    shutil.rmtree(project.folder / "drops")
    return project


@pytest.fixture
def archived(built_archived, tmp_path):
    return Project(shutil.copytree(built_archived.folder, tmp_path / "copy")).declare(**built_archived.raw)


@pytest.mark.parametrize("catalog", ["sqlite", "postgres"])
def test_an_added_column_from_archived_drops(archived, catalog, request):
    if catalog == "postgres":
        archived.catalog = request.getfixturevalue("postgres").new_database()
        api.recover("data", archived.location)
    archived.drop("4.csv", *csv_lines(rows_of(4)))
    before, states = state(archived), archived.states()
    result = archived.declare(WIDER).run(trial="try")
    assert (result["dataset"], result["version"], result["problems"]) == ("try", 1, [])
    assert view(archived).staged("note") == sorted(one["note"] for one in [*ROWS, *rows_of(4)])
    original, trial = open_release(archived.dataset), open_release(archived.root / "try")
    assert [trial.vocabulary(n) for n in ("user", "email")] == [original.vocabulary(n) for n in ("user", "email")]
    for second in ("try", "try@1"):
        diff = api.diff("data", second, archived.location)
        assert (diff.to, diff.spec, diff.partitions.added) == ("try@1", ["columns.note"], ["2024-01-04"])
        assert (diff.model.changes, diff.model.ids_change) == (["note is added"], False)
    assert not archived.run(trial="try")["published"]
    assert (state(archived), archived.states()) == (before, states)
    assert api.releases("data", archived.location).trials == ["try"]

    assert api.discard("try", archived.location).removed == [1]
    assert not (archived.root / "try").exists()
    assert state(archived) == before
    assert archived.run(trial="try")["version"] == 1


def test_with_dates_only_those_partitions_are_read_and_built(archived):
    archived.declare(WIDER, window=1).run(trial="try", start="2024-01-01", end="2024-01-02")
    trial = view(archived)
    assert list(trial.manifest()["partitions"]) == sorted(trial.states()) == ["2024-01-01", "2024-01-02"]
    assert {drift.distance for drift in api.diff("data", "try", archived.location).drift.values()} == {0}
    assert len(list(trial.dataset.glob("ledger/*"))) == 3 + 2
    result = archived.run(trial="try", start="2024-01-03", end="2024-01-03")
    assert (result["problems"], list(trial.manifest()["partitions"])) == ([], ["2024-01-03"])
    archived.declare(window=None, partition=DAILY | {"grain": "week"})
    assert archived.run(trial="try", start="2024-01-02", end="2024-01-02")["rows"]["written"] == len(ROWS)


def test_it_follows_the_original_and_survives_its_gc(archived):
    archived.declare(WIDER).run(trial="try")
    archived.declare(COLUMNS).drop("1.csv", *csv_lines(rows_of(1)[:5]))
    archived.forget("3.csv")
    archived.run()
    archived.gc()
    shutil.rmtree(archived.folder / "drops")
    assert api.verify("try", api.Caller(archived.location), deep=True).ok
    archived.drop("again.csv", *csv_lines(rows_of(3)))
    for name in ("try", "new"):
        archived.declare(WIDER).run(trial=name)
        assert view(archived, name).column("n", by="n") == [one["n"] for one in [*ROWS[:5], *ROWS[6:14]]]
    before = state(archived)
    api.gc("try", archived.location, keep=1, grace_days=0)
    api.recover("try", archived.location)
    assert not archived.run(trial="try")["published"]
    assert state(archived) == before


def test_a_warehouse_that_has_purged_its_rows(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(d1=[1], d2=[2], d3=[3])
    house.declare(partition={"end": "2024-01-03"})
    project.run()
    house.execute("DELETE FROM events WHERE id = 1", "UPDATE events SET extra = 'x'")
    house.declare({"extra": {"type": "string", "optional": True}}, partition={"end": "2024-01-03"})
    result = project.run(trial="try", start="2024-01-01", end="2024-01-02")
    assert result["ingest"]["drops"] == ["2024-01-01", "2024-01-02"]
    assert view(project).staged("id", "extra") == [(1, None), (2, "x")]


def test_images_whose_files_are_gone(project):
    for number in range(3):
        save(project.folder / f"photos/cat/{number}.jpg", number)
    project.declare(LABELLED, source=FOLDER | {"pattern": "{label}/*"}).run()
    shutil.rmtree(project.folder / "photos")
    project.declare(LABELLED | {"wide": {"type": "int", "expr": "image_width * 2"}}).run(trial="try")
    assert sorted(one["image"] for one in view(project).records()) == sorted(one["image"] for one in project.records())


def test_names_that_are_taken_are_left_alone(archived):
    archived.run(trial="try")
    archived.declare(name="other").drop("1.csv", *csv_lines(ROWS))
    archived.ingest()
    for name, message in {"data": "is no trial", "try": "is a trial of data", "../x": "cannot name a trial"}.items():
        with pytest.raises(UsageError, match=message):
            archived.run(trial=name)
    with pytest.raises(UsageError, match="try is a trial of data"):
        archived.declare(name="try").run()
    with pytest.raises(UsageError, match="has no dataset 'dta'"):
        archived.declare(name="dta").run(trial="new")
    with pytest.raises(UsageError, match="data is no trial"):
        api.discard("data", archived.location)
    api.tag("try", "best", archived.location)
    with pytest.raises(UsageError, match="try has the tag best"):
        api.discard("try", archived.location)
    assert not (archived.root / "new").exists()


def test_an_erasure_covers_the_trials(archived):
    archived.expect(expectation("column_values_to_not_be_null", column="note")).declare(WIDER).run(trial="try")
    archived.run(trial="early", start="2024-01-01", end="2024-01-01")
    (archived.folder / "suite.json").unlink()
    api.tag("try", "best", archived.location)
    result = archived.declare(COLUMNS, expectations=None).erase(ALICE, purge=True)
    assert "try@best (release 1)" in result["problems"][0]
    told = [(one["dataset"], one["erased"], one["version"], one["removed"]) for one in result["trials"]]
    assert told == [("early", 2, 2, [1]), ("try", 2, 2, [])]
    api.tag("try", "best", archived.location)
    assert archived.erase(ALICE, purge=True)["problems"] == []
    assert traces(archived.root) == []
    assert view(archived).column("n", by="n") == others(ROWS, "n")
    assert list(view(archived, "early").manifest()["partitions"]) == ["2024-01-01"]
    archived.drop("4.csv", *csv_lines(rows_of(4, alice=1)))
    for name in ("try", "new"):
        assert archived.declare(WIDER).run(trial=name)["rows"]["filtered"] == 3
    assert traces(archived.root) == []


def test_a_trial_that_cannot_be_published_again_is_named_and_then_purged_whole(archived):
    (archived.folder / "own.py").write_text("def preprocessing_fn(inputs):\n    return {'twice': inputs['n'] * 2}\n")
    archived.declare(preprocess="own.py").run(trial="try")
    (archived.folder / "own.py").unlink()
    [trial] = archived.declare(preprocess=None).erase(ALICE, purge=True, dry_run=True)["trials"]
    assert "--purge removes it whole" in trial["notes"][-1]
    assert api.recover("data", archived.location).trials == ["try"]
    [problem] = archived.erase(ALICE)["problems"]
    assert problem.startswith("In the trial try: try@1 is still the newest release, and holds the rows.")
    result = archived.erase(ALICE, purge=True)
    assert (result["problems"], result["trials"][0]["discarded"]) == ([], True)
    assert traces(archived.root) == []


def test_a_trial_that_an_erasure_did_not_reach_does_not_run(archived, monkeypatch):
    archived.run(trial="try")
    with monkeypatch.context() as patch:
        patch.setattr("shardline.maintain.erase.command.trials_of", lambda *_: {})
        archived.erase(ALICE)
    with pytest.raises(DataError, match="interrupted before it reached try"):
        archived.run(trial="try")
