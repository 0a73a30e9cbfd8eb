import subprocess
import sys
import time
from pathlib import Path

import pytest

from approxbench.core.timer import Timer

BUSY_LOOP_SCRIPT = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"


@pytest.mark.parametrize("child_exits", [True, False])
def test_cpu_time_includes_running_and_exited_children(child_exits):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with Timer() as timer:
        child = subprocess.Popen([sys.executable, "-c", BUSY_LOOP_SCRIPT], **pipes)
        child.communicate() if child_exits else child.stdout.readline()
    child.kill()
    assert timer.total.cpu > 0.25
    assert not timer.total.waiting  # 0 or None, never the child's time in the run queue


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="requires Linux schedstat")
def test_sleep_counts_as_waiting_and_blocks_accumulate():
    timer = Timer()
    for _ in range(2):
        with timer:
            time.sleep(0.1)
    assert 0.1 < timer.total.waiting <= timer.total.wall
