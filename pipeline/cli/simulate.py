"""`schedmetrics simulate`."""

import asyncio
import logging
import math
import secrets
import signal
from contextlib import suppress

import click

from pipeline.cli.kafka_options import kafka_options
from pipeline.cli.options import DEFAULT_TOPIC, bundle, log_options, option
from pipeline.demo.simulation import Pace, simulate
from pipeline.errors import Failure
from pipeline.kafka.settings import KafkaSettings
from pipeline.rules.quantities import parse_duration

log = logging.getLogger(__name__)


def _pace(speed: float, duration: float | None, seed: int | None) -> Pace:
    if math.isnan(speed):
        raise click.BadParameter("it is not a number", param_hint="--speed")
    return Pace(secrets.randbits(32) if seed is None else seed, speed, duration or math.inf)


pace_options = bundle(
    "pace",
    _pace,
    speed=option(
        "--speed", type=click.FloatRange(0.01, 100), default=1.0, help="Simulated seconds per second."
    ),
    duration=option(
        "--duration", type=parse_duration, metavar="DURATION", help="Stop publishing at this simulated time."
    ),
    seed=option("--seed", type=int, help="The same seed gives the same events."),
)


@click.command("simulate")
@option("--topic", default=DEFAULT_TOPIC, help="Topic to publish to.")
@pace_options
@kafka_options
@log_options
def command(topic: str, pace: Pace, kafka: KafkaSettings) -> None:
    """Publish the demo's simulated schedulers to any Kafka.

    The events are made up, and a service that reads the topic counts them for good, in the clusters "east"
    and "west". A few are faulty on purpose.

    \b
    Examples:
      schedmetrics simulate --bootstrap-servers localhost:9092
      schedmetrics simulate --bootstrap-servers localhost:9092 --topic trial --speed 20 --duration 1h
    """
    log.info("publishing simulated events to topic %s, with seed %d", topic, pace.seed)
    asyncio.run(_until_stopped(kafka, topic, pace))


async def _until_stopped(kafka: KafkaSettings, topic: str, pace: Pace) -> None:
    publishing = asyncio.create_task(simulate(kafka, topic, pace))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, publishing.cancel)
    with suppress(asyncio.CancelledError):
        if not await publishing:
            raise Failure(f"not every event reached topic {topic}")
