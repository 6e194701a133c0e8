"""The flags that say how to reach Kafka. A command receives them as `kafka`."""

from pipeline.cli.options import bundle, option
from pipeline.kafka.settings import KafkaSettings

kafka_options = bundle(
    "kafka",
    KafkaSettings,
    bootstrap_servers=option(
        "--bootstrap-servers", required=True, metavar="HOST:PORT", help="Kafka brokers, separated by commas."
    ),
)
