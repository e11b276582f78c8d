"""The commands that look at releases."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal

from shardline.cli.command import Reference, Report, command
from shardline.cli.terminal import say, show_table

if TYPE_CHECKING:
    from shardline.pipeline.work import Caller


def _releases(console: Console, report: Report) -> None:
    if not report["releases"]:
        say(console, f"{report['dataset']} has no release yet.")
        return
    rows = [
        (
            release["version"],
            release["created_at"][:16].replace("T", " "),
            release["partitions"],
            release["rows"]["written"],
            decimal(release["bytes"]),
            release["transform"][:8],
            ", ".join(release["tags"]),
        )
        for release in report["releases"]
    ]
    show_table(console, ["version", "created (UTC)", "partitions", "rows", "size", "transform", "tags"], rows)


@command(_releases)
def releases(caller: "Caller", name: Reference) -> Report:
    """List a dataset's releases."""
    from shardline.pipeline import look

    return look.releases(name, caller.location)


COMMANDS = [releases]
