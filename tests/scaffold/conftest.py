import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from shardline import api


@pytest.fixture
def drafted(project, monkeypatch):
    """Drafts the project's spec and suite, and gives the result with its notes as one text too."""
    monkeypatch.chdir(project.folder)

    def drafted(source="drops", **options):
        report = api.init(source, output=Path("data.yaml"), force=True, **options).as_json()
        project.raw = yaml.safe_load(project.spec.read_text())
        return report | {"said": "\n".join(report["notes"])}

    return drafted


@pytest.fixture
def draft(project, drafted):
    """Drafts the project's spec, checks it against the schema beside it, and ingests without the suite."""

    def draft(source="drops", **options):
        report = drafted(source, **options)
        schema = project.spec.read_text().splitlines()[0].partition("$schema=")[2]
        jsonschema.Draft202012Validator(json.loads(Path(schema).read_text())).validate(project.raw)
        assert project.declare(expectations=None).ingest()["problems"] == []
        return report

    return draft


@pytest.fixture
def table(project):
    """Delivers a CSV file whose columns are functions of the row's number."""

    def table(rows=200, file="a.csv", **columns):
        lines = (",".join(str(cell(n)) for cell in columns.values()) for n in range(rows))
        return project.drop(file, ",".join(columns), *lines)

    return table
