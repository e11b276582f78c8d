"""What every command shares: its spec, its common options, its output and its exit code."""

import functools
import gc
import inspect
import json
import logging
import os
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from rich.console import Console

from shardline.cli.terminal import Bars, say, say_each, terminal
from shardline.errors import DataError, ShardlineError, UsageError
from shardline.results import Result
from shardline.runtime import heavy_imports

if TYPE_CHECKING:
    from shardline import api
    from shardline.spec import Spec


R = TypeVar("R", bound=Result)

Reference = Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="A dataset, and a release number or tag.")]


def _common(
    root: Annotated[
        str, typer.Option(envvar="SHARDLINE_ROOT", metavar="FOLDER", help="The store: a folder or bucket.")
    ] = "store",
    catalog: Annotated[
        str | None,
        typer.Option(envvar="SHARDLINE_CATALOG", metavar="URL", help="A SQLAlchemy URL. Default: SQLite in the store."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    verbose: Annotated[
        bool,
        typer.Option("--verbose", "-v", envvar="SHARDLINE_VERBOSE", help="Show library logs and tracebacks."),
    ] = False,
) -> None:
    """Lends its parameters to every command."""


def command(show: Callable[[Console, R], None]) -> Callable[[Callable[..., R]], Callable[..., None]]:
    """Makes a command of a function that takes a Caller and returns a result. The result's problems give exit 3."""

    def decorate(function: Callable[..., R]) -> Callable[..., None]:
        @functools.wraps(function)
        def wrapper(root: str, catalog: str | None, as_json: bool, verbose: bool, **arguments: Any) -> None:
            if verbose:
                os.environ["SHARDLINE_VERBOSE"] = "1"
                logging.basicConfig(level=logging.INFO)
            with terminal(verbose=verbose) as (out, err):
                try:
                    result = function(_caller(root, catalog, err), **arguments)
                except (Exception, KeyboardInterrupt) as error:
                    message, exit_code = _describe(error, verbose=verbose)
                    say(err, message, label="Error:", style="bold red")
                    if as_json:
                        _print_json(out, {"error": message, "exit_code": exit_code})
                    raise typer.Exit(exit_code) from None
                if as_json:
                    _print_json(out, result.as_json())
                else:
                    show(out, result)
                say_each(err, result.problems, 10, label="!", style="bold red")
            raise typer.Exit(DataError.exit_code if result.problems else 0)

        own = list(inspect.signature(function).parameters.values())[1:]
        parameters = [*own, *inspect.signature(_common).parameters.values()]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _caller(root: str, catalog: str | None, console: Console) -> "api.Caller":
    with heavy_imports():
        from shardline import api

        gc.freeze()  # what is imported lives as long as the process, so the collector need not search it
    return api.Caller(api.Location(root, catalog), Bars(console))


def _describe(error: BaseException, *, verbose: bool) -> tuple[str, int]:
    """The message and the exit code for what stopped a command."""
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. The last release is whole; run again to finish.", 130
    if verbose:
        traceback.print_exception(error)
    if isinstance(error, ShardlineError):
        return str(error), error.exit_code
    return f"Unexpected {type(error).__name__}: {error}\nRun with --verbose for the traceback.", 1


def _print_json(console: Console, document: Mapping[str, Any]) -> None:
    print(json.dumps(document, default=str), file=console.file, flush=True)


# The spec that a command is given, with the options that override it.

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
