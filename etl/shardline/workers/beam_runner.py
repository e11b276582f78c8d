"""Makes the Beam pipeline for a runner."""

import argparse
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, _BeamArgumentParser
from wheel.wheelfile import WheelFile

from shardline.errors import UsageError, suggest
from shardline.formats.values import FALSE_WORDS, TRUE_WORDS
from shardline.spec.runner import Runner

# Packs the running copy of Shardline as a wheel for workers, so that they run exactly the driver's code.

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


def local_pipeline() -> beam.Pipeline:
    """A pipeline that runs in this process. DirectRunner would try to download Prism, and other modes open ports."""
    options = PipelineOptions([], direct_running_mode="in_memory", direct_num_workers=1, save_main_session=False)
    return beam.Pipeline(runner="FnApiRunner", options=options)


def make_pipeline(runner: Runner, scratch: Path) -> beam.Pipeline:
    if runner.in_process:
        return local_pipeline()
    name: Any = "FnApiRunner" if runner.kind == "direct" else f"{runner.kind.title()}Runner"
    if runner.kind == "dask":
        try:
            from apache_beam.runners.dask.dask_runner import DaskRunner
        except ImportError:
            raise UsageError("The Dask runner needs Dask. Run: pip install 'dask[distributed]'") from None
        name = DaskRunner()
    with _checking(runner):
        options = pipeline_options(runner)
        if _needs_our_code(runner):
            setup = options.view_as(SetupOptions)
            setup.extra_packages = [*(setup.extra_packages or []), str(build_wheel(scratch))]
        return beam.Pipeline(runner=name, options=options)


def pipeline_options(runner: Runner) -> PipelineOptions:
    defaults: dict[str, Any] = {"save_main_session": False}
    if runner.kind == "dask" and not {"dask_npartitions", "dask_partition_size"} & runner.options.keys():
        defaults["partition_size"] = 1  # its default is 128 items to a task
    with _checking(runner):
        flags, switched_off = _flags(runner)
        unset = {key: value for key, value in defaults.items() if key not in runner.options}
        options = PipelineOptions(flags, **unset | dict.fromkeys(switched_off, False))
        options.get_all_options()  # Beam parses them only when asked
    return options


@contextmanager
def _checking(runner: Runner) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, SystemExit) as error:  # argparse exits over a value of the wrong type
        cause = " ".join(str(error).split()) if isinstance(error, ValueError) else "an option has a bad value"
        raise UsageError(f"The {runner.name} options were refused: {cause} Correct them.") from None


def _needs_our_code(runner: Runner) -> bool:
    """Whether workers run Beam's stock image, and are not sent a Shardline of the user's choice."""
    if runner.kind in ("dask", "direct") or runner.option("environment_type") not in (None, "DOCKER"):
        return False
    # Off Dataflow, `sdk_container_image` need not be the image that runs.
    if runner.option("environment_config") or (runner.kind == "dataflow" and runner.option("sdk_container_image")):
        return False
    given = (runner.options.get(key, []) for key in ("extra_package", "extra_packages"))
    packages = (package for value in given for package in _each(value))
    return not any(re.match(r"shardline-\d", Path(str(package)).name) for package in packages)


def _flags(runner: Runner) -> tuple[list[str], list[str]]:
    """The options as Beam's flags, and the settings that are false, for which Beam may have no flag.

    Unknown ones are refused: Beam only logs them, and a misspelt limit costs money.
    """
    parser = _BeamArgumentParser(conflict_handler="resolve")
    for section in PipelineOptions.__subclasses__():
        if "_add_argparse_args" in vars(section):
            section._add_argparse_args(parser)
    known = {flag.lstrip("-"): action for flag, action in parser._option_string_actions.items()}
    flags, switched_off = [], []
    for key, value in runner.options.items():
        if (action := known.get(key)) is None and runner.kind in (
            "dataflow",
            "dask",
            "direct",
        ):  # job servers add theirs
            raise UsageError(f"Beam has no option {key!r}. {suggest(key, known)}")
        texts = [json.dumps(one) if isinstance(one, dict) else str(one) for one in _each(value)]
        if len(texts) > 1 and action and (action.nargs == 0 or type(action) is argparse._StoreAction):
            raise UsageError(f"Beam's option {key!r} takes one value, and would drop all but the last. Give one.")
        for text in texts:
            if action is None or (action.nargs != 0 and not isinstance(action.default, bool)):
                flags.append(f"--{key}={text}")
            elif text.lower() not in (*TRUE_WORDS, *FALSE_WORDS):
                raise UsageError(f"Beam's option {key!r} is a switch, and cannot be {text!r}. Give true or false.")
            elif text.lower() in TRUE_WORDS:
                flags.append(f"--{key}" if action.nargs == 0 else f"--{key}=True")
            elif action.const is not False:
                switched_off.append(action.dest)
    return flags, switched_off


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
