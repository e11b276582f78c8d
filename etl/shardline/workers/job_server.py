"""The Java process through which Beam submits jobs to Flink or Spark.

Beam would start one for each job, from the main thread alone, and leave it running if the driver ends abruptly.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from apache_beam.options.pipeline_options import JobServerOptions
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
from apache_beam.runners.portability.spark_runner import SparkJarJobServer
from apache_beam.utils.subprocess_server import pick_port

from shardline.errors import RetryableError, UsageError
from shardline.spec.runner import Runner
from shardline.wording import Control, Message
from shardline.workers.beam_runner import pipeline_options

_SERVERS = {"flink": FlinkJarJobServer, "spark": SparkJarJobServer}


@contextmanager
def job_server(runner: Runner) -> Iterator[dict[str, str]]:
    """Starts one if the runner needs it, and gives the options that send a job there."""
    without = runner.option("job_endpoint") or (runner.option(f"{runner.kind}_submit_uber_jar") or "").lower() == "true"
    if runner.kind not in _SERVERS or without:
        yield {}
        return
    options = pipeline_options(runner)
    own, jar_option = options.view_as(JobServerOptions), f"{runner.kind}_job_server_jar"
    if not shutil.which(own.job_server_java_launcher):
        raise UsageError(
            f"The {runner.name} runner needs Java on this machine, for Beam's job server. Install it, or give the "
            "`job_endpoint` of a job server that runs elsewhere."
        )
    [own.job_port] = pick_port(own.job_port)
    server = _SERVERS[runner.kind](options)
    try:
        try:
            server.start()
        except ValueError:
            raise UsageError(f"{jar_option}: {runner.option(jar_option)} is no file or URL. Correct it.") from None
        except (RuntimeError, OSError) as error:
            fault = f"Beam's job server for {runner.name} did not start ({str(error).strip().rstrip('.')[:300]}). "
            cure = f"If it cannot be downloaded here, give it as `{jar_option}`. "
            raise RetryableError(Message(fault, cure, Control("verbose"), " shows its output.")) from None
        yield {"job_endpoint": f"localhost:{own.job_port}"}
    finally:
        with suppress(AttributeError):  # Beam raises it if no process was started
            server.stop()
