"""Makes the Beam pipeline for a runner."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def local_pipeline() -> beam.Pipeline:
    """In this process. DirectRunner would try to download Prism, and the other modes open ports."""
    options = PipelineOptions([], direct_running_mode="in_memory", direct_num_workers=1, save_main_session=False)
    return beam.Pipeline(runner="FnApiRunner", options=options)
