"""The first example of each publishing page, run as it is printed."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.publishers import go
from tests.support.service import Replica
from tests.support.topics import create_topic, unique


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.fixture
def service(kafka, tmp_path, monkeypatch):
    topic = create_topic(kafka)
    for name, value in {"BOOTSTRAP_SERVERS": kafka, "TOPIC": topic, "INGEST_TOKEN": "s3cret"}.items():
        monkeypatch.setenv(f"SCHEDMETRICS_{name}", value)
    with Replica(kafka, topic, unique("group"), tmp_path) as replica:
        yield replica


@pytest.mark.parametrize("language", ["python", "go"])
def test_a_publisher(service, tmp_path, language):
    program = example(f"publishing-{language}.md", language)
    if language == "python":
        subprocess.run([sys.executable, "-c", program], check=True)
    else:
        go("version")
        (tmp_path / "schedmetrics").symlink_to(ROOT)
        (module := tmp_path / "scheduler").mkdir()
        (module / "main.go").write_text(program)
        steps = f"go mod init scheduler\n{example('publishing-go.md', 'sh')}go run ."
        subprocess.run(["sh", "-ec", steps], cwd=module, check=True)
    totals = service.totals_at(4)
    sync = 'action="tracking",cluster="prod",completion_mode="Indexed",result="success"'
    assert totals['mesos_offers_received{cluster="prod",hostname="n1"}'] == 3
    assert totals['scheduler_pending_pods{cluster="prod",queue="active"}'] == 7
    assert totals[f"job_controller_job_sync_duration_seconds_count{{{sync}}}"] == 1


def test_curl(service):
    command = example("publishing-http.md", "sh").replace("http://127.0.0.1:9477", service.ready().url)
    answer = subprocess.check_output(["sh", "-c", command], text=True, env=os.environ | {"no_proxy": "*"})
    assert answer == example("publishing-http.md", "json").strip()
    assert service.totals_at(1)['mesos_offers_received{cluster="prod",hostname="n1"}'] == 3
