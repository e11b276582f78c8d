import gzip
import io
import tarfile

import pytest
import xopen

from shardline.errors import DataError
from shardline.sources.text import text_chunks

TEXT = "word,n\r\n" + "".join(f"café {n},{n}\n" for n in range(5000))


def read(file, encoding=None):
    return b"".join(text_chunks(file, encoding, 1000, (".csv",))).decode()


@pytest.mark.parametrize("compression", [None, "gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_the_content_decides_and_not_the_name(tmp_path, compression, encoding):
    with xopen.xopen(tmp_path / "file", "wb", format=compression, threads=0) as file:
        file.write(TEXT.encode(encoding))
    assert read((tmp_path / "file").rename(tmp_path / "misnamed.xz")) == TEXT


@pytest.mark.parametrize(
    ("written", "declared"),
    [("cp1252", "cp1252"), ("utf-8-sig", "cp1252"), ("utf-16", "utf-8"), ("utf-16-be", "UTF16")],
)
def test_a_declared_encoding_holds_unless_the_file_has_a_byte_order_mark(tmp_path, written, declared):
    (tmp_path / "file").write_bytes(TEXT.encode(written))
    assert read(tmp_path / "file", declared) == TEXT


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("number", [0, 4321])
def test_a_bad_byte_is_named_by_line_and_position(tmp_path, pack, encoding, number):
    content = TEXT.encode(encoding).replace(b" %d," % number, b"\xff,")
    (tmp_path / "file").write_bytes(pack(content))
    with pytest.raises(DataError, match=f"line {number + 2:,} is not valid utf-8, at byte {content.index(0xFF):,}\\."):
        read(tmp_path / "file")


def test_an_archive_is_refused_and_a_text_that_spells_its_mark_is_read(project):
    with tarfile.open(project.drop("a.csv", b""), "w:gz") as archive:
        entry = tarfile.TarInfo("a.csv")
        entry.size = len(TEXT.encode())
        archive.addfile(entry, io.BytesIO(TEXT.encode()))
    project.drop("b.csv", "word,n", "x" * 249 + "mustard,1")
    [problem] = project.declare({"n": "int"}).ingest()["problems"]
    assert problem.startswith("drops/a.csv was refused: its first line holds zero bytes")
    assert project.staged("n") == [1]


def test_a_first_row_that_is_padded_with_zero_bytes_is_read(project):
    project.drop("a.csv", "Oslo\0\0,1", "Lima\0\0,2")
    project.declare({"n": "int"}, source={"kind": "csv", "path": "drops", "names": ["city", "n"]}).ingest()
    assert project.staged("n") == [1, 2]
