"""Times `schedmetrics replay` on a file of a workload's events."""

import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import machine, truth
from benchmarks.trial import Failed
from tests.support.processes import ROOT, SCHEDMETRICS, spawn


class Replay(NamedTuple):
    cpu_seconds: float
    seconds: float
    megabytes: float


def replay(workload, rounds):
    with tempfile.TemporaryDirectory(prefix="schedmetrics-bench-") as folder:
        events, totals, log = (Path(folder, name) for name in ["events.jsonl", "totals", "log"])
        with events.open("wb") as file:
            file.writelines([b"\n".join(workload.block.values) + b"\n"] * rounds)
        with totals.open("wb") as stdout, log.open("wb") as stderr:
            command, start = machine.pinned([*SCHEDMETRICS, "replay", events]), time.monotonic()
            process = spawn(command, stdout=stdout, stderr=stderr, cwd=ROOT)
        # The peak that wait4 reports includes this process's memory, from before the child's exec.
        megabytes = 0
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            megabytes = machine.peak_megabytes(process.pid) or megabytes
            time.sleep(0.005)
        result = Replay(machine.cpu_seconds(process.pid), time.monotonic() - start, megabytes)
        wrong = list(truth.differences(truth.parse(totals.read_bytes()), workload.block.truth.after(rounds)))
        if process.wait() or wrong:
            raise Failed(f"replay failed. (sample, printed, true): {wrong[:3]}\n{log.read_text()[-2000:]}")
        return result
