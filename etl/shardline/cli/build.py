"""The commands that build releases."""

from typing import TYPE_CHECKING, Annotated

import typer

from shardline.cli.command import command
from shardline.cli.spec_file import SpecFile, load
from shardline.cli.summary import show_ingest, show_plan, show_publish, show_run

if TYPE_CHECKING:
    from shardline import api

Start = Annotated[str | None, typer.Option(metavar="DATE", help="Rebuild the partitions from this date.")]
End = Annotated[str | None, typer.Option(metavar="DATE", help="Rebuild the partitions up to and with this date.")]
AllowShrink = Annotated[
    bool, typer.Option("--allow-shrink", help="Let a partition, or the release, lose over half its rows.")
]
Accept = Annotated[list[str] | None, typer.Option(metavar="PARTITION", help="Accept its anomalies. Repeatable.")]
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


@command(show_run)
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


@command(show_publish)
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


@command(show_plan, problems_fail=False)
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
