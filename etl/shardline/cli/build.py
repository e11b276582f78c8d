"""The commands that build releases, and what they print."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from shardline.cli.command import SpecFile, command, load
from shardline.cli.terminal import say, say_each, show_table
from shardline.results import RunResult, gravest_first
from shardline.wording import counted, listed

if TYPE_CHECKING:
    from shardline import api

# What a run, or its plan, prints.


def show_ingest(console: Console, result: "api.IngestResult") -> None:
    if result.ingest.forgotten is not None:
        say(console, f"Forgot {listed(result.ingest.forgotten)}. The next release will not hold its rows.")
    say(console, _staged(result.ingest) or "Nothing new to stage.")
    show_notes(console, result)


def _show_run(console: Console, result: "api.BuildResult") -> None:
    if staged := _staged(result.ingest):
        say(console, staged)
    _show_publish(console, result)


def _show_publish(console: Console, result: "api.PublishResult") -> None:
    show_notes(console, result)
    if result.version is None:
        return
    release = f"{result.dataset}@{result.version}"
    if not result.published:
        outcome = "Held back" if result.findings.held else "Nothing to publish"
        say(console, f"{outcome}: {release} is the newest release.", style="bold")
        return
    partitions = result.partitions
    say(console, f"Published {release}", style="bold green")
    say(console, f"  partitions  {partitions.converted:,} converted, {partitions.reused:,} reused")
    say(console, f"  shards      {result.shards.written:,} written, {result.shards.reused:,} reused")
    say(console, f"  rows        {accounting(result.rows)}")
    say(console, f"  transform   {'fitted' if result.refit else 'unchanged'}")
    say(console, f"  manifest    {result.manifest}")


def accounting(rows: "api.ReleaseRows") -> str:
    fates = {"quarantined": rows.quarantined, "filtered": rows.filtered, "duplicate": rows.duplicate}
    others = "".join(f" + {count:,} {fate}" for fate, count in fates.items() if count)
    unassigned = f", and {rows.unassigned:,} without a usable time" if rows.unassigned else ""
    return f"{rows.read:,} read = {rows.written:,} written{others}{unassigned}"


def _staged(ingest: "api.IngestSummary") -> str | None:
    partitions = counted(len(ingest.staged), "partition")
    if ingest.drops:
        return f"Read {counted(len(ingest.drops), 'drop')} and staged {partitions}."
    return f"Staged {partitions}." if ingest.staged else None


def show_notes(console: Console, result: RunResult) -> None:
    say_each(console, result.findings.notes, 12, label="-", style="yellow")
    if waiting := result.findings.waiting:
        say(console, f"Waiting for labels: {counted(len(waiting), 'partition')}, from {waiting[0]} on.")
    anomalies = [anomaly for anomaly in result.findings.anomalies if anomaly.partition not in result.findings.blocked]
    say_each(
        console, [anomaly.summary for anomaly in gravest_first(anomalies)], 12, label="Anomaly:", style="bold yellow"
    )


def _show_plan(console: Console, result: "api.PlanResult") -> None:
    show_notes(console, result)
    if not result.work:
        newest = f"{result.dataset}@{result.version} is up to date" if result.version else "nothing is staged"
        outcome = "A run would publish nothing." if result.findings.held else f"Nothing to do: {newest}."
        say(console, outcome, style="bold")
        return
    groups = groupby(result.work, key=lambda step: (step.action, step.reason))
    rows = [(action, listed([step.subject for step in steps], 2), why) for (action, why), steps in groups]
    reused: dict[tuple[str, str], list[str]] = {}
    for shard in result.reuse:
        reused.setdefault((shard.split, shard.reason), []).append(shard.partition)
    rows[-1:-1] = [  # before the commit
        ("reuse", f"{split} of {listed(list(dict.fromkeys(names)), 2)}", why) for (split, why), names in reused.items()
    ]
    show_table(console, ["work", "on", "because"], rows)
    if result.exact and not result.publish:
        say(console, "\nA run would publish nothing.", style="bold")
    elif result.version:
        model = result.model
        aspects = {"shapes": model.shapes_change, "ids": model.ids_change, "meanings": model.meanings_change}
        verdict = ", ".join(f"{aspect} {'CHANGE' if changes else 'stay'}" for aspect, changes in aspects.items())
        say(console, f"\nFor a model trained on release {result.version}: {verdict}.", style="bold")
        for change in model.changes:
            say(console, change, label="-", style="yellow")


# The commands that build releases.

Start = Annotated[str | None, typer.Option(metavar="DATE", help="Rebuild the partitions from this date.")]
End = Annotated[str | None, typer.Option(metavar="DATE", help="Rebuild the partitions up to and with this date.")]
AllowShrink = Annotated[
    bool, typer.Option("--allow-shrink", help="Let partitions lose over half their rows: those of the dates, or all.")
]
Accept = Annotated[
    list[str] | None, typer.Option(metavar="PARTITION", help="Let it pass as it is, or `all`. Repeatable.")
]
Rehearse = Annotated[
    bool | None,
    typer.Option(help="Try the ingest on a scratch copy. Default: if it reads little.", show_default=False),
]
Refit = Annotated[bool, typer.Option("--refit", help="Fit the transform again, whatever the policy.")]
Reset = Annotated[bool, typer.Option("--reset-vocabulary", help="Number all tokens anew. Old embeddings will not fit.")]
Trial = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="Build a trial of this name, and leave the dataset alone.")
]
Runner = Annotated[str | None, typer.Option(metavar="NAME", help="A Beam runner. Default: this process.")]
BeamOption = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A Beam pipeline option. Repeatable.")]


@command(_show_run)
def run(
    caller: "api.Caller",
    spec: SpecFile,
    start: Start = None,
    end: End = None,
    refit: Refit = False,
    reset_vocabulary: Reset = False,
    allow_shrink: AllowShrink = False,
    accept: Accept = None,
    runner: Runner = None,
    beam_option: BeamOption = None,
    trial: Trial = None,
) -> "api.BuildResult":
    """Ingest what is new, and publish a release if anything changed."""
    from shardline import api

    dates, request = api.Dates.parse(start, end, from_controls=True), api.RefitRequest(refit, reset_vocabulary)
    loaded = load(spec, runner, beam_option)
    return api.run(loaded, caller, dates, request, allow_shrink=allow_shrink, accept=accept or (), trial=trial)


@command(show_ingest)
def ingest(
    caller: "api.Caller",
    spec: SpecFile,
    start: Start = None,
    end: End = None,
    allow_shrink: AllowShrink = False,
    accept: Accept = None,
    runner: Runner = None,
    beam_option: BeamOption = None,
) -> "api.IngestResult":
    """Extract, validate and stage what is new."""
    from shardline import api

    loaded, dates = load(spec, runner, beam_option), api.Dates.parse(start, end, from_controls=True)
    return api.ingest(loaded, caller, dates, allow_shrink=allow_shrink, accept=accept or ())


@command(_show_publish)
def publish(
    caller: "api.Caller",
    spec: SpecFile,
    refit: Refit = False,
    reset_vocabulary: Reset = False,
    allow_shrink: AllowShrink = False,
    runner: Runner = None,
    beam_option: BeamOption = None,
) -> "api.PublishResult":
    """Fit, convert and commit what is staged."""
    from shardline import api

    request = api.RefitRequest(refit, reset_vocabulary)
    return api.publish(load(spec, runner, beam_option), caller, request, allow_shrink=allow_shrink)


@command(_show_plan)
def plan(
    caller: "api.Caller",
    spec: SpecFile,
    start: Start = None,
    end: End = None,
    refit: Refit = False,
    reset_vocabulary: Reset = False,
    allow_shrink: AllowShrink = False,
    accept: Accept = None,
    rehearse: Rehearse = None,
) -> "api.PlanResult":
    """Show what a run would do, and why. It changes nothing."""
    from shardline import api

    dates, request = api.Dates.parse(start, end, from_controls=True), api.RefitRequest(refit, reset_vocabulary)
    return api.plan(
        load(spec), caller, dates, request, allow_shrink=allow_shrink, accept=accept or (), rehearse=rehearse
    )


COMMANDS = [run, ingest, publish, plan]
