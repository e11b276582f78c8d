"""The command line. Commands import `api` only when they run, so that `--help` is quick."""

import os
import sys

from shardline.cli.app import app
from shardline.runtime import tune_process


def main() -> None:
    tune_process()
    try:
        app(prog_name="shardline")
    except SystemExit as exit_:
        sys.stdout.flush()
        sys.stderr.flush()
        # Every file is closed by now. Unloading TensorFlow takes seconds, and a hung runner's threads never end.
        os._exit(exit_.code if isinstance(exit_.code, int) else 1)
