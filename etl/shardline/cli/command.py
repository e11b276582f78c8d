"""What every command shares: its common options, its output and its exit code."""

import functools
import inspect
import json
import logging
import os
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shardline.cli.terminal import Bars, say, terminal
from shardline.errors import DataError, ShardlineError
from shardline.noise import heavy_imports

if TYPE_CHECKING:
    from shardline.pipeline.work import Caller

Report = dict[str, Any]
Render = Callable[[Console, Report], None]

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


def command(render: Render, *, problems_fail: bool = True) -> Callable[[Callable[..., Report]], Callable[..., None]]:
    """Makes a command of a function that takes a Caller and returns a report. `problems` in it give exit 3."""

    def decorate(function: Callable[..., Report]) -> Callable[..., None]:
        @functools.wraps(function)
        def wrapper(root: str, catalog: str | None, as_json: bool, verbose: bool, **arguments: Any) -> None:
            if verbose:
                os.environ["SHARDLINE_VERBOSE"] = "1"
                logging.basicConfig(level=logging.INFO)
            with terminal(verbose=verbose) as (out, err):
                report = _attempt(lambda: function(_caller(root, catalog, err), **arguments), err, verbose)
                if as_json:
                    print(json.dumps(report, default=str), file=out.file, flush=True)
                elif "error" not in report:
                    render(out, report)
                _list_problems(err, report.get("problems", []))
            failed = problems_fail and report.get("problems")
            raise typer.Exit(report.get("exit_code", DataError.exit_code if failed else 0))

        own = list(inspect.signature(function).parameters.values())[1:]
        parameters = [*own, *inspect.signature(_common).parameters.values()]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _caller(root: str, catalog: str | None, console: Console) -> "Caller":
    with heavy_imports():
        from shardline.pipeline.dataset import Location
        from shardline.pipeline.work import Caller

    return Caller(Location(root, catalog), Bars(console))


def _attempt(action: Callable[[], Report], console: Console, verbose: bool) -> Report:
    try:
        return action()
    except KeyboardInterrupt:
        message, code = "Interrupted. The last release is whole; run again to finish.", 130
    except Exception as error:
        if verbose:
            traceback.print_exc()
        if isinstance(error, ShardlineError):
            message, code = str(error), error.exit_code
        else:
            message, code = (
                f"Unexpected {type(error).__name__}: {error}\nRun with --verbose for the traceback.",
                1,
            )
    say(console, message, label="Error:", style="bold red")
    return {"error": message, "exit_code": code}


def _list_problems(console: Console, problems: list[str], most: int = 10) -> None:
    for problem in problems[:most]:
        say(console, problem, label="!", style="bold red")
    if len(problems) > most:
        say(console, f"and {len(problems) - most:,} more; --json lists all.", label="!", style="bold red")
