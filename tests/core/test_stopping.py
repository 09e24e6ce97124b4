import asyncio
import math
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import anyio
import anyio.lowlevel
import pytest
import trio.testing

from gepa_stoppers import (
    CompositeStopper,
    ConfigurationError,
    StopperError,
    StopReason,
    Supervisor,
    Task,
    run_sync,
)
from gepa_stoppers_limits import MaxEvaluationsStopper
from tests.core.helpers import PROMPT, Ladder, Spy, evolved, evolved_sync, hanging, names


def always(state):
    return True


def after(iterations):
    return lambda state: state.iteration >= iterations


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("max_iterations", "patience", "stopper", "reason", "iterations"),
    [
        (0, 0, always, StopReason.MAX_ITERATIONS, 0),
        (2, 2, after(2), StopReason.MAX_ITERATIONS, 2),
        (9, 2, after(2), StopReason.PATIENCE, 2),
        (9, 3, after(2), StopReason.STOPPER_TRIGGERED, 2),
        (9, 0, always, StopReason.STOPPER_TRIGGERED, 0),
        (9, 0, None, StopReason.MAX_ITERATIONS, 9),
    ],
)
async def test_stop_reasons_come_in_order(max_iterations, patience, stopper, reason, iterations):
    result = await evolved(
        Ladder([""] * 9), max_iterations=max_iterations, patience=patience, stop_callbacks=stopper
    )
    assert (result.stop_reason, result.total_iterations) == (reason, iterations)
    assert result.explanation
    assert not result.interrupted


def test_there_are_eight_stop_reasons():
    assert {reason.value for reason in StopReason} == {
        *("completed", "max_iterations", "patience", "stopper_triggered"),
        *("keyboard_interrupt", "cancelled", "error", "timeout"),
    }


@pytest.mark.anyio
async def test_the_result_names_only_the_leaves_that_stopped_it():
    half_met = {"all": [{"score_threshold": -1}, {"score_threshold": 5}]}
    policy = [half_met, {"score_threshold": 0}, always, Spy(always), Spy()]
    assert names(await evolved(stop_callbacks=policy)) == ["score_threshold", "always", "Spy"]


@pytest.mark.anyio
@pytest.mark.parametrize("style", ["async", "blocking"])
@pytest.mark.parametrize("hung", ["evaluate", "propose", "observer"])
@pytest.mark.parametrize("stopper", ["timeout", "file", "signal"])
async def test_a_stop_does_not_wait_for_a_hung_call(stopper, hung, style, tmp_path):
    options, trigger = {
        "timeout": (0.2, lambda: None),
        "file": ({"path": tmp_path / "stop", "grace": 0}, (tmp_path / "stop").touch),
        "signal": ({"grace": 0}, lambda: os.kill(os.getpid(), signal.SIGTERM)),
    }[stopper]
    ladder, started = Ladder(), time.monotonic()
    with hanging(style, trigger) as hang:
        task = Task(
            ladder.components,
            hang if hung == "evaluate" else ladder.evaluate,
            hang if hung == "propose" else ladder.propose,
        )
        result = await evolved(
            task,
            stop_callbacks={stopper: options},
            on_iteration=hang if hung == "observer" else None,
            max_concurrent_evals=1,
        )
    assert time.monotonic() - started < PROMPT
    assert (result.stop_reason, names(result)) == (StopReason.STOPPER_TRIGGERED, [stopper])
    assert result.interrupted == (stopper != "timeout")


@pytest.mark.parametrize("hang", ["time.sleep(60)", "asyncio.to_thread(time.sleep, 60)"])
def test_a_hung_thread_does_not_keep_the_process_alive(hang):
    program = f"""
import asyncio, time
from gepa_stoppers import *
task = Task({{"a": ""}}, lambda candidate, example: {hang}, print)
config = EvolutionConfig(stop_callbacks={{"timeout": 0.2}})
print(run_sync(evolve(task, [1], config=config)).stopped_by[0].name)
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=30) == b"timeout\n"


@pytest.mark.anyio
async def test_another_stopper_is_still_asked_during_a_grace():
    with hanging("async") as hang, anyio.fail_after(PROMPT):
        policy = {"max_evaluations": 1, "timeout": 0.3}
        result = await evolved(Task({"a": ""}, hang, print), stop_callbacks=policy)
    assert names(result) == ["max_evaluations", "timeout"]


@pytest.mark.parametrize(("mode", "seconds"), [("any", 2), ("all", 7)])
def test_any_takes_the_shortest_grace_and_all_the_longest(mode, seconds):
    def begun(state):
        return state.total_evaluations > 0

    policy = CompositeStopper([Spy(begun, live=True, grace=each) for each in (2, 7)], mode)
    with hanging("async") as hang:
        result = trio.run(
            lambda: evolved(Task({"a": ""}, hang, print), stop_callbacks=policy),
            clock=trio.testing.MockClock(autojump_threshold=0),
        )
    assert result.elapsed_seconds == pytest.approx(seconds, abs=0.05)


@pytest.mark.anyio
async def test_a_run_that_would_have_stopped_anyway_is_not_interrupted():
    def interruption():
        return Spy(always, interrupts=True)

    assert not (await evolved(stop_callbacks=[interruption(), always])).interrupted
    assert (await evolved(stop_callbacks=interruption() & always)).interrupted


@pytest.mark.anyio
@pytest.mark.parametrize("live", [False, True])
async def test_an_async_stopper_is_awaited(live):
    async def answer(state):
        await anyio.lowlevel.checkpoint()
        return state.iteration >= 2

    assert (await evolved(stop_callbacks=Spy(answer, live=live))).total_iterations == 2


@pytest.mark.anyio
@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("other", ["sync", "async"])
async def test_a_pending_answer_never_delays_another_stopper(live, other):
    async def soon(state):
        await anyio.sleep(0.03)
        return True

    with hanging("async") as hang, anyio.fail_after(PROMPT):
        firing = {"timeout": {"seconds": 0.1, "grace": math.inf}}
        policy = [Spy(hang, live=live), firing if other == "sync" else Spy(soon, live=live)]
        assert len((await evolved(stop_callbacks=policy)).stopped_by) == 1


@pytest.mark.anyio
async def test_all_combines_a_live_answer_with_a_boundary_stoppers_last_one():
    result = await evolved(stop_callbacks={"all": {"score_threshold": 0, "max_evaluations": 9}})
    assert (result.total_evaluations, result.total_iterations) == (9, 0)


@pytest.mark.anyio
async def test_a_boundary_answer_lasts_only_until_the_next_boundary():
    policy = {"all": [lambda s: s.iteration == 2, lambda s: s.iteration == 1]}
    assert names(await evolved(stop_callbacks=policy, max_iterations=4)) == []


@pytest.mark.anyio
async def test_a_stopper_that_stands_twice_is_asked_once():
    spy = Spy()
    await evolved(stop_callbacks=[spy, {"all": [spy, always]}], max_iterations=2)
    assert (len(spy.states), spy.events) == (3, ["setup", "cleanup"])


@pytest.mark.anyio
@pytest.mark.parametrize(
    "member", ["answer", "live", "async", "setup", "watch", "explain", "cleanup"]
)
async def test_a_stopper_that_raises_ends_the_run(member):
    def fail(*_):
        raise OSError("broken")

    async def fail_later(*_):
        fail()

    broken = {
        "answer": Spy(fail),
        "live": Spy(lambda state: state.iteration and fail(), live=True),
        "async": Spy(fail_later),
        "setup": Spy(setup=fail),
        "watch": Spy(watch=fail_later),
        "explain": Spy(always, explain=fail),
        "cleanup": Spy(always, cleanup=fail),
    }[member]
    bystander, task = Spy(), Ladder()
    with pytest.raises(StopperError, match="Spy raised OSError: broken") as caught:
        await evolved(task, stop_callbacks=(bystander | broken) | MaxEvaluationsStopper(200))
    assert isinstance(caught.value.__cause__, OSError)
    assert caught.value.partial_result.total_evaluations == len(task.evaluations) < 200
    assert bystander.events == ["setup", "cleanup"]
    if member != "cleanup":
        assert caught.value.partial_result.stop_reason is StopReason.ERROR


@pytest.mark.anyio
async def test_async_setup_comes_before_any_spending_and_async_cleanup_is_awaited():
    events, task = [], Ladder()

    async def note(event):
        await anyio.sleep(0.01)
        events.append((event, len(task.evaluations)))

    spy = Spy(setup=lambda: note("setup"), cleanup=lambda: note("cleanup"))
    await evolved(task, stop_callbacks=spy, max_iterations=0)
    assert events == [("setup", 0), ("cleanup", 4)]


@pytest.mark.anyio
async def test_a_hung_setup_does_not_outlast_a_timeout():
    with hanging("async") as hang, anyio.fail_after(PROMPT):
        result = await evolved(stop_callbacks=[Spy(setup=hang), {"timeout": 0.05}])
    assert (names(result), result.total_evaluations) == (["timeout"], 0)


@pytest.mark.anyio
@pytest.mark.parametrize("order", [1, -1])
async def test_stoppers_with_an_async_setup_are_all_heard_in_any_order(order):
    both = [
        Spy(always, live=True, interrupts=interrupts, setup=lambda: anyio.sleep(0.05))
        for interrupts in (True, False)
    ]
    result = await evolved(stop_callbacks=both[::order])
    assert (len(result.stopped_by), result.interrupted) == (2, False)


@pytest.mark.anyio
async def test_a_hung_setup_does_not_silence_a_stopper_whose_setup_is_async_too():
    ready = Spy(always, live=True, setup=anyio.lowlevel.checkpoint)
    with anyio.fail_after(PROMPT):
        result = await evolved(stop_callbacks=[Spy(setup=anyio.sleep_forever), ready])
    assert (names(result), result.total_evaluations) == (["Spy"], 0)


def test_one_ctrl_c_that_arrives_twice_still_gives_a_result():
    async def propose(*_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        await anyio.sleep_forever()

    result = evolved_sync(Task({"a": ""}, lambda *_: 0, propose))
    assert result.stop_reason is StopReason.KEYBOARD_INTERRUPT


def test_a_second_ctrl_c_breaks_into_code_that_blocks_the_loop():
    async def blocks():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.2)  # noqa: ASYNC251
            reached.append(1)

    reached = []
    with pytest.raises(KeyboardInterrupt):
        run_sync(blocks())
    assert reached == [1]


@pytest.mark.anyio
async def test_a_budget_whose_setup_was_abandoned_is_left_alone_and_nothing_is_spent():
    calls = []
    budget = Spy(live=True, setup=anyio.sleep_forever, claim=calls.append, settle=calls.append)
    async with Supervisor([budget, Spy(always, live=True)]) as run:
        run.report(evaluations=1)
        async with run.work(closing=True):
            calls.append("work")
    assert (calls, names(run)) == ([], ["Spy"])


@pytest.mark.anyio
async def test_a_reason_changes_with_the_ending_that_it_explains():
    stopper = Spy(always, live=True, interrupts=True, explain=lambda state: "evicted")
    async with Supervisor(stopper) as run:
        stopper.interrupts, stopper.explain = False, lambda state: "told to finish"
        run.poll()
    assert (run.result.explanation, run.result.interrupted) == ("Spy: told to finish", False)


@pytest.mark.anyio
async def test_a_watcher_runs_for_the_length_of_the_run():
    heard = []

    async def watch(wake):
        heard.append("stop")
        wake()
        try:
            await anyio.sleep_forever()
        finally:
            heard.append("ended")

    with hanging("async") as hang, anyio.fail_after(PROMPT):
        listener = Spy(lambda state: heard, live=True, grace=0, watch=watch)
        await evolved(Task({"a": ""}, hang, print), stop_callbacks=listener)
    assert heard == ["stop", "ended"]


@pytest.mark.anyio
async def test_a_stateful_stopper_is_refused_to_a_second_run_at_once():
    spy, errors = Spy(), []

    async def second_run(record, candidate_id):
        with pytest.raises(ConfigurationError, match="in use by another run") as caught:
            await evolved(stop_callbacks=spy)
        errors.append(caught.value)

    await evolved(stop_callbacks=spy, on_iteration=second_run, max_iterations=1)
    assert (len(errors), spy.events) == (1, ["setup", "cleanup"])


@pytest.mark.anyio
async def test_a_policy_that_needs_what_the_loop_lacks_is_refused():
    with pytest.raises(ConfigurationError, match="Spy needs tool_calls, which this evolution"):
        await evolved(stop_callbacks=Spy(needs=["tool_calls"]))


class Interrupting(Ladder):
    def __init__(self, at, interrupt):
        super().__init__()
        self.at, self.interrupt = at, interrupt

    async def score(self, text, example):
        if len(self.evaluations) == self.at:
            self.interrupt()
            await anyio.sleep(30)
        return await super().score(text, example)


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("interrupt", [press_ctrl_c, raise_keyboard_interrupt])
def test_ctrl_c_gives_a_result_only_after_the_baseline(interrupt):
    spy = Spy()
    result = evolved_sync(Interrupting(16, interrupt), stop_callbacks=spy)
    assert (result.stop_reason, result.interrupted) == (StopReason.KEYBOARD_INTERRUPT, True)
    assert (result.final_score, spy.events) == (0.001, ["setup", "cleanup"])
    with pytest.raises(KeyboardInterrupt):
        evolved_sync(Interrupting(2, interrupt))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_asyncio_cancellation_gives_a_result_only_after_the_baseline():
    async def cancelled_at(evaluation):
        task = asyncio.create_task(evolved(Interrupting(evaluation, lambda: task.cancel())))  # noqa: PLW0108
        return await task

    result = asyncio.run(cancelled_at(16))
    assert (result.stop_reason, result.final_score) == (StopReason.CANCELLED, 0.001)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled_at(2))


@pytest.mark.anyio
async def test_an_enclosing_cancel_scope_propagates():
    class Observer:
        def on_run_end(self, result):
            self.result = result

    spy, observer = Spy(), Observer()
    with anyio.CancelScope() as scope:
        await evolved(Interrupting(16, scope.cancel), stop_callbacks=spy, observers=observer)
        pytest.fail("evolve returned")
    assert (spy.events, observer.result.stop_reason) == (["setup", "cleanup"], "cancelled")


def test_run_sync_works_inside_a_running_loop_and_hears_ctrl_c_there():
    async def cell():
        return evolved_sync(max_iterations=1), evolved_sync(Interrupting(16, press_ctrl_c))

    notebook = asyncio.new_event_loop()
    whole, interrupted = notebook.run_until_complete(cell())
    notebook.close()
    assert (whole.final_score, interrupted.stop_reason) == (0.001, StopReason.KEYBOARD_INTERRUPT)


def test_ctrl_c_as_run_sync_starts_its_thread_leaves_nothing_running(monkeypatch):
    began, ended = threading.Event(), threading.Event()

    async def work():
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            ended.set()

    def submit_and_press_ctrl_c(*job):
        future = ThreadPoolExecutor().submit(*job)
        began.wait()
        signal.raise_signal(signal.SIGINT)
        return future

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            run_sync(work())

    threads = SimpleNamespace(submit=submit_and_press_ctrl_c)
    monkeypatch.setattr("gepa_stoppers._run_sync.daemon_threads", threads)
    with closing(asyncio.new_event_loop()) as notebook:
        notebook.run_until_complete(cell())
    assert ended.is_set()


@pytest.mark.anyio
async def test_run_sync_refuses_to_block_the_run_around_it():
    async def evaluate(candidate, example):
        return run_sync(anyio.lowlevel.checkpoint())

    with pytest.raises(ConfigurationError, match="Use await"):
        await evolved(Task({"a": ""}, evaluate, print))


@pytest.mark.parametrize("policy", [{"timeout": 0.3}, {"max_evaluations": 9}])
def test_a_task_group_that_fails_in_an_evaluation_does_not_change_the_stop_reason(policy):
    class Grouping(Ladder):
        async def score(self, text, example):
            if len(self.evaluations) in (1, 8):
                async with asyncio.TaskGroup() as group:
                    group.create_task(super().score("not a number", example))
            await asyncio.sleep(0.01)
            return await super().score(text, example)

    result = evolved_sync(Grouping(), stop_callbacks=policy)
    assert (result.stop_reason, names(result)) == (StopReason.STOPPER_TRIGGERED, [*policy])
