import json

import pytest

from shardline.errors import UsageError
from shardline.spec import load_spec
from shardline.spec.suite import load_suite
from tests.helpers.project import expectation


def load(project, **keys):
    project.declare({"x": "int"}).expect()
    entries = [expectation("column_values_to_be_between", column="x", max_value=5)]
    (project.folder / "suite.json").write_text(json.dumps({"expectations": entries} | keys))
    return load_suite(load_spec(project.spec))


@pytest.mark.parametrize("keys", [{}, {"suite_parameters": None}, {"suite_parameters": {"unused": 1}}])
def test_a_suite_that_uses_no_parameter_has_its_released_fingerprint(project, keys):
    suite = load(project, **keys)
    assert (suite.fingerprint, list(suite.describe())) == ("b5e00230de83d0c9449adb80", ["name", "expectations"])


def test_parameters_are_an_object(project):
    with pytest.raises(UsageError, match=r'suite\.json: "suite_parameters" is a JSON object'):
        load(project, suite_parameters=[1])
