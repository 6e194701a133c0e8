"""Child processes that end with their parent, free ports, and waiting."""

import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "schedmetrics"
SCHEDMETRICS = [sys.executable, "-m", "pipeline"]
PR_SET_PDEATHSIG = 1
_given = set()


def left_out(reason):
    """Skips a test whose real counterpart is not installed. CI installs everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    """A port below the range that outgoing connections take, so it stays free while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe:
            if port not in _given and probe.connect_ex(("127.0.0.1", port)):
                _given.add(port)
                return port


def spawn(command, log=None, **options):
    """Starts a process that the kernel kills if this one dies first. Call it from a thread that lives on."""
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        options["preexec_fn"] = lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    command = [str(word) for word in command]
    if log is None:
        return subprocess.Popen(command, **options)
    with open(log, "ab") as output:
        return subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)


def run(*arguments, stdin=None, **options):
    """Runs `schedmetrics` to its end."""
    command = [*SCHEDMETRICS, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, **options)


def eventually(probe, timeout=90, interval=0.1):
    """Returns the first true result of `probe`. The timeout only ends a test that would hang."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = probe()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)
