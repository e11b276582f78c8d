import shutil

from shardline.publish.plan.builder import build_plan
from shardline.publish.plan.explain import explain_plan


def test_a_plan_is_built_and_explained_from_its_inputs_alone(project):
    project.declare({"word": {"type": "string", "transform": "vocabulary"}}).drop("a.csv", "word", "a", "b", "b")
    project.ingest()
    inputs, printed = project.plan_inputs(), project.plan()
    shutil.rmtree(project.folder)
    plan = build_plan(inputs)
    assert (plan.refit.tokens["word"].tokens, plan.convert) == (["b", "a"], {"all": "it is new"})
    assert build_plan(inputs) == plan
    assert explain_plan(inputs, plan, [], exact=True).as_json() == printed


def test_planning_writes_nothing_when_it_has_to_count_tokens(project):
    project.declare({"code": "int"}).drop("a.csv", "code", "7", "8", "8")
    project.ingest()
    before = project.files()
    project.declare({"code": {"type": "int", "transform": "vocabulary", "on_null": "quarantine"}})
    assert project.planned().refit.tokens["code"].tokens == ["8", "7"]
    assert project.files() == before
