"""Model calls from several processes on one budget, against the provider's own bill."""

import contextlib
import json
import random
import subprocess
import sys
import threading

import pytest

from tests.budgets.helpers import costs, wait_until
from tests.budgets.real.callers import LAST_WORD, WORD
from tests.budgets.stores import DETAILS
from tests.meter.provider import Provider, Reply
from tests.samples import ROOT

PER_OUTPUT_TOKEN = 15e-6


class Process:
    def __init__(self, stack):
        command = [sys.executable, "-m", "tests.budgets.real.callers"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
        self.is_busy = False
        stack.callback(self.kill)

    def begin(self, job):
        self.is_busy = True
        print(json.dumps(job), file=self._process.stdin, flush=True)
        return self

    def outcome(self):
        outcome = json.loads(self._process.stdout.readline())
        self.is_busy = False
        return outcome

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="module")
def pool():
    """Processes are slow to start, so those that have finished a job get another."""
    with contextlib.ExitStack() as stack:
        processes = []

        def idle():
            if all(each.is_busy for each in processes):
                processes.append(Process(stack))
            return next(each for each in processes if not each.is_busy)

        yield idle


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def begin(pool, store, provider):
    def begin(**job):
        budget = {"name": "team", "url": store.url}
        return pool().begin({"url": provider.url, "budget": budget, **job})

    return begin


@pytest.fixture
def use(budget_command):
    return lambda: budget_command("show team --json")["this_period"]


def reply_of(words, **options):
    return Reply(WORD * (words - 1) + LAST_WORD, **options)


def caps(provider):
    return [request.body["max_tokens"] for request in provider.requests]


def any_reply(rng, *, bills_lost_calls):
    if rng.random() < 0.1:
        return Reply(status=rng.choice([429, 500, 502, 503]))
    fault = rng.choice([None] * 18 + ["drop", "cut"])
    words = min(12_000, int(40 * rng.paretovariate(0.7)))
    cost = 0 if fault and not bills_lost_calls else None
    return reply_of(words, delay=rng.random() / 20, fault=fault, cost=cost)


@pytest.mark.parametrize(
    ("seed", "callers", "lost_calls"),
    [
        (0, 1, "estimate"),
        (1, 3, "worst_case"),
        (2, 16, "estimate"),
        (3, 64, "estimate"),
        (4, 64, "worst_case"),
    ],
)
def test_any_traffic_stays_within_the_limit(
    begin, provider, budget_command, use, seed, callers, lost_calls
):
    """The provider's bill has the lost calls only where they are to count at their worst."""
    rng, is_worst_case = random.Random(f"{seed} {lost_calls}"), lost_calls == "worst_case"
    limit = round(rng.uniform(0.2, 0.6), 2) * (2 if is_worst_case else 1)
    budget_command(f"set team --cost {limit}")
    provider.respond = lambda request: any_reply(rng, bills_lost_calls=is_worst_case)
    shares = [len(range(first, callers, 4)) for first in range(min(callers, 4))]
    processes = [
        begin(seed=f"{seed} {number}", callers=share, lost_calls=lost_calls)
        for number, share in enumerate(shares)
    ]
    runs = [process.outcome() for process in processes]

    outcomes = {outcome for run in runs for outcome in run["outcomes"]}
    assert "whole" in outcomes
    assert "passed off as whole" not in outcomes
    assert {(*run["stopped_by"], run["interrupted"]) for run in runs} == {("budget", False)}
    assert provider.cost <= limit * (1 + 1e-9)
    reported, estimated, reserved = costs(use())
    assert (reported + estimated, estimated, reserved) == pytest.approx(
        (sum(run["cost"] for run in runs), sum(run["estimated_cost"] for run in runs), 0)
    )
    assert limit / 2 < reported + estimated <= limit * (1 + 1e-9)
    if is_worst_case:
        assert reported - 1e-9 <= provider.cost <= reported + estimated + 1e-9
    else:
        assert reported == pytest.approx(provider.cost)


def test_an_outage_costs_a_teams_month_nothing(begin, provider, budget_command, use):
    budget_command("set team --cost 5 --period month")
    provider.respond = lambda request: Reply(status=(500, 502)[len(provider.requests) % 2])
    for process in [begin(seed=seed, callers=4, calls=30) for seed in range(3)]:
        run = process.outcome()
        assert (set(run["outcomes"]), run["stopped_by"]) == ({"error"}, [])
    assert len(provider.requests) >= 90
    assert costs(use()) == (0, 0, 0)


@pytest.mark.parametrize("lost_calls", ["estimate", "worst_case"])
def test_a_killed_processs_calls_count_as_their_estimates(
    begin, provider, store, budget_command, use, lost_calls
):
    def holder():
        holders = store.field(DETAILS, "holders")
        [holder] = json.loads(holders).values()
        return {part: int(holder[part]["tokens"]) for part in ("reserved", "spare")}

    budget_command("set team --cost 100")
    provider.script(Reply(fault="hang"))
    process = begin(callers=3, request={"cap": 64000}, lost_calls=lost_calls)
    wait_until(lambda: provider.in_flight == 3)
    if lost_calls == "estimate":
        wait_until(lambda: holder()["spare"] > 2 * 64000)
    process.kill()
    *_, held = costs(use())
    assert held == pytest.approx(3 * 64000 * PER_OUTPUT_TOKEN, rel=0.01)
    tokens = holder()

    store.end_leases()
    reported, estimated, reserved = costs(after := use())
    assert (reported, reserved, store.total("cost")) == (0, 0, pytest.approx(estimated))
    assert after["estimated"]["tokens"] == tokens["reserved"] - tokens["spare"]
    if lost_calls == "estimate":
        assert 3 * 1024 * PER_OUTPUT_TOKEN < estimated < held / 3
    else:
        assert estimated == pytest.approx(held)


def test_a_large_call_is_not_starved_by_small_ones(begin, provider, store, budget_command):
    budget_command("set team --cost 1")
    gates, large_was_sent = [], threading.Event()

    def respond(request):
        gates.append(gate := threading.Event())  # First, since the test opens those that it finds.
        if len(request.raw) > 10_000:
            large_was_sent.set()
        return reply_of(2, gate=gate, cost=0)

    provider.respond = respond
    small = [begin(request={"cap": 4000}, calls=10) for _ in range(3)]
    wait_until(lambda: len(gates) == 3)
    messages = [{"role": "user", "content": "x" * 1000}]
    large = begin(request={"cap": 4000, "messages": messages * 285}, calls=1)
    wait_until(store.line)
    [wanted] = store.line()
    assert 1 - 2 * 0.06 < wanted < 1

    # These two come back for more, and there is room for them but for the large call's place.
    gates[0].set()
    wait_until(lambda: len(store.line()) == 2)
    gates[1].set()
    wait_until(lambda: large_was_sent.is_set() or len(store.line()) == 3)
    gates[2].set()
    large_was_sent.wait()
    assert len(provider.requests[3].raw) > 10_000
    provider.script(reply_of(2))
    for gate in gates:
        gate.set()
    assert large.outcome()["outcomes"] == ["whole"]
    assert [process.outcome()["outcomes"] for process in small] == [["whole"] * 10] * 3


def test_a_lone_stream_leaves_half_and_later_calls_get_a_share(begin, provider, budget_command):
    budget_command("set team --cost 1.5")
    provider.script(reply_of(2, gate=(gate := threading.Event())))
    processes = []
    for count in (1, 2, 3):
        processes.append(begin(request={"cap": 64000, "stream": True}, calls=1))
        wait_until(lambda count=count: provider.in_flight == count)
    gate.set()
    assert [process.outcome()["outcomes"] for process in processes] == [["whole"]] * 3
    shares = [1.5 / 2, 0.75 / 4, 0.5625 / 6]
    assert caps(provider) == pytest.approx([each / PER_OUTPUT_TOKEN for each in shares], rel=0.05)


def test_a_reply_that_its_share_cut_is_asked_for_again(begin, provider, budget_command):
    budget_command("set team --cost 1")
    provider.script(reply_of(2, gate=(gate := threading.Event())), reply_of(20_000))
    first = begin(request={"cap": 4000}, calls=1)
    wait_until(lambda: provider.in_flight)
    second = begin(request={"cap": 30_000, "stream": True}, calls=1)
    assert second.outcome()["outcomes"] == ["whole"]
    gate.set()
    assert first.outcome()["outcomes"] == ["whole"]
    assert caps(provider) == [4000, pytest.approx(0.94 / 4 / PER_OUTPUT_TOKEN, rel=0.05), 30_000]
