import os
import signal
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from gepa_stoppers import Supervisor
from gepa_stoppers.testing import make_state
from gepa_stoppers_k8s import PodStopper, _watching
from tests.k8s.helpers import EVICTED, causes, eventually, from_now

DOWN = (503, "down")


def test_it_watches_and_does_not_poll(api, start, anyio_backend):
    evolution = start("k8s_configmap", anyio_backend).keeps_spending()
    evolution.keeps_spending().keeps_spending()
    api.put("configmaps", "gepa-stoppers", data={"stop": "true"})
    assert not evolution.result().interrupted
    assert [verb for verb, _ in api.requests] == ["list", "list", "watch"]


def test_a_connection_that_dies_in_silence_is_replaced(api, start, monkeypatch, anyio_backend):
    monkeypatch.setattr(_watching, "_RENEW_SECONDS", 0.2)
    api.set(silent=True)
    evolution = start("k8s_node", anyio_backend).keeps_spending()
    api.put("nodes", "worker", spec={"unschedulable": True})
    assert list(causes(evolution.result())) == ["k8s_node"]


def test_a_short_outage_goes_unremarked(api, start, caplog):
    evolution = start({"k8s_node": {"on_outage": "stop"}}).keeps_spending()
    before = len(api.requests)
    api.set(failure=DOWN)
    eventually(lambda: len(api.requests) > before + 2)
    api.put("nodes", "worker", spec={"unschedulable": True})
    api.set(failure=None)
    assert causes(evolution.result()) == {"k8s_node": "Node worker is cordoned"}
    assert not caplog.records


def test_a_long_outage_warns_once_and_says_when_it_is_over(api, start, caplog):
    evolution = start({"k8s_node": {"max_outage": "10ms"}}).keeps_spending()
    api.set(failure=DOWN)
    eventually(lambda: caplog.records)
    before = len(api.requests)
    eventually(lambda: len(api.requests) > before)
    evolution.keeps_spending()
    api.set(failure=None)
    eventually(lambda: "again" in caplog.text)
    assert caplog.messages == [
        f"Node worker has been out of reach for over 0.01s: cannot list nodes (worker): {api.url}"
        " answered 503: down. The run carries on, and cannot see a stop there.",
        "Node worker is being watched again",
    ]


@pytest.mark.parametrize("failure", [DOWN, (403, "revoked")])
def test_a_long_outage_can_interrupt(api, start, failure):
    evolution = start({"k8s_node": {"max_outage": "10ms", "on_outage": "stop"}}).keeps_spending()
    api.set(failure=failure)
    assert "has been out of reach" in causes(evolution.result())["k8s_node"]
    assert evolution.result().interrupted


def test_a_deadline_is_kept_through_an_outage(api, start):
    evolution = start("k8s_job").keeps_spending()
    eventually(lambda: api.requests[-1][0] == "watch")
    api.put("jobs", "evolve", spec={"activeDeadlineSeconds": 31}, status={"startTime": from_now(0)})
    evolution.keeps_spending()
    api.set(failure=DOWN)
    assert causes(evolution.result()) == {
        "k8s_job": "Job gepa/evolve is within 30s of its deadline"
    }


@pytest.mark.anyio
async def test_another_thread_may_ask_while_it_watches(api):
    def ask_until_it_fires():
        eventually(lambda: stopper(make_state()), pause=0)
        return stopper.explain(make_state()), stopper.interrupts, stopper.grace

    stopper = PodStopper(grace="1h")
    with ThreadPoolExecutor(1) as thread:
        async with Supervisor(stopper):
            asking = thread.submit(ask_until_it_fires)
            api.put("pods", "me", status=EVICTED)
            answer = await anyio.to_thread.run_sync(asking.result)
    assert answer == ("Pod gepa/me is being evicted (Preemption)", True, 25)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("resource", "name", "change", "interrupted"),
    [
        ("pods", "me", {"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}, True),
        ("jobs", "evolve", {"spec": {"suspend": True}}, True),
        ("jobs", "evolve", {"spec": {"activeDeadlineSeconds": 60}}, False),
    ],
    ids=["eviction", "suspension", "near deadline"],
)
async def test_with_a_sigterm_that_came_first(api, resource, name, change, interrupted):
    api.put("jobs", "evolve", status={"startTime": from_now(-50)})
    async with Supervisor([{"signal": {"grace": 60}}, "k8s_pod", "k8s_job"]) as run, run.work():
        os.kill(os.getpid(), signal.SIGTERM)
        api.put(resource, name, **change)
        while len(run.stopped_by) < 2:  # noqa: ASYNC110 - a run has no event for this
            await anyio.sleep(0.01)
    assert len(run.stopped_by) == 2
    assert run.result.interrupted is interrupted
