"""The example's spec of the flights, for a project of the tests."""

import yaml

from tests.helpers.project import REPOSITORY


def flights_spec(*, lookups=False):
    """With lookups it reads what `write_all_drops` writes to `drops`, and without them the days in `drops` itself."""
    text = (REPOSITORY / "schemas/flights.yaml").read_text().replace("../drops/", "drops/")
    spec = yaml.safe_load(text) | {"name": "data", "expectations": None}
    if lookups:
        return spec
    columns = {name: column for name, column in spec["columns"].items() if "lookup" not in column}
    return spec | {"source": spec["source"] | {"path": "drops"}, "lookups": None, "columns": columns}
