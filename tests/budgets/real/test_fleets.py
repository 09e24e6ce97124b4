"""Many `gepa-stoppers exec` processes on one stored budget, against a provider's own bill."""

import contextlib
import os
import subprocess
import sys
import threading

import psutil
import pytest

from gepa_stoppers import Supervisor
from tests.budgets.helpers import TEAM, spend, wait_until
from tests.meter.provider import Provider, Reply
from tests.telemetry.conftest import receiver  # noqa: F401

pytestmark = pytest.mark.timeout(600)

ASK = """
import json, os, sys, urllib.request

def ask():
    body = {"model": "claude-sonnet-4-6", "max_tokens": int(sys.argv[1]),
            "messages": [{"role": "user", "content": "Hi"}]}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01",
               "content-type": "application/json"}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    return url, headers, json.dumps(body).encode()

def call():
    url, headers, body = ask()
    return json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
"""
PLAIN = ASK + "while True: call()"
ONCE = ASK + "print(flush=True); print(call()['role'])"
WITH_THE_LIBRARY = (
    ASK
    + """
import httpx2
from gepa_stoppers import Supervisor
from gepa_stoppers_meter import meter

with meter(), Supervisor():
    while True:
        url, headers, body = ask()
        httpx2.post(url, headers=headers, content=body, timeout=None)
"""
)

# Not libfaketime, under which `time.sleep` raises an error.
AT_A_MOMENT = """
import datetime, sys, time, types
from gepa_stoppers_budgets import _sqlite
from gepa_stoppers_cli import main

_, moment, *sys.argv = sys.argv
ahead = datetime.datetime.fromisoformat(moment).timestamp() - time.time()
_sqlite.time = types.SimpleNamespace(time=lambda: time.time() + ahead)
main()
"""


class Fleet:
    def __init__(self, provider, stack):
        self.provider, self._stack = provider, stack

    def launch(self, job, program, cap, *flags, under=(), **options):
        """`under` is a command that runs the one after it."""
        command = ["gepa-stoppers", "exec", *flags, "--", sys.executable, "-c", program, str(cap)]
        env = os.environ | self.provider.environment() | {"JOB_NAME": job}
        options |= {"env": env, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([*under, *command], **options)
        self._stack.enter_context(process)
        self._stack.callback(kill, process)
        return process


def kill(process):
    if process.poll() is None:
        for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()


@pytest.fixture
def fleet(store, house, receiver):  # noqa: F811
    house(
        '[stop]\nbudget = { name = "team", url = "${STORE_URL}", lease = 6 }\n'
        f'[observe]\nwebhook = {{ url = "{receiver.url}", events = ["warning"] }}'
    )
    with Provider() as provider, contextlib.ExitStack() as stack:
        yield Fleet(provider, stack)


@pytest.mark.parametrize("killed", [0, 3])
@pytest.mark.within_a_day
def test_eight_commands_share_a_monthly_limit(fleet, budget_command, receiver, killed):  # noqa: F811
    budget_command("set team --cost 1 --period month")
    provider, all_have_begun = fleet.provider, threading.Event()
    provider.script(Reply("word " * 200, gate=all_have_begun, delay=0.02))
    greedy = ("--stop", 'budget={name = "team", url = "${STORE_URL}", cost = 1000}')
    processes = [
        *(fleet.launch(f"plain {n}", PLAIN, 400) for n in range(6)),
        fleet.launch("greedy", PLAIN, 400, *greedy),
        fleet.launch("library", WITH_THE_LIBRARY, 400),
    ]
    wait_until(lambda: provider.in_flight == 8)
    for process in processes[:killed]:
        kill(process)
    all_have_begun.set()

    assert [process.wait() for process in processes[killed:]] == [124] * (8 - killed)

    def use():
        return budget_command("show team --json")["this_period"]

    wait_until(lambda: use()["reserved"]["cost"] == 0)
    spent = {row["value"]: row["spent"]["cost"] for row in use()["labels"]["job"]}
    print(f"The bill is {provider.cost:.1%} of the budget.")
    assert 0.9 <= provider.cost <= 1
    assert len(spent) == 8
    # A killed call counts as the whole of its small cap, which is about twice what it was billed.
    assert provider.cost - 1e-9 <= sum(spent.values()) <= provider.cost + killed * 0.004 + 1e-9
    assert sorted(warning["limit"]["passed"] for warning in receiver.events) == [0.8, 1]


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)  # Redis has a clock of its own.
def test_each_hour_gives_commands_the_whole_limit_again(fleet, budget_command):
    def billed_at(moment):
        before, clock = fleet.provider.cost, [sys.executable, "-c", AT_A_MOMENT, f"{moment}Z"]
        processes = [fleet.launch("job", PLAIN, 400, under=clock) for _ in range(2)]
        assert [process.wait() for process in processes] == [124, 124]
        return fleet.provider.cost - before

    budget_command("set team --cost 0.10 --period hour")
    fleet.provider.script(Reply("word " * 200))
    first, same_hour, next_hour = (
        billed_at(f"2030-01-01 {time}") for time in ("12:00", "12:50", "13:00")
    )
    assert 0.09 <= first <= first + same_hour <= 0.1
    assert 0.09 <= next_hour <= 0.1


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_full_disk_loses_no_call(fleet, store, house):
    """The store is on a small disk that only the command sees, and is copied out at the end.

    When a write fails the store closes the file, which frees its log. So the run goes on, unless
    the command takes that space first. Then it is interrupted, and its last claim stands.
    """
    house('[stop]\nbudget = { name = "team", url = "${STORE_URL}", cost = 1, patience = 1 }')
    fill_the_disk_before_each_call = f"""
for _ in range(5): call()
filler = open("{store.path.parent}/filler", "wb", buffering=0)
for _ in range(20):
    try:
        while True: filler.write(bytes(4096))
    except OSError:
        call()
"""
    # The shell stays in the folder that the mount hides, so that is where it copies to.
    script = f"""
        cd {store.path.parent} && mount -t tmpfs -o size=8m none "$PWD" && "$@"
        status=$?; cp "$PWD"/budgets.sqlite* .; exit $status
    """
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    fleet.provider.script(Reply("word " * 200))
    process = fleet.launch("job", ASK + fill_the_disk_before_each_call, 400, under=small_disk)
    status, calls, bill = process.wait(), fleet.provider.billed_calls, fleet.provider.cost
    assert (status, calls) == (0, 25) or (status == 75 and calls >= 5)
    unsettled = 0.007 if status else 0  # One call's reservation.
    assert bill - 1e-9 <= store.total("cost") <= bill + unsettled + 1e-9


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_command_spends_nothing_from_a_damaged_file(fleet, store):
    store.path.write_bytes(b"not a database " * 100)
    process = fleet.launch("job", ONCE, 400, stderr=subprocess.PIPE)
    printed, error = process.communicate()
    assert f"{store.path} is damaged" in error
    assert (process.returncode, printed, fleet.provider.requests) == (2, "", [])


@pytest.mark.parametrize("store", ["redis"], indirect=True)  # It is slow.
def test_thirty_jobs_that_fit_all_get_their_answer(fleet, budget_command, house):
    """Each reserves $0.06 and is billed $0.01, so only eight fit at once."""
    # Among so many, a live process can be silent for longer than the fleet's usual lease.
    house('[stop]\nbudget = { name = "team", url = "${STORE_URL}", lease = "1h" }')
    budget_command("set team --cost 0.50")
    provider, all_have_begun = fleet.provider, threading.Event()
    provider.script(Reply("word " * 660, gate=all_have_begun))
    processes = [fleet.launch(f"job {n}", ONCE, 4000) for n in range(30)]
    for process in processes:
        process.stdout.readline()
    wait_until(lambda: provider.in_flight == 8)
    all_have_begun.set()

    assert [process.stdout.read() for process in processes] == ["assistant\n"] * 30
    assert provider.cost == pytest.approx(0.30, abs=0.005)
    assert provider.most_at_once == 8


@pytest.mark.anyio
async def test_each_period_limit_and_endpoint_is_warned_once(store, budget_command, receiver):  # noqa: F811
    async def warnings_after(cost, url=receiver.url, **own):
        policy = {"budget": TEAM["budget"] | own}
        await spend(policy, most=1, cost=cost)
        async with Supervisor(policy, observers={"webhook": {"url": url, "flush_timeout": 4}}):
            pass
        return receiver.names.count("warning")

    store.set_clock("2030-01-07 12:00:00")
    budget_command("set team --cost 10 --period week")
    assert await warnings_after(7) == 0
    assert [await warnings_after(1), await warnings_after(1)] == [1, 1]
    assert await warnings_after(0, evaluations=1000) == 1
    assert await warnings_after(0, url=f"{receiver.url}/other") == 2
    budget_command("set team --cost 11")
    assert await warnings_after(0) == 3
    store.set_clock("2030-01-14 00:00:00")
    assert [await warnings_after(0), await warnings_after(9)] == [3, 4]
