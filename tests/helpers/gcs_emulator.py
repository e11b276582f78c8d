"""Runs gcp-storage-emulator on a loopback port, with the precondition that it lacks.

GCS answers 412 to an upload with `ifGenerationMatch=0` if the object exists. The emulator serves one
request at a time, so a check ahead of its own handler is atomic.
"""

import sys
import threading
from urllib.parse import parse_qs, urlparse

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound

post = server.RequestHandler.do_POST


def conditional_post(handler):
    query = parse_qs(urlparse(handler.path).query)
    if query.get("ifGenerationMatch") != ["0"]:
        return post(handler)
    create = handler.storage.create_file

    def create_if_absent(bucket, name, *arguments, **options):
        try:
            handler.storage.get_file_obj(bucket, name)
        except NotFound:
            return create(bucket, name, *arguments, **options)
        raise PreconditionFailed

    handler.storage.create_file = create_if_absent
    try:
        return post(handler)
    except PreconditionFailed:
        return handler.send_error(412)
    finally:
        del handler.storage.create_file


class PreconditionFailed(BaseException):
    """Not an Exception, which the emulator would turn into a 500."""


if __name__ == "__main__":
    server.RequestHandler.do_POST = conditional_post
    server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").start()
    threading.Event().wait()
