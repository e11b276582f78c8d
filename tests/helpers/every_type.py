"""A small dataset with a column of every type."""

from tests.helpers.project import Project

COLUMNS = {
    "id": "int",
    "Größe (m)": {"type": "float", "transform": "zscore"},
    "count": {"type": "int", "transform": "log", "map": {"none": 0}},
    "city": {"type": "string", "transform": "vocabulary"},
    "note": "string",
    "code": {"type": "int", "transform": "vocabulary"},
    "open": {"type": "bool", "fill": False},
    "day": {"type": "date", "fill": "2000-01-01"},
    "at": "timestamp",
    "tags": {"type": "list[string]", "transform": "vocabulary", "max_length": 2},
    "point": {"type": "list[float]", "shape": [2]},
    "kind": {"type": "string", "role": "label", "transform": "vocabulary", "map": {"b.": "b"}},
}
DROP = [
    ",".join(COLUMNS),
    '0,1.5,3,Zürich,é,7,true,2024-03-01,2024-03-01T12:00:00,"[""a"",""b"",""c""]","[1,2]",a',
    '1,,none,,,,,,2024-03-01T12:00:00Z,[],"[3,4]",b.',
    '2,4,9007199254740993,Bern,x,-1,false,1969-12-31,2024-07-01T00:00:00,"[""b""]",,b',
]


def build_every_type(folder):
    """Release 1 has the layout `examples`, and release 2 `packed`."""
    project = Project(folder)
    project.declare(COLUMNS, partition={"column": "at", "grain": "year", "timezone": "Europe/Zurich"})
    project.drop("a.csv", *DROP)
    assert project.run()["rows"]["written"] == 3
    assert project.declare(output={"layout": "packed"}).run()["version"] == 2
    return project
