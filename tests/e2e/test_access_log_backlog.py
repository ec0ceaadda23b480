"""The bound on the lines that wait for the access log to be written."""

import contextlib
import ctypes
import os
from pathlib import Path

import pytest

from support.client import eventually
from support.daemon import ROOMY
from support.hook import HOOKS, pipeline_checks
from support.metrics import METRICS, metric
from support.process_limits import MIB

pytestmark = pytest.mark.memory


@contextlib.contextmanager
def stalled(daemon, thread_name):
    """Holds one thread of the daemon still, as a disk that hangs would."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    (thread,) = (int(t.name) for t in tasks if (t / "comm").read_text().strip() == thread_name)
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip("needs ptrace, to hold a thread still")
    ptrace(interrupt, thread, None, None)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        ptrace(detach, thread, None, None)


def test_the_access_log_loses_lines_only_once_its_writer_is_8_mib_behind(start_capped):
    daemon = start_capped(
        {**ROOMY, **HOOKS, **METRICS, "daemon.workers": 1, "daemon.access_log": "access.jsonl"}
    )
    log = daemon.folder / "access.jsonl"
    long_line = {"X-Forwarded-Uri": "/" + "a" * 16_000}
    with stalled(daemon, "access-log"):
        assert pipeline_checks([long_line] * 500).count(b" 200 OK") == 500
        assert metric("access_log_lost_total") == 0
        assert pipeline_checks([long_line] * 7500).count(b" 200 OK") == 7500
    eventually(lambda: log.exists() and log.stat().st_size > 500 * 16_000)
    eventually(lambda: log.read_bytes().count(b"\n") + metric("access_log_lost_total") == 8000)
    assert log.stat().st_size < 8.1 * MIB
