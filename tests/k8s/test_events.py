import anyio
import pytest

from gepa_stoppers import ConfigurationError, StopReason, Supervisor
from gepa_stoppers_k8s import EventsObserver, _events

pytestmark = pytest.mark.anyio


def posted(api, kind="Pod"):
    about = (event for event in api.events if event["involvedObject"]["kind"] == kind)
    return [(event["type"], event["reason"], event["message"]) for event in about]


async def test_new_bests_are_rate_limited_and_the_latest_is_not_lost(api):
    async with Supervisor(observers={"k8s_events": {"min_interval": 0.5}}) as run:
        for score in (0.1, 0.2, 0.3):
            await run.record(score=score)
        await anyio.sleep(0.5)
        for score in (0.0, 0.4):
            await run.record(score=score)
    ending = "Best score 0.4 after 5 iterations and 0 evaluations. Stopped: the loop ran to its end"
    assert posted(api) == [
        ("Normal", "RunStarted", "Started the loop"),
        ("Normal", "NewBest", "Best score 0.1 at iteration 1"),
        ("Normal", "NewBest", "Best score 0.3 at iteration 3"),
        ("Normal", "RunFinished", ending),
    ]
    assert posted(api, "Job") == posted(api)


async def test_a_pod_needs_no_job(api):
    api.put("pods", "me", metadata={"ownerReferences": []})
    async with Supervisor(observers="k8s_events"):
        pass
    assert [event["involvedObject"]["name"] for event in api.events] == ["me", "me"]


async def test_an_errors_text_is_not_published(api):
    with pytest.raises(RuntimeError):
        async with Supervisor(observers="k8s_events"):
            raise RuntimeError("key=s3cret")
    message = "No score after 0 iterations and 0 evaluations. The error is in the pod's log"
    assert posted(api)[-1] == ("Warning", "RunFailed", message)


async def test_a_lone_surrogate_does_not_lose_the_last_event(api):
    async with Supervisor(observers="k8s_events") as run:
        run.finish(StopReason.COMPLETED, "found caf\udce9")
    assert posted(api)[-1][2].endswith(r"found caf\udce9")


@pytest.mark.parametrize("fault", [{"failure": (503, "down")}, {"silent": True}])
async def test_an_outage_loses_events_and_not_the_run(api, monkeypatch, caplog, fault):
    monkeypatch.setattr(_events, "_PATIENCE_SECONDS", 0.1)
    async with Supervisor(observers="k8s_events") as run:
        api.set(**fault)
        await run.record(score=1.0)
    assert run.result.final_score == 1.0
    dropped = [message.partition(":")[0] for message in caplog.messages]
    assert dropped == ["Dropped the event NewBest", "Dropped the event RunFinished"]


async def test_one_object_serves_one_run_at_a_time(api):
    observer = EventsObserver()
    api.set(failure=(403, "forbidden"))
    with pytest.raises(ConfigurationError, match="cannot list pods"):
        async with Supervisor(observers=observer):
            pass
    api.set(failure=None)
    for _ in range(2):
        async with Supervisor(observers=observer) as run:
            with pytest.raises(ConfigurationError, match="in use by another run"):
                async with Supervisor(observers=observer):
                    pass
            await run.record(score=1.0)
    assert [reason for _, reason, _ in posted(api)] == ["RunStarted", "NewBest", "RunFinished"] * 2
