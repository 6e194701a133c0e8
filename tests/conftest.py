import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.broker import Broker, can_run_kafka
from tests.support.processes import left_out

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def java():
    """For tests that start brokers of their own."""
    if not can_run_kafka():
        left_out("needs Apache Kafka: install Java 17 or later and Maven")


@pytest.fixture(scope="session")
def kafka(request, tmp_path_factory):
    """The address of a real Kafka that tests share. Use unique names on it, and do not restart it."""
    if address := os.environ.get("SCHEDMETRICS_TEST_KAFKA"):
        yield address
        return
    request.getfixturevalue("java")
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker.address
