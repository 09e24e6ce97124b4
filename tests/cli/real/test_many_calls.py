"""`calls` and the report on a long run. With `-s`, this prints their memory and size."""

import re
import subprocess
import sys

import pytest

from gepa_stoppers.testing import make_record
from tests.cli.helpers import COMMAND
from tests.cli.recorded_runs import record_calls

pytestmark = pytest.mark.timeout(600)

# A child's peak starts at its parent's size, so a small parent stands between it and pytest.
MEASURE = """
import resource, subprocess, sys
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as process:
    rows = sum(b"req_" in line for line in process.stdout)
print(process.returncode, rows, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp("run") for count in (10_000, 100_000)}
    for count, folder in folders.items():
        records = (
            make_record(input_tokens=n, cost=1e-6, request_id=f"req_{n}", labels={"user": f"u{n}"})
            for n in range(count)
        )
        record_calls(folder, records)
    return folders


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]], ids=str)
def test_ten_times_the_calls_take_at_most_twice_the_memory(runs, form):
    peaks = {}
    for count, folder in runs.items():
        command = [sys.executable, "-c", MEASURE, *COMMAND, "calls", folder, *form]
        status, rows, peaks[count] = map(int, subprocess.check_output(command).split())
        assert (status, rows) == (0, count)
    print(f"\ncalls {' '.join(form)}: ru_maxrss by number of calls: {peaks}")
    assert peaks[100_000] <= 2 * peaks[10_000]


def test_the_report_can_be_mailed_and_says_what_it_left_out(runs, browser, cli):
    assert cli("report", runs[100_000]).status == 0
    path = runs[100_000] / "report.html"
    print(f"\nreport: {path.stat().st_size:,} bytes")
    assert path.stat().st_size < 10_000_000
    with browser.new_page(offline=True) as page:
        page.goto(path.as_uri())
        left_out = page.inner_text("#calls .left-out")
        assert re.search(r"lists 10,000 of 100,000 .* out 90,000 .* cost \$0.09\.", left_out)
        page.get_by_role("button", name="Show more").click()
        assert page.locator("#calls tbody tr").count() == 400
        page.get_by_label("Find calls").fill("req_99999")
        assert page.locator("#calls tbody td:first-child").all_inner_texts() == ["100,000"]
