"""Quix Streams with prometheus-client, stateless, which is its fastest form. Takes BROKER TOPIC PORT."""

import sys

from quixstreams import Application

from benchmarks.peers.client_metrics import count, serve


def main(address, topic, port):
    serve(port)
    application = Application(
        broker_address=address,
        consumer_group=topic,
        auto_offset_reset="earliest",
        commit_interval=1.0,
        loglevel="WARNING",
        # librdkafka otherwise waits a second each time that its queue of fetched records has filled.
        consumer_extra_config={"group.instance.id": "peer", "fetch.queue.backoff.ms": 10},
    )
    application.dataframe(application.topic(topic, value_deserializer="json")).update(count)
    application.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
