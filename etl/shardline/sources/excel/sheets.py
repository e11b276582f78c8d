"""Has a workbook's sheets written as CSV files, and words what goes wrong."""

import errno
import io
import json
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardline.errors import DataError, RetryableError, suggest
from shardline.spec.source import ExcelOptions
from shardline.wording import counted, listed

MAX_BYTES = 2 * 2**30
"""Of a workbook's unpacked parts, and of the memory in which a sheet is read."""
_TOO_LARGE = (
    f"it takes over {MAX_BYTES // 2**30} GiB to read, which is the limit. Delete any cell that lies far from the "
    "table, or save the sheet as CSV."
)


@dataclass(frozen=True)
class Sheet:
    name: str
    file: Path | None = None
    """Its cells as CSV, unless it was passed over."""
    rows: int = 0
    notes: list[str] = field(default_factory=list)


def export_sheets(file: Path, options: ExcelOptions, folder: Path) -> list[Sheet]:
    """All sheets. The one that `options` names has a file, or else each visible one."""
    _check_size(file)
    order = {"file": str(file), "folder": str(folder), "sheet": options.sheet, "decimal": options.decimal or "."}
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("export.py")),
        json.dumps(order | {"width": len(options.names or ()), "memory": MAX_BYTES}),
    ]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ended.returncode == -signal.SIGABRT:
        raise DataError(_TOO_LARGE)
    if ended.returncode:
        raise RetryableError(
            f"Reading a workbook ended with status {ended.returncode}. {ended.stderr[-300:]} Run again."
        )
    answer = json.loads(ended.stdout)
    if "error" in answer:
        raise _fault(answer["error"], answer["text"], answer["errno"])
    sheets = [
        Sheet(entry["name"], Path(entry["file"]), entry["rows"], _totals_notes(entry["totals"]))
        if "file" in entry
        else Sheet(entry["name"])
        for entry in answer["sheets"]
    ]
    if options.sheet and not any(sheet.file for sheet in sheets):
        raise DataError(f"it has no sheet {options.sheet!r}. {suggest(options.sheet, [s.name for s in sheets])}")
    return sheets


def _check_size(file: Path) -> None:
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise DataError(_TOO_LARGE)


def _fault(kind: str, text: str, number: int | None) -> Exception:
    if number not in (None, errno.EINVAL):  # the machine's fault; EINVAL is a bad zip offset
        return OSError(number, text)
    if kind == "MemoryError" or text.startswith("Cell limit exceeded"):
        return DataError(_TOO_LARGE)
    if kind == "PasswordError":
        return DataError("it is protected by a password. Save a copy without one.")
    return DataError(
        f"it cannot be read as a workbook ({' '.join(text.split())[:200].rstrip('.')}). Deliver it again, whole. If it "
        "is CSV, HTML or XML under a workbook's name, or has a password, open it in Excel and save it as .xlsx."
    )


def _totals_notes(rows: list[int]) -> list[str]:
    return [f"skipped {counted(len(rows), 'row')} of totals: {listed(list(map(str, rows)), 3)}."] if rows else []


# A copy that holds one sheet of a workbook, as CSV in a zip. That is what stays of a workbook once rows are erased.

_MARK = b"shardline sheet "


def write_sheet(name: str, table: bytes, target: Path) -> None:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = _MARK + name.encode()
        archive.writestr(zipfile.ZipInfo("sheet.csv"), table, zipfile.ZIP_DEFLATED)
    target.write_bytes(packed.getvalue())


def kept_sheet(file: Path, wanted: str | None = None) -> str | None:
    """The name of the sheet, or None if the file is a workbook. Raises DataError if it is not the `wanted` one."""
    comment = b""
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError, OSError), zipfile.ZipFile(file) as archive:
        comment = archive.comment
    if not comment.startswith(_MARK):
        return None
    name = comment.removeprefix(_MARK).decode()
    if wanted and wanted.strip().casefold() != name.strip().casefold():
        raise DataError(
            f"since rows have been erased, only its sheet {name!r} is stored, and not {wanted!r}. Save the workbook "
            "anew, and deliver it again."
        )
    return name
