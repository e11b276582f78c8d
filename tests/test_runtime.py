import platform
import subprocess
import sys

import pytest

KEPT_MEGABYTES = """
import contextlib, sys
from shardline import runtime
runtime.tune_process()
import numpy as np, psutil
before = psutil.Process().memory_info().rss
with runtime.freeing_at_once() if sys.argv[1] == "within" else contextlib.nullcontext():
    batches = [np.ones(2**17) for _ in range(100)]
    del batches
print((psutil.Process().memory_info().rss - before) // 2**20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_a_tuned_process_keeps_freed_batches_except_while_it_works_on_whole_columns():
    within, outside = (
        int(subprocess.check_output([sys.executable, "-c", KEPT_MEGABYTES, place])) for place in ("within", "outside")
    )
    assert within < 10
    assert outside > 90
