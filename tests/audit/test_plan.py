"""`plan` tells what `run` will then do, and writes nothing."""

import pytest

from shardline.audit import plan
from shardline.errors import UsageError
from tests.helpers.house import House
from tests.helpers.project import AT_AND_ID, DAILY
from tests.helpers.servers import free_port


def everything(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


def subjects(planned, action):
    return [step["subject"] for step in planned["work"] if step["action"] == action]


def plan_then_run(project, **flags):
    before = everything(project)
    planned = project.plan(**flags)
    assert everything(project) == before
    ran = project.run(**flags)
    assert planned["exact"]
    assert (planned["publish"], planned["refit"]) == (ran["published"], ran["refit"])
    assert (planned["problems"], planned["anomalies"]) == (ran["problems"], ran["anomalies"])
    assert subjects(planned, "validate") == sorted(ran["ingest"]["staged"] + ran["ingest"]["rejected"])
    assert set(ran["ingest"]["drops"]) <= set(subjects(planned, "read"))
    assert len(subjects(planned, "convert")) == ran["partitions"]["converted"]
    return planned


@pytest.mark.heavy
def test_plan_foretells_the_runs_of_a_folder(project):
    project.declare(AT_AND_ID, partition=DAILY)
    for day in (1, 2, 3):
        project.day(day, 60)
    assert subjects(plan_then_run(project), "commit") == ["release 1"]
    assert plan_then_run(project)["work"] == []
    project.day(4, 10)
    assert plan_then_run(project)["anomalies"]
    project.day(2, 1)
    assert not plan_then_run(project)["publish"]
    assert subjects(plan_then_run(project, allow_shrink=True), "convert") == ["2024-01-02"]
    assert subjects(plan_then_run(project, start="2024-01-03", end="2024-01-03"), "validate") == ["2024-01-03"]
    assert subjects(plan_then_run(project.declare(where="id != 1001")), "convert") == ["2024-01-01"]
    assert subjects(plan_then_run(project.declare(window=3)), "remove") == ["2024-01-01"]
    # The stored profiles lack this column's tokens, and a run completes them.
    vocabulary = AT_AND_ID | {"id": {"type": "int", "transform": "vocabulary"}}
    assert plan_then_run(project.declare(vocabulary))["model"]["changes"]


@pytest.mark.heavy
def test_plan_foretells_the_runs_of_a_warehouse(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(d1=[1], d2=[2])
    first = project.plan(end="2024-01-02")
    assert (first["exact"], subjects(first, "read")) == (False, ["2024-01-01", "2024-01-02"])
    assert project.plan(rehearse=True)["publish"]
    project.run()
    assert not plan_then_run(project)["publish"]
    house.add(d3=[3])
    planned = plan_then_run(project)
    assert subjects(planned, "read")[:3] == ["2024-01-01", "2024-01-02", "2024-01-03"]
    assert subjects(planned, "convert") == ["2024-01-03"]
    house.declare(partition={"grain": "week"})
    assert subjects(plan_then_run(project), "convert") == ["2024-W01"]


def test_a_warehouse_that_is_out_of_reach_is_still_planned(project):
    house = House(project, f"sqlite:///{project.folder}/house.db")
    house.add(d1=[1])
    project.ingest()
    house.declare(url=f"postgresql://127.0.0.1:{free_port()}/down")
    planned = project.plan()
    assert (planned["exact"], subjects(planned, "read")[:2]) == (False, ["2024-01-01", "2024-01-02"])
    assert "cannot be read from here" in planned["notes"][0]


def test_a_large_ingest_is_rehearsed_only_on_request(project, monkeypatch):
    monkeypatch.setattr(plan, "REHEARSED_BYTES", 100)
    project.declare(AT_AND_ID).day(1)
    planned = project.plan()
    assert (planned["exact"], [step["action"] for step in planned["work"]]) == (False, ["read"])
    assert "Give --rehearse" in planned["notes"][0]
    assert project.plan(rehearse=True)["publish"]
    assert not project.root.exists()


def test_a_typo_in_an_expression_is_refused_even_without_a_rehearsal(project):
    project.declare({"rating": "int", "twice": {"type": "int", "expr": "ratng * 2"}}).drop("a.csv", "rating", "1")
    with pytest.raises(UsageError, match="ratng"):
        project.plan(rehearse=False)
    assert project.cli("plan", "data.yaml").returncode == 2


def test_plan_and_ingest_warn_of_an_expression_that_reads_the_clock(project):
    project.declare(AT_AND_ID | {"age": {"type": "int", "expr": 'current_date - "at"::date'}}).day(1)
    for result in (project.plan(rehearse=False), project.ingest()):
        assert result["notes"][0].startswith("columns.age.expr reads the clock, through current_date")
    assert len(project.staged("age")) == 10
