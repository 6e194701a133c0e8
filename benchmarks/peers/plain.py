"""The consumer that one would write first: aiokafka, json and prometheus-client. Takes BROKER TOPIC PORT."""

import asyncio
import json
import sys

from aiokafka import AIOKafkaConsumer

from benchmarks.peers.client_metrics import count, serve


async def main(address, topic, port):
    serve(port)
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=topic,
        group_instance_id="peer",
        auto_offset_reset="earliest",
        auto_commit_interval_ms=1000,
        isolation_level="read_committed",
    ) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=1000, max_records=2000)).values():
                for record in records:
                    count(json.loads(record.value))
            await asyncio.sleep(0)  # getmany does not yield while it has records, and heartbeats must run.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
