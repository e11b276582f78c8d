"""Packs the running copy of Shardline as a wheel for workers, so that they run exactly the driver's code."""

import base64
import hashlib
import zipfile
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

# What work items import. Workers get the driver's versions, since shard bytes depend on them.
_NEEDS = "tensorflow numpy pyarrow zlib-ng google-crc32c pydantic pyyaml pillow fsspec gcsfs s3fs"


def build_wheel(folder: Path) -> Path:
    version = import_module("shardline").__version__
    package, name = Path(__file__).parent.parent, f"shardline-{version}"
    files = {f"shardline/{file.relative_to(package).as_posix()}": file.read_bytes() for file in package.rglob("*.py")}
    headers = ["Metadata-Version: 2.1", "Name: shardline", f"Version: {version}"]
    for need in _NEEDS.split():
        with suppress(metadata.PackageNotFoundError):
            headers.append(f"Requires-Dist: {need}=={metadata.version(need)}")
    files[f"{name}.dist-info/METADATA"] = "\n".join([*headers, ""]).encode()
    files[f"{name}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = f"{name}.dist-info/RECORD"
    lines = [f"{path},sha256={_hash(content)},{len(content)}" for path, content in files.items()]
    files[record] = "\n".join([*lines, f"{record},,", ""]).encode()
    wheel = folder / f"{name}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return wheel


def _hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
