"""A name means one thing."""

import ast
from collections import Counter

from tests.helpers.project import REPOSITORY


def test_no_class_name_is_defined_twice():
    files = sorted(REPOSITORY.glob("etl/shardline/**/*.py"))
    nodes = [node for file in files for node in ast.parse(file.read_text()).body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert "Manifest" in names
    assert [name for name, count in names.items() if count > 1] == []
