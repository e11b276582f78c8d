"""A copy that holds one sheet of a workbook, as CSV in a zip. That is what stays of a workbook once rows are erased."""

import zipfile
from contextlib import suppress
from pathlib import Path

from shardline.errors import DataError

_MARK = b"shardline sheet "


def write_sheet(name: str, table: bytes, target: Path) -> None:
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = _MARK + name.encode()
        archive.writestr(zipfile.ZipInfo("sheet.csv"), table, zipfile.ZIP_DEFLATED)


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
