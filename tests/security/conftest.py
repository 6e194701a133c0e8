import pytest

from tests.support.secured import SecuredBroker, TokenServer
from tests.support.topics import create_topic


@pytest.fixture(scope="session")
def secured(java, tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.fixture
def topic(secured):
    """A topic on which the user `writer` has the one permission that publishing needs."""
    name = create_topic(secured.address, 2)
    secured.allow("writer", "topic", name, "write")
    return name


@pytest.fixture
def tokens():
    with TokenServer(seconds=3) as server:
        yield server
