import asyncio
import os
import signal
import threading
import time
from dataclasses import dataclass

import anyio
import pytest

from gepa_stoppers import (
    ConfigurationError,
    Limit,
    StopperError,
    StopperState,
    StopReason,
    Supervisor,
    report_usage,
    run_sync,
)
from tests.core.helpers import PROMPT, Spy, evolved, hanging, names


@pytest.mark.anyio
async def test_a_stop_leaves_the_block():
    done = []
    async with Supervisor({"timeout": "10m", "max_evaluations": 3}) as run:
        for item in range(10):
            async with run.work():
                done.append(item)
            await run.record(score=item / 10)
        pytest.fail("the loop went on")
    assert (done, names(run), run.result.final_score) == ([0, 1, 2], ["max_evaluations"], 0.2)
    assert run.limits[1] == Limit("max_evaluations", "3 of 3 evaluations used", 1.0)


@pytest.mark.anyio
async def test_a_loop_that_runs_out_is_completed_and_the_supervisor_can_be_used_again():
    supervisor = Supervisor({"max_evaluations": 2})
    for _ in range(2):
        async with supervisor as run, run.work():
            pass
        assert (run.result.stop_reason, run.stopped_by) == (StopReason.COMPLETED, ())


@pytest.mark.anyio
async def test_concurrent_work_finishes_and_is_recorded_before_the_block_is_left():
    async def job(number):
        async with run.work():
            await anyio.sleep(0.01 * number)
        await run.record(score=number)

    async with Supervisor({"max_evaluations": 4}) as run, anyio.create_task_group() as group:
        for number in range(9):
            group.start_soon(job, number)
    assert (run.result.total_evaluations, run.result.total_iterations) == (4, 4)


@pytest.mark.parametrize("together", ["gather", "TaskGroup"])
def test_asyncios_own_ways_to_run_together_work(together):
    done = []

    async def job(run):
        async with run.work():
            await asyncio.sleep(0.02)
            done.append(True)

    async def main():
        async with Supervisor({"max_evaluations": 3}) as run:
            if together == "gather":
                await asyncio.gather(*(job(run) for _ in range(8)))
            else:
                async with asyncio.TaskGroup() as group:
                    for _ in range(8):
                        group.create_task(job(run))
        return names(run)

    assert (asyncio.run(main()), len(done)) == (["max_evaluations"], 3)


@pytest.mark.anyio
async def test_the_bodys_error_is_not_wrapped():
    spy = Spy()
    with pytest.raises(KeyError):
        async with Supervisor(spy) as run:
            raise KeyError("mine")
    assert (run.result.stop_reason, spy.events) == (StopReason.ERROR, ["setup", "cleanup"])


@pytest.mark.anyio
async def test_a_loop_can_show_its_own_kind_of_state():
    @dataclass(frozen=True, kw_only=True)
    class Step(StopperState):
        text: str

    async with Supervisor(lambda step: step.text == "done") as run:
        for text, expected in (("working", False), ("done", True)):
            stopping = await run.record(
                view=lambda state, text=text: Step(**vars(state), text=text)
            )
            assert stopping is expected


@pytest.mark.anyio
async def test_closing_work_may_follow_a_stop_but_not_pass_a_budget():
    done = []
    async with Supervisor([lambda state: True, {"max_tokens": 100}]) as run:
        await run.record()
        for tokens in (60, 60):
            async with run.work(tokens=tokens, closing=True):
                done.append(tokens)
    assert (done, names(run)) == ([60], ["<lambda>", "max_tokens"])


@pytest.mark.anyio
async def test_a_nested_run_has_its_own_limit_and_charges_the_outer_one():
    budget, steps = Supervisor({"max_tokens": 1000}), Supervisor({"max_evaluations": 3})
    async with budget as outer, outer.work(), steps as inner:
        assert inner.needs == {"tokens"}
        while True:
            async with inner.work():
                report_usage(tokens=10, cost=0.5)
    assert (inner.result.total_tokens, names(inner)) == (30, ["max_evaluations"])
    result = outer.result
    assert (result.total_evaluations, result.total_tokens, result.cost) == (1, 30, 1.5)


@pytest.mark.anyio
async def test_an_outer_stop_unwinds_an_evolution():
    with hanging("async") as hang, anyio.fail_after(PROMPT):
        async with Supervisor({"timeout": 0.1}) as outer:
            await evolved(on_iteration=hang)
            pytest.fail("the block went on")
    assert names(outer) == ["timeout"]


@pytest.mark.anyio
async def test_a_run_in_an_abandoned_thread_stops_spending():
    ended = threading.Event()

    async def spend_for_ever():
        async with Supervisor() as inner:
            while True:
                async with inner.work():
                    await anyio.sleep(0.005)

    def blocking():
        try:
            run_sync(spend_for_ever())
        finally:
            ended.set()

    async with Supervisor({"timeout": 0.1}) as outer, outer.work():
        await outer.call(blocking)
    assert ended.wait(PROMPT)


def test_the_plain_form_stops_a_loop():
    spy, seen = Spy(), []
    policy = [spy, {"max_tokens": 25}]
    with Supervisor(policy, observers=lambda record, _: seen.append(record.score)) as run:
        run.baseline(0.5)
        for score in range(10):
            with run.work():
                run.call(report_usage, tokens=10)
            run.record(score=score)
        pytest.fail("the loop went on")
    assert (seen, names(run), spy.events) == ([0, 1, 2], ["max_tokens"], ["setup", "cleanup"])
    assert [state.stagnation_counter for state in spy.states] == [0, 1, 0, 0]


@pytest.mark.parametrize("hung", ["call", "observer"])
def test_the_plain_form_abandons_a_hung_call_on_a_signal(hung):
    started = time.monotonic()
    with (
        hanging("blocking", lambda: os.kill(os.getpid(), signal.SIGTERM)) as hang,
        Supervisor({"signal": {"grace": 0}}, observers=hang) as run,
    ):
        run.call(hang) if hung == "call" else run.record()
        pytest.fail("the block went on")
    assert (names(run), time.monotonic() - started < PROMPT) == (["signal"], True)


@pytest.mark.parametrize(
    ("error", "reason"), [(KeyError, "error"), (KeyboardInterrupt, "keyboard_interrupt")]
)
def test_the_plain_form_lets_errors_through(error, reason):
    with pytest.raises(error), Supervisor() as run, run.work():
        raise error
    assert run.result.stop_reason == reason


def test_the_plain_form_reports_a_broken_stopper():
    for broken in (Spy(setup=lambda: 1 / 0), Spy(lambda state: 1 / 0)):
        with pytest.raises(StopperError) as caught, Supervisor(broken) as run:
            run.record()
        assert caught.value.partial_result.stop_reason is StopReason.ERROR


def test_work_can_be_reported_afterwards():
    with Supervisor({"max_evaluations": 10}) as run:
        run.report(evaluations=6, tokens=3, cost=0.25)
        assert not run.poll()
        run.report(evaluations=6)
        assert run.poll()
    assert (run.result.total_evaluations, run.result.total_tokens, run.result.cost) == (12, 3, 0.25)


def test_a_score_that_is_not_finite_is_refused():
    with pytest.raises(ConfigurationError, match="finite"), Supervisor() as run:
        run.record(score=float("nan"))


def test_a_score_stopper_in_a_loop_that_records_no_score_is_an_error():
    error = pytest.raises(ConfigurationError, match="plateau needs score, but the loop")
    with error, Supervisor({"plateau": 3}) as run:
        run.record()


def test_an_iteration_may_go_without_a_score():
    with Supervisor({"score_threshold": 1}) as run:
        stopping = [run.record(score=None), run.record(score=0), run.record(), run.record(score=1)]
    assert stopping == [False, False, False, True]
