"""No message that a task can log, or the tab can show, names a flag."""

import ast
import re
import runpy

import pytest

from tests.helpers.project import REPOSITORY

SOURCE = REPOSITORY / "etl/shardline"
# Importing the package would import Airflow, which takes over logging.
for_operators = runpy.run_path(str(SOURCE / "airflow/forms.py"))["for_operators"]
COMMAND_LINE_ONLY = (
    *("cli/", "scaffold/", "audit/", "sources/sample", "airflow/", "__init__"),
    *("maintain/verify", "maintain/erase/", "maintain/discard"),
)


def messages():
    for file in SOURCE.rglob("*.py"):
        if not file.relative_to(SOURCE).as_posix().startswith(COMMAND_LINE_ONLY):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            inner = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
            inner |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
            for node in (node for node in nodes if id(node) not in inner):
                if isinstance(node, ast.JoinedStr):
                    yield "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


def test_every_flag_in_a_message_has_its_words():
    found = [for_operators(text, "data") for text in messages() if " " in text and re.search(r"--[a-z]", text)]
    assert len(found) > 20
    left = [text for text in found if re.search(r"--(?!set )[a-z]", re.sub(r"`shardline [^`]*`", "", text))]
    assert left == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Deliver it whole, or run with --allow-shrink.", 'or trigger a_ingest with "Allow shrinking" ticked.'),
        ("If the loss is meant, run with --allow-shrink.", ', trigger a_publish with "Allow shrinking" ticked.'),
        ("Correct it, or run with --accept 2024-01-02.", 'trigger a_ingest with 2024-01-02 in "Accept anomalies".'),
        ("Run once with --refit.", 'Trigger a_publish with "Refit" ticked.'),
        ("--start 2 is after --end 1.", '"First date" 2 is after "Last date" 1.'),
        ("It isn't '--refit'. Check --root.", "It isn't '--refit'. Check SHARDLINE_ROOT."),
    ],
)
def test_the_words_name_the_dag_and_its_field(text, words):
    assert for_operators(text, "a").endswith(words)
