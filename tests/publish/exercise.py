"""A program that publishes as stdin tells it, and answers each line with its stats.

publish N: N more pairs of events, numbered from 1. large N: one event of N bytes. flush N: wait up to N s.
clients/go/internal/exercise does the same in Go.
"""

import dataclasses
import json
import os
import sys

from pipeline.errors import Failure
from pipeline.publish import Publisher

try:
    events = Publisher()
except Failure as failure:
    print(failure, file=sys.stderr)
    sys.exit(2)
number = 0
for line in sys.stdin:
    command, amount = line.split()
    if command == "publish":
        for _ in range(int(amount)):
            number += 1
            events.scheduler_pod_attempts(attempts=number)
            events.scheduler_pending_pods(queue="active", value=number)
    elif command == "large":
        events.send({"noise": os.urandom(int(amount) // 2).hex()})
    elif command == "flush":
        events.flush(int(amount))
    print(json.dumps(dataclasses.asdict(events.stats())), flush=True)
events.close(0)
