"""`schedmetrics bridge kubernetes` and `schedmetrics bridge yunikorn`."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import click
from yarl import URL

from pipeline.bridges.backlog import Backlog
from pipeline.bridges.destinations import Destination, Stdout, Topic
from pipeline.bridges.health import Health
from pipeline.bridges.kubernetes.recorded import Recording
from pipeline.bridges.running import run_live, run_saved
from pipeline.bridges.saved import SavedFiles
from pipeline.bridges.yunikorn.live import SOURCES as YUNIKORN_SOURCES
from pipeline.bridges.yunikorn.live import YunikornBridge
from pipeline.bridges.yunikorn.queues import Queues
from pipeline.cli.kafka_options import security_flags
from pipeline.cli.options import DEFAULT_TOPIC, Address, bundle, listen_option, log_options, option
from pipeline.kafka.settings import KafkaSettings
from pipeline.rules.model import Limits

# A run over files has someone waiting for it, so it gives up on Kafka. A live bridge never does.
SAVED_PATIENCE = 60.0


@dataclass(frozen=True)
class Route:
    """`files` is None for a live bridge."""

    files: SavedFiles | None
    backlog: Backlog


def _route(
    cluster: str | None,
    streams: tuple[BinaryIO, ...],
    stdout: bool,
    topic: str,
    bootstrap_servers: str | None,
    **security: Any,
) -> Route:
    cluster = (cluster or "").strip()
    if not (cluster or streams):
        raise click.UsageError("--cluster is required for a live bridge, or two clusters would blend.")
    if not cluster.isprintable() or len(cluster.encode()) > Limits().label_bytes:
        raise click.UsageError(f"--cluster must be printable and at most {Limits().label_bytes} bytes.")
    destination: Destination
    if stdout:
        destination = Stdout()
    elif bootstrap_servers:
        kafka = KafkaSettings.from_environment(bootstrap_servers=bootstrap_servers, **security)
        destination = Topic(kafka, topic, patience=SAVED_PATIENCE if streams else None)
    else:
        raise click.UsageError("Say where the events go: --bootstrap-servers HOST:PORT, or --stdout.")
    return Route(SavedFiles(streams) if streams else None, Backlog(destination, cluster))


route_options = bundle(
    "route",
    _route,
    cluster=option("--cluster", metavar="NAME", help="The `cluster` label. Required unless --from is given."),
    streams=option(
        "--from",
        "streams",
        type=click.File("rb"),
        multiple=True,
        metavar="FILE",
        help="Read this saved file (- is stdin) and not the live system. Repeatable.",
    ),
    stdout=option("--stdout", is_flag=True, help="Print events as JSON Lines and publish nothing."),
    bootstrap_servers=option(
        "--bootstrap-servers", metavar="HOST:PORT", help="Kafka brokers, separated by commas."
    ),
    topic=option("--topic", default=DEFAULT_TOPIC, help="Topic to publish to."),
    **security_flags,
)


@click.group()
def command() -> None:
    """Publish events derived from a live Kubernetes or YuniKorn.

    \b
    Examples:
      schedmetrics bridge kubernetes --cluster prod --bootstrap-servers kafka:9092
      schedmetrics bridge yunikorn --cluster prod --url http://yunikorn-service:9080 --stdout
    """


@command.command()
@option(
    "--kubeconfig",
    metavar="FILE",
    help="Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config.",
)
@option("--context", metavar="NAME", help="The kubeconfig context, in place of its current one.")
@option(
    "--profile",
    "profiles",
    multiple=True,
    metavar="NAME",
    help="Report bound and waiting pods of this schedulerName only. Repeatable. Default: all.",
)
@option(
    "--interval",
    type=click.FloatRange(0.1, 120),
    default=15,
    metavar="SECONDS",
    help="Time between reports of waiting pods.",
)
@route_options
@listen_option("127.0.0.1:9478")
@log_options
def kubernetes(
    kubeconfig: str | None,
    context: str | None,
    profiles: tuple[str, ...],
    interval: float,
    route: Route,
    listen: Address,
) -> None:
    """Job and scheduling metrics from a read-only watch of Jobs and pods.

    \b
    Examples:
      schedmetrics bridge kubernetes --cluster prod --bootstrap-servers kafka:9092
      schedmetrics bridge kubernetes --cluster dev --context kind-dev --stdout
      schedmetrics bridge kubernetes --from jobs.jsonl --from pods.jsonl --stdout | schedmetrics replay -
    """
    if route.files:
        asyncio.run(run_saved(Recording(profiles).events(route.files), route.backlog))
        route.files.check()
        return
    # The Kubernetes client takes half a second to import.
    from pipeline.bridges.kubernetes.api import Api
    from pipeline.bridges.kubernetes.live import SOURCES, KubernetesBridge

    health = Health(route.backlog, SOURCES)
    bridge = KubernetesBridge(Api(kubeconfig, context), profiles, interval, route.backlog, health)
    asyncio.run(run_live(bridge.run, route.backlog, health, listen))


@command.command()
@option("--url", metavar="URL", help="YuniKorn's REST API. Required unless --from is given.")
@option(
    "--interval", type=click.FloatRange(0.1, 3600), default=15, metavar="SECONDS", help="Time between polls."
)
@route_options
@listen_option("127.0.0.1:9479")
@log_options
def yunikorn(url: str | None, interval: float, route: Route, listen: Address) -> None:
    """Queue metrics from polls of YuniKorn's REST API.

    \b
    Examples:
      schedmetrics bridge yunikorn --cluster prod --url http://yunikorn-service:9080 \\
          --bootstrap-servers kafka:9092
      schedmetrics bridge yunikorn --from queues.json --stdout | schedmetrics replay -
    """
    if route.files:
        asyncio.run(run_saved(Queues().saved(route.files), route.backlog))
        route.files.check()
        return
    health = Health(route.backlog, YUNIKORN_SOURCES)
    bridge = YunikornBridge(_http_url(url or ""), interval, route.backlog, health)
    asyncio.run(run_live(bridge.run, route.backlog, health, listen))


def _http_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise click.UsageError("--url must name YuniKorn's REST API, such as http://yunikorn-service:9080.")
