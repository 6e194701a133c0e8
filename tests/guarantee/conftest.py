import pytest

from tests.guarantee.group import Group
from tests.support.relay import Relay


@pytest.fixture
def group(kafka, tmp_path):
    with Group(kafka, tmp_path) as group:
        yield group
    # pytest shows this only for a test that failed.
    for log in sorted(tmp_path.glob("replica-*.log")):
        print(log.name, text := log.read_text(), sep="\n")
        assert "Traceback" not in text


@pytest.fixture
def relay(kafka):
    with Relay(kafka) as relay:
        yield relay
