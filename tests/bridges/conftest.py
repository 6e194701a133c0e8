import pytest

from tests.bridges.support import Bridge


@pytest.fixture
def start(tmp_path):
    """Starts `schedmetrics` with these arguments and a port of its own, and kills it after the test."""
    started = []

    def start(*arguments, **options):
        started.append(Bridge(tmp_path, *arguments, **options))
        return started[-1]

    yield start
    for bridge in started:
        bridge.kill()
