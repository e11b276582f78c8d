"""No message that a task can log, or the tab can show, names a flag: it holds a control, which Airflow words."""

import ast
import json
import pickle
import re
import runpy
from typing import get_args

import pytest

from shardline.wording import COMMAND_LINE, Control, ControlName, Message, worded
from tests.helpers.project import AT_AND_ID, DAILY, REPOSITORY

SOURCE = REPOSITORY / "etl/shardline"
# Importing the package would import Airflow, which takes over logging.
IN_AIRFLOW = runpy.run_path(str(SOURCE / "airflow/words.py"))["words_of_dags"]("a")
COMMAND_LINE_ONLY = (
    *("cli/", "offline/", "scaffold/", "audit/", "sources/sample", "wording", "__init__"),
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


def test_no_message_spells_a_flag_and_every_control_has_its_words():
    texts = [text for text in messages() if " " in text]
    assert len(texts) > 1000
    # A whole command in backticks stays, as the UI has nothing in its place. Only the reader's callers see the last.
    spelled = [text for text in texts if re.search(r"--(?!set )[a-z]", re.sub(r"`shardline [^`]*`", "", text))]
    assert [text for text in spelled if "takes the derived value" not in text] == []
    assert IN_AIRFLOW.keys() == COMMAND_LINE.keys() == set(get_args(ControlName))


@pytest.mark.parametrize(
    ("parts", "on_the_command_line", "in_airflow"),
    [
        (
            ["If it is meant, ", Control("publish_allowing_shrink"), "."],
            "If it is meant, run with --allow-shrink.",
            'If it is meant, trigger a_publish with "Allow shrinking" ticked.',
        ),
        (
            ["Or ", Control("accept", "2024-01-02")],
            "Or run with --accept 2024-01-02",
            'Or trigger a_ingest with 2024-01-02 in "Accept anomalies"',
        ),
        (["No. ", Control("refit")], "No. Run once with --refit", 'No. Trigger a_publish with "Refit" ticked'),
        (
            [Control("start"), " 2 is after ", Control("end")],
            "--start 2 is after --end",
            '"First date" 2 is after "Last date"',
        ),
        (
            ["It is --refit {}. Check ", Control("root")],
            "It is --refit {}. Check --root",
            "It is --refit {}. Check SHARDLINE_ROOT",
        ),
    ],
)
def test_each_interface_words_a_message_also_once_it_was_stored_or_sent(parts, on_the_command_line, in_airflow):
    message = Message(*parts)
    for copy in (message, Message.loads(json.loads(json.dumps(message.dumps()))), pickle.loads(pickle.dumps(message))):
        assert (copy, worded(copy, IN_AIRFLOW)) == (on_the_command_line, in_airflow)


def test_a_stored_finding_has_its_numbers_and_its_way_out(project):
    project.declare(AT_AND_ID, partition=DAILY).day(1, 10)
    project.ingest()
    project.day(1, 4)
    project.ingest()
    attempt = project.states()["2024-01-01"].attempt
    [finding] = attempt.findings
    assert (finding.kind, finding.partition, finding.numbers) == ("shrink", "2024-01-01", {"seen": 4, "usual": 10})
    assert 'whole, or trigger a_ingest with 2024-01-01 in "Accept anomalies".' in worded(attempt.reason, IN_AIRFLOW)
