"""Makes the Beam pipeline for a runner."""

from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

from shardline.errors import UsageError, suggest
from shardline.spec.runner import Runner
from shardline.workers.wheel import build_wheel

_OWN_CODE = ("sdk_container_image", "extra_package", "extra_packages", "setup_file", "requirements_file")


def local_pipeline() -> beam.Pipeline:
    """A pipeline that runs in this process. DirectRunner would try to download Prism, and other modes open ports."""
    options = PipelineOptions([], direct_running_mode="in_memory", direct_num_workers=1, save_main_session=False)
    return beam.Pipeline(runner="FnApiRunner", options=options)


def make_pipeline(runner: Runner, scratch: Path) -> beam.Pipeline:
    if runner.in_process:
        return local_pipeline()
    name: Any = "FnApiRunner" if runner.kind == "direct" else f"{runner.kind.title()}Runner"
    defaults = {"save_main_session": False} | _defaults(runner, scratch)
    if runner.kind == "dask":
        try:
            from apache_beam.runners.dask.dask_runner import DaskRunner
        except ImportError:
            raise UsageError("The Dask runner needs Dask. Run: pip install 'dask[distributed]'") from None
        name = DaskRunner()
    try:
        options = PipelineOptions(_flags(runner), **{k: v for k, v in defaults.items() if k not in runner.options})
        return beam.Pipeline(runner=name, options=options)
    except (ValueError, SystemExit) as error:  # argparse exits over a value of the wrong type
        cause = " ".join(str(error).split()) if isinstance(error, ValueError) else "an option has a bad value"
        raise UsageError(f"The {runner.name} options were refused: {cause} Correct them.") from None


def _defaults(runner: Runner, scratch: Path) -> dict[str, Any]:
    if runner.kind == "dask":  # its default is 128 items to a task
        return {} if {"dask_npartitions", "dask_partition_size"} & runner.options.keys() else {"partition_size": 1}
    docker = runner.kind != "direct" and runner.option("environment_type") in (None, "DOCKER")
    if docker and not any(map(runner.option, (*_OWN_CODE, "environment_config"))):
        return {"extra_packages": [str(build_wheel(scratch))]}  # Beam's stock image does not have our package
    return {}


def _flags(runner: Runner) -> list[str]:
    """The options as Beam's flags. Unknown ones are refused: Beam only logs them, and a misspelt limit costs money."""
    parser = _BeamArgumentParser(conflict_handler="resolve")
    for section in PipelineOptions.__subclasses__():
        if "_add_argparse_args" in vars(section):
            section._add_argparse_args(parser)
    known = {flag.lstrip("-"): action for flag, action in parser._option_string_actions.items()}
    flags = []
    for key, value in runner.options.items():
        if key not in known and runner.kind in ("dataflow", "dask", "direct"):  # job servers add their own
            raise UsageError(f"Beam has no option {key!r}. {suggest(key, known)}")
        for text in map(str, value if isinstance(value, list) else [value]):
            if key not in known or known[key].nargs != 0:
                flags.append(f"--{key}={text}")
            elif text.lower() != "false":
                flags.append(f"--{key}")
    return flags
