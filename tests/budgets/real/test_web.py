"""FastAPI under uvicorn, with a run for each request, against the provider's own bill."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections import Counter, defaultdict

import httpx2
import psutil
import pytest

from tests.budgets.helpers import costs, wait_until
from tests.meter.provider import Provider, Reply
from tests.samples import ROOT

WORDS = {"a": 10, "b": 25, "c": 40, "d": 55, "small": 70, "nobody": 85}
"""Each sender's replies have a length of their own, so a call that is misplaced shows."""


@contextlib.contextmanager
def service(provider):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "tests.budgets.real.service", str(listener.fileno())]
        env = os.environ | provider.environment()
        with subprocess.Popen(command, cwd=ROOT, env=env, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", psutil.Process(process.pid)
            finally:
                process.terminate()


def sender_of(request):
    return request.body["messages"][0]["content"]


def keep_bills(provider):
    """What the provider's bill grows by after it chooses a reply is that sender's."""
    marks = []

    def respond(request):
        marks.append((sender := sender_of(request), provider.cost))
        return Reply("word " * WORDS[sender], delay=0.05)

    def bills():
        totals, ends = defaultdict(float), [cost for _, cost in marks[1:]] + [provider.cost]
        for (sender, before), after in zip(marks, ends, strict=True):
            totals[sender] += after - before
        return totals

    provider.respond = respond
    return bills


async def traffic(url, rounds, senders=WORDS):
    """Ten callers of each tenant at once, and five outside. Counts each sender's statuses."""
    statuses = defaultdict(Counter)

    async def caller(sender, number):
        for turn in range(rounds):
            path = (
                "/outside" if sender == "nobody" else ("/whole", "/streamed")[(number + turn) % 2]
            )
            headers = {"x-tenant": "a" if sender == "nobody" else sender}
            try:
                response = await client.get(url + path, params={"sender": sender}, headers=headers)
            except httpx2.RemoteProtocolError:  # Refused after its response had begun.
                statuses[sender]["unfinished"] += 1
                continue
            assert response.status_code != 200 or response.text.count("word") == WORDS[sender]
            statuses[sender][response.status_code] += 1

    async with httpx2.AsyncClient(timeout=None, trust_env=False) as client:
        callers = [(each, n) for each in senders for n in range(5 if each == "nobody" else 10)]
        await asyncio.gather(*(caller(*each) for each in callers))
    return statuses


def test_each_tenant_is_charged_its_own_bill(store, budget_command):
    with Provider() as provider:
        bills = keep_bills(provider)
        with service(provider) as (url, process):
            statuses = asyncio.run(traffic(url, rounds=3))
            assert process.num_threads() < 20

    assert set(statuses.pop("small")) - {"unfinished"} == {200, 429}
    assert statuses == {each: {200: 30} for each in "abcd"} | {"nobody": {200: 15}}
    billed = bills()
    assert billed.pop("nobody") > 0
    assert 0.008 < billed["small"] <= 0.01
    parts = budget_command("show team --json")["parts"]
    charged = {part["value"]: costs(part["this_period"]) for part in parts}
    assert charged == {each: pytest.approx((cost, 0, 0)) for each, cost in billed.items()}
    kept = {f"{kind}:team:per:tenant={each}" for kind in ("budget", "details") for each in billed}
    assert set(store.keys()) == kept


@pytest.mark.timeout(1500)
def test_requests_leave_memory_and_the_store_flat(store, budget_command):
    """Set TEST_REQUESTS=10000 for a longer run, which takes minutes on each store."""

    def sizes_after(requests):
        statuses = asyncio.run(traffic(url, rounds=requests // 40, senders="abcd"))
        assert statuses == {each: {200: requests // 4} for each in "abcd"}
        wait_until(lambda: len(store.keys()) == 2 * 4)  # A request's run ends after its response.
        blocks = httpx2.get(f"{url}/blocks", timeout=None, trust_env=False).json()
        return {"blocks": blocks, "memory": process.memory_info().rss, "store": store.size()}

    requests = int(os.environ.get("TEST_REQUESTS", "640"))
    with Provider() as provider, service(provider) as (url, process):
        provider.respond = lambda request: Reply("word " * WORDS[sender_of(request)])
        before, midway, after = map(sizes_after, (400, requests // 2, requests // 2))

    use = budget_command("show team --json")["this_period"]
    assert costs(use) == pytest.approx((provider.cost, 0, 0))
    print(f"Over {requests:,} requests: {before}, {midway}, {after}.")
    # Open connections make the count jump now and then, but a leak shows in both halves.
    assert min(midway["blocks"] - before["blocks"], after["blocks"] - midway["blocks"]) < 1000
    assert after["memory"] - before["memory"] < 5_000_000
    assert after["store"] - before["store"] < 50_000
