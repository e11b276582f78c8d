import json
import random

import jsonschema
import pytest
import yaml

from shardline.errors import UsageError
from shardline.spec import load_spec, schemas
from shardline.spec.settings import BuildSettings
from tests.helpers.project import REPOSITORY

FLIGHTS = (REPOSITORY / "schemas/flights.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "generate"),
    [(schemas.SPEC_SCHEMA, schemas.spec_schema), (schemas.MANIFEST_SCHEMA, schemas.manifest_schema)],
)
def test_the_schemas_are_current(name, generate):
    assert (REPOSITORY / "schemas" / name).read_text() == generate(), "Run: python -m shardline.spec.schemas schemas"


def test_an_editor_marks_a_wrong_key_and_no_right_one():
    validator = jsonschema.Draft202012Validator(json.loads(schemas.spec_schema()))
    raw = json.loads(json.dumps(yaml.safe_load(FLIGHTS), default=str))
    validator.validate(raw)
    validator.validate(raw | {"columns": {"x": "int"}, "runner": "local", "output": {"shard_size": "1MB"}})
    assert not validator.is_valid(raw | {"source": raw["source"] | {"table": "t"}})
    assert not validator.is_valid(raw | {"columns": {"x": "integer"}})


def test_fuzzed_specs_load_or_give_our_own_error(tmp_path):
    generator, outcomes = random.Random(5), set()
    values = ["", "[]", "{}", "[[1]]", "{a: {b: c}}", "-1", "1e999", "9" * 40, '"\\0"', '"\\ud800"', "*x", "!!set {}"]
    values += ["true", "~", "../..", "rot13", '"\\U99999999"', "0001-01-01", "&a [*a]", "x" * 300, "{<<: 1}", "sql"]
    keys = ["encoding", "delimiter", "files", "names", "thousands", "kind", "timezone", "fill", "map", "shape", "path"]
    short = [line for line in FLIGHTS.splitlines() if "zscore" not in line or "lookup" in line]
    for _ in range(300):
        lines = list(short)
        at = generator.randrange(1, len(lines))
        key = generator.choice([lines[at].partition(":")[0], f"  {generator.choice(keys)}"])
        entry = f"{key}: {generator.choice(values)}"
        lines[at] = lines[at].replace("role: ignore", entry) if "ignore" in lines[at] else entry
        (tmp_path / "a.yaml").write_text("\n".join(lines))
        try:
            assert BuildSettings.of(load_spec(tmp_path / "a.yaml"), None).key
            outcomes.add("loaded")
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
