"""The two cores, the broker, and what a process has used. Linux only."""

import contextlib
import ctypes
import os
import re
import tempfile
import time
from pathlib import Path

from tests.support.broker import Broker

CORES = sorted(os.sched_getaffinity(0))


def pinned(command):
    """Every contender runs on the last core."""
    return ["taskset", "--cpu-list", CORES[-1], *command]


@contextlib.contextmanager
def kafka():
    """Yields a broker's address. This process, and a broker that it starts, keep off the contender's core."""
    os.sched_setaffinity(0, CORES[:-1] or CORES)
    if address := os.environ.get("SCHEDMETRICS_TEST_KAFKA"):
        yield address
        return
    java = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"]
    with (
        tempfile.TemporaryDirectory(prefix="schedmetrics-bench-") as folder,
        Broker(folder, {"log.segment.delete.delay.ms": 1000}, java=java) as broker,
    ):
        yield broker.address


def cpu_seconds(pid):
    """User and system time of all threads, to the nanosecond; /proc counts in ticks of 10 ms."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def peak_megabytes(pid):
    """The most resident memory so far, or 0 once the process has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def description():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"one core of {len(CORES)}, {model[1] if model else os.uname().machine}"
