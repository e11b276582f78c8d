"""Packs the running copy of Shardline as a wheel for workers, so that they run exactly the driver's code."""

from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from wheel.wheelfile import WheelFile

# What work items import. Workers get the driver's versions, since values and shard bytes depend on them.
_NEEDS = (
    "tensorflow tensorflow-transform numpy pyarrow zlib-ng google-crc32c pydantic pyyaml pillow fsspec gcsfs s3fs "
    "duckdb pandas great-expectations xopen isal sqlalchemy python-calamine"
)


def build_wheel(folder: Path) -> Path:
    version = import_module("shardline").__version__
    headers = ["Metadata-Version: 2.1", "Name: shardline", f"Version: {version}"]
    for need in _NEEDS.split():
        with suppress(metadata.PackageNotFoundError):
            headers.append(f"Requires-Dist: {need}=={metadata.version(need)}")
    package, path = Path(__file__).parent.parent, folder / f"shardline-{version}-py3-none-any.whl"
    with WheelFile(path, "w") as wheel:
        for file in package.rglob("*.py"):
            wheel.writestr(f"shardline/{file.relative_to(package).as_posix()}", file.read_bytes())
        wheel.writestr(f"{wheel.dist_info_path}/METADATA", "\n".join([*headers, ""]))
        wheel.writestr(
            f"{wheel.dist_info_path}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
    return path
