"""What a run, or its plan, prints."""

from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console

from shardline.cli.terminal import say, say_each, show_table
from shardline.results import RunResult, gravest_first
from shardline.wording import counted, listed

if TYPE_CHECKING:
    from shardline import api


def show_ingest(console: Console, result: "api.IngestResult") -> None:
    if result.ingest.forgotten is not None:
        say(console, f"Forgot {listed(result.ingest.forgotten)}. The next release will not hold its rows.")
    say(console, _staged(result.ingest) or "Nothing new to stage.")
    show_notes(console, result)


def show_run(console: Console, result: "api.BuildResult") -> None:
    if staged := _staged(result.ingest):
        say(console, staged)
    show_publish(console, result)


def show_publish(console: Console, result: "api.PublishResult") -> None:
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
    anomalies = [anomaly for anomaly in result.findings.anomalies if anomaly.partition not in result.findings.blocked]
    say_each(
        console, [anomaly.summary for anomaly in gravest_first(anomalies)], 12, label="Anomaly:", style="bold yellow"
    )


def show_plan(console: Console, result: "api.PlanResult") -> None:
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
