"""Gathers the commands."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from shardline import __version__
from shardline.cli import audit, build, init, maintain, offline


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Typer's help shows `<bool>` beside a flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Turn tables and images that keep arriving into versioned, validated TFRecord datasets.",
    epilog="Exit codes: 0 done, 1 a fault that a retry may cure, 2 bad call or spec, 3 data refused or damaged.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS = {
    "Build": init.COMMANDS + build.COMMANDS,
    "Use": offline.COMMANDS,
    "Look": audit.COMMANDS,
    "Maintain": maintain.COMMANDS,
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(cls=_Command, rich_help_panel=panel)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"shardline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
