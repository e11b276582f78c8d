"""The commands that take a spec."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shardline.cli.command import Report, command
from shardline.cli.terminal import say, show_table
from shardline.errors import UsageError
from shardline.progress import counted, listed

if TYPE_CHECKING:
    from shardline.pipeline.api import Options
    from shardline.pipeline.work import Caller
    from shardline.spec import Spec

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="The dataset's YAML file.")]
Start = Annotated[str | None, typer.Option(metavar="DATE", help="Rebuild the partitions from this date.")]
End = Annotated[str | None, typer.Option(metavar="DATE", help="Rebuild the partitions up to and with this date.")]
AllowShrink = Annotated[bool, typer.Option("--allow-shrink", help="Let a partition lose over half its rows.")]
Refit = Annotated[bool, typer.Option("--refit", help="Fit the transform again, whatever the policy.")]
Reset = Annotated[bool, typer.Option("--reset-vocabulary", help="Number all tokens anew. Old embeddings will not fit.")]
Runner = Annotated[str | None, typer.Option(metavar="NAME", help="A Beam runner. Default: this process.")]
BeamOption = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A Beam pipeline option. Repeatable.")]


def _summary(console: Console, report: Report) -> None:
    if (ingested := report.get("ingest")) is not None:
        if "forgotten" in ingested:
            say(console, f"Forgot {listed(ingested['forgotten'])}. The next release will not hold its rows.")
        if ingested["drops"] or ingested["staged"]:
            read = f"Read {counted(len(ingested['drops']), 'drop')} and staged" if ingested["drops"] else "Staged"
            say(console, f"{read} {counted(len(ingested['staged']), 'partition')}.")
        elif "published" not in report:
            say(console, "Nothing new to stage.")
    for note in report["notes"][:12]:
        say(console, note, label="-", style="yellow")
    if len(report["notes"]) > 12:
        say(console, f"and {len(report['notes']) - 12:,} more; --json lists all.", label="-", style="yellow")
    if report.get("version") is None:
        return
    release, partitions = f"{report['dataset']}@{report['version']}", report["partitions"]
    if not report["published"]:
        say(console, f"Nothing to publish: {release} is the newest release.", style="bold")
        return
    say(console, f"Published {release}", style="bold green")
    rows = report["rows"]
    others = "".join(f" + {rows[key]:,} {key}" for key in ("quarantined", "filtered", "duplicate") if rows[key])
    unassigned = f", and {rows['unassigned']:,} without a usable time" if rows["unassigned"] else ""
    say(console, f"  partitions  {partitions['converted']:,} converted, {partitions['reused']:,} reused")
    say(console, f"  rows        {rows['read']:,} read = {rows['written']:,} written{others}{unassigned}")
    say(console, f"  transform   {'fitted' if report['refit'] else 'unchanged'}")
    say(console, f"  manifest    {report['manifest']}")


def _plan(console: Console, report: Report) -> None:
    if not report["work"]:
        newest = f"{report['dataset']}@{report['version']} is up to date" if report["version"] else "nothing is staged"
        say(console, f"Nothing to do: {newest}.", style="bold")
        return
    groups = groupby(report["work"], key=lambda step: (step["action"], step["reason"]))
    rows = [(action, listed([step["subject"] for step in steps], 2), why) for (action, why), steps in groups]
    show_table(console, ["work", "on", "because"], rows)
    if any(step["action"] in ("read", "validate") for step in report["work"]):
        say(console, "\nWhat ingest stages is planned once it has run.")
    if report["version"]:
        model = report["model"]
        verdicts = [f"{what} {'CHANGE' if model[f'{what}_change'] else 'stay'}" for what in ("shapes", "ids")]
        say(
            console,
            f"\nFor a model trained on release {report['version']}: {', '.join(verdicts)}.",
            style="bold",
        )
        for change in model["changes"]:
            say(console, change, label="-", style="yellow")


@command(_summary)
def run(
    caller: "Caller",
    spec: SpecFile,
    start: Start = None,
    end: End = None,
    refit: Refit = False,
    reset_vocabulary: Reset = False,
    allow_shrink: AllowShrink = False,
    runner: Runner = None,
    beam_option: BeamOption = None,
) -> Report:
    """Ingest what is new, and publish a release if anything changed."""
    from shardline.pipeline import api

    options = _options(start, end, refit=refit, reset_vocabulary=reset_vocabulary, allow_shrink=allow_shrink)
    return api.ingest_and_publish(_load(spec, runner, beam_option), caller, options)


@command(_summary)
def ingest(
    caller: "Caller",
    spec: SpecFile,
    start: Start = None,
    end: End = None,
    allow_shrink: AllowShrink = False,
    runner: Runner = None,
    beam_option: BeamOption = None,
) -> Report:
    """Extract, validate and stage what is new."""
    from shardline.pipeline import api

    return api.ingest(_load(spec, runner, beam_option), caller, _options(start, end, allow_shrink=allow_shrink))


@command(_summary)
def publish(
    caller: "Caller",
    spec: SpecFile,
    refit: Refit = False,
    reset_vocabulary: Reset = False,
    runner: Runner = None,
    beam_option: BeamOption = None,
) -> Report:
    """Fit, convert and commit what is staged."""
    from shardline.pipeline import api

    options = _options(refit=refit, reset_vocabulary=reset_vocabulary)
    return api.publish(_load(spec, runner, beam_option), caller, options)


@command(_plan, problems_fail=False)
def plan(caller: "Caller", spec: SpecFile, refit: Refit = False, reset_vocabulary: Reset = False) -> Report:
    """Show what a run would do, and why."""
    from shardline.pipeline import api

    return api.plan(_load(spec), caller, _options(refit=refit, reset_vocabulary=reset_vocabulary))


@command(_summary)
def forget(
    caller: "Caller",
    spec: SpecFile,
    file: Annotated[str, typer.Argument(help="The path or name of a drop, or of one image.")],
) -> Report:
    """Withdraw a source file's rows from later releases."""
    from shardline.pipeline import api

    return api.forget(_load(spec), caller, file)


COMMANDS = [run, ingest, publish, plan]


def _load(file: Path, runner: str | None = None, pairs: list[str] | None = None) -> "Spec":
    from shardline.pipeline.api import with_runner
    from shardline.spec import load_spec

    options: dict[str, list[str]] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not key:
            raise UsageError("--beam-option takes KEY=VALUE, or KEY alone for a switch.")
        options.setdefault(key.lstrip("-"), []).append(value if equals else "true")
    return with_runner(load_spec(file), runner, options)


def _options(start: str | None = None, end: str | None = None, **flags: Any) -> "Options":
    from shardline.pipeline.api import Options, as_date

    return Options(as_date(start, "--start"), as_date(end, "--end"), **flags)
