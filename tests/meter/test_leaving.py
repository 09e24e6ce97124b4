"""Patches are global, so what leaving `meter()` puts back is seen in a process of its own."""

import subprocess
import sys

from tests.samples import ROOT

PROGRAM = """
import gc, threading
from concurrent.futures import ThreadPoolExecutor
from gepa_stoppers import Stopped, Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import asking
from tests.meter.provider import Provider

start, submit = vars(threading.Thread)["start"], vars(ThreadPoolExecutor)["submit"]

def is_back():
    return (
        vars(threading.Thread)["start"] is start
        and vars(ThreadPoolExecutor)["submit"] is submit
        and type(vars(httpx2.Client)["_transport_for_url"]) is type(is_back)
    )

def abandoned():
    go.wait()
    try:
        asking().post(client, provider.url)
    except Stopped:
        refused.append(True)

with Provider() as provider:
    with meter(), Supervisor({"max_cost": 1}) as run:
        import httpx2  # Only now, as a library that imports lazily would.
        client = httpx2.Client()
        asking().post(client, provider.url)
        assert not is_back()
    assert run.result.total_tokens == provider.tokens > 0
    assert is_back()

    go, refused = threading.Event(), []
    with meter(), Supervisor({"timeout": 0.01}) as run:
        thread = threading.Thread(target=abandoned)
        thread.start()
        run.wait()
    go.set()
    thread.join()
    assert refused and provider.billed_calls == 1
    assert asking().post(client, provider.url).status_code == 200
    gc.collect()
    assert is_back()
"""


def test_leaving_puts_everything_back_but_abandoned_work_cannot_spend():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
