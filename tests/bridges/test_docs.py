import re
import shlex
import subprocess

import pytest

from tests.support.processes import ROOT, SCHEDMETRICS

EXAMPLE = re.compile(r"```sh\n([^`]*)```\n\nThe output includes:\n\n```text\n([^`]*)```")


@pytest.mark.parametrize("page", ["bridge-kubernetes.md", "bridge-yunikorn.md"])
def test_the_example_prints_what_the_page_says(page):
    ((script, expected),) = EXAMPLE.findall((ROOT / "docs" / page).read_text())
    script = f'schedmetrics() {{ {shlex.join(SCHEDMETRICS)} "$@"; }}\n{script}'
    result = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert set(expected.splitlines()) <= set(result.stdout.splitlines())
