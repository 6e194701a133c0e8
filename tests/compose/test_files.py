"""The alert rules and the generated dashboards."""

import re
import subprocess

import yaml

from compose.grafana import generate
from pipeline.rules.load import PACKS
from tests.support.demo import installed
from tests.support.processes import ROOT

PROMETHEUS = ROOT / "compose/prometheus"
ALERTS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def test_promtool_fires_and_clears_every_alert():
    path, seen = PROMETHEUS / "alerts.test.yml", set()
    result = subprocess.run([installed("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for test in yaml.safe_load(path.read_text())["tests"]:
        quiet, *between, cleared = (check["exp_samples"] for check in test["promql_expr_test"])
        assert quiet == cleared == []
        seen |= set(re.findall(r'alertname="(\w+)"', str(between)))
    assert seen == {rule["alert"] for rule in ALERTS}


def test_each_alert_says_what_to_do_and_the_manual_has_the_same_words():
    manual = (ROOT / "docs/monitoring.md").read_text()
    listed = dict(re.findall(r"^\| `(Schedmetrics\w+)` \|.*\| (.*) \|$", manual, re.MULTILINE))
    assert listed == {rule["alert"]: rule["annotations"]["action"] for rule in ALERTS}


def test_the_dashboards_are_those_that_the_script_makes():
    shipped = {path.name: path.read_text() for path in generate.FOLDER.iterdir()}
    assert shipped == generate.files(), "run `python -m compose.grafana.generate`"
    assert shipped.keys() == {f"{name}.json" for name in (*PACKS, "service")}
