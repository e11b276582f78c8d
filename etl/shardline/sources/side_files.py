"""Tells by its name a file that lies beside a table's files, and holds none of its rows."""

import posixpath
import re

_HIDDEN = re.compile(r"^(\.|~|_[^=]*$|(#.*#|#recycle|#snapshot|@eaDir|lost\+found)$)")
_TEMPORARY = re.compile(r"(~|\.(tmp|temp|part|partial|filepart|crdownload|swp|bak))$", re.IGNORECASE)
_SUFFIXES = (
    # Documents, settings and code.
    "md rst txt pdf html? docx? pptx? names info json ya?ml toml xml ini cfg conf config properties pbtxt schema avsc "
    "py pyc ipynb r sh bat ps1 sql log out lock "
    # Checksums, indexes, and flags of a delivery.
    r"crc md5 sha\d* asc sig idx index tfindex manifest metadata ok done ready flag trg ctl "
    # What rows point to, and databases.
    r"jpe?g png gif bmp tiff? webp avif hei[cf] svg wav mp3 flac ogg mp4 mov avi db (sqlite3?|duckdb)(-\w+|\.wal)?"
)
_NAMES = r"readme.*|licen[cs]e.*|notice|changelog|version|makefile|dockerfile|success|(md5|sha\d+)sums|icon\r"
_SIDE_FILE = re.compile(rf"{_NAMES}|.*(manifest|_\$folder\$|\.({_SUFFIXES.replace(' ', '|')})(\.gz)?)", re.IGNORECASE)


def is_hidden(part: str, *, is_folder: bool) -> bool:
    """Whether a file or a folder is hidden or temporary. As in Spark, `_day=1` and `ext=.tmp` are partitions."""
    if is_folder:
        return bool(_HIDDEN.search(part) or ("=" not in part and _TEMPORARY.search(part)))
    return bool(part.startswith("_") or _HIDDEN.search(part) or _TEMPORARY.search(part))


def is_side_file(name: str) -> bool:
    return bool(_SIDE_FILE.fullmatch(posixpath.basename(name)))


def is_numbered_part(name: str) -> bool:
    """Whether it is named as an engine's output without a suffix is: Hive's `000000_0`, or `part-00000`."""
    own = posixpath.basename(name)
    return "." not in own and any(map(str.isdigit, own)) and not is_side_file(own)
