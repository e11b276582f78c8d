"""The spec that a command is given, with the options that override it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardline.errors import UsageError

if TYPE_CHECKING:
    from shardline.spec import Spec

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="The dataset's YAML file.")]


def load(file: Path, runner: str | None = None, pairs: list[str] | None = None) -> "Spec":
    from shardline.spec import load_spec

    options: dict[str, list[str]] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not key:
            raise UsageError("--beam-option takes KEY=VALUE, or KEY alone for a switch.")
        options.setdefault(key.lstrip("-"), []).append(value if equals else "true")
    return load_spec(file).with_runner(runner, options)
