import pytest
from typer.testing import CliRunner

from shardline.cli.app import app


@pytest.mark.parametrize("command", [[], ["run"], ["verify"]])
def test_a_flag_is_shown_without_a_value(command):
    text = CliRunner().invoke(app, [*command, "--help"]).output
    assert "--help" in text
    assert "bool" not in text.lower()
    assert ("FOLDER" in text) == bool(command)
