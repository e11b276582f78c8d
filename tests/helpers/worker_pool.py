"""A pool of Beam workers for a cluster whose machines are all this one.

Beam's own pool is meant for one task manager or executor. Two of them give their workers the same ids, and so stop
each other's. This one stops none: a worker ends with its job. It also forks them from a process that has the large
libraries loaded, which saves each job several seconds.
"""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc
from apache_beam.runners.worker.sdk_worker import SdkHarness

PORT = 50000
LOADED = [
    "tests.helpers.worker_pool",
    *("shardline.ingest.extract.tasks", "shardline.ingest.stage.tasks", "shardline.ingest.quality.validator"),
    *("shardline.publish.convert.worker", "shardline.publish.fit.worker", "shardline.workers.cluster", "s3fs"),
]


def work(control, worker_id):
    try:
        SdkHarness(control, worker_id=worker_id).run()
    finally:
        os._exit(0)


class Pool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def StartWorker(self, request, context):
        multiprocessing.Process(target=work, args=[request.control_endpoint.url, request.worker_id]).start()
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request, context):
        return beam_fn_api_pb2.StopWorkerResponse()


if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(LOADED)
    (first := multiprocessing.Process()).start()
    first.join()
    server = grpc.server(ThreadPoolExecutor(1))
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(Pool(), server)
    server.add_insecure_port(f"localhost:{PORT}")
    server.start()
    server.wait_for_termination()
