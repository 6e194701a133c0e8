import pytest

from tests.support.service import Replica
from tests.support.topics import create_topic, unique


@pytest.fixture
def topic(kafka):
    return create_topic(kafka, 2)


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def serve(kafka, topic, group, tmp_path):
    return lambda *flags: Replica(kafka, topic, group, tmp_path, *flags)
