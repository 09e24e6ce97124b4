"""A batch behaves the same in tasks and in threads, whether its calls have been quick or slow."""

import asyncio
import json
import sqlite3
import threading
import time
from contextvars import ContextVar

import anyio
import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    StopReason,
    Supervisor,
    Task,
    evolve,
    read_run,
)
from tests.core.helpers import PROMPT, TRAIN, VAL, Spy, evolved, evolved_sync, hanging, names


def climb(component, candidate, trials):
    return str(int(candidate[component]) + 1)


def task(evaluate):
    return Task({"level": "0"}, evaluate, climb)


def quick_until(level, then):
    """Instant for long enough that the run expects it, and then as `then(example)` has it."""

    def evaluate(candidate, example):
        if candidate["level"] == str(level):
            then(example)
        return int(candidate["level"]) / 100

    return task(evaluate)


def evaluated(run_dir):
    facts = map(json.loads, (run_dir / "journal.jsonl").read_text().splitlines())
    return [fact for fact in facts if fact["type"] == "evaluated"]


@pytest.mark.anyio
async def test_calls_that_turn_slow_still_run_together():
    together = threading.Barrier(3, timeout=PROMPT)
    slow = quick_until(5, lambda example: example in TRAIN and together.wait())
    result = await evolved(slow, max_iterations=5)
    assert result.final_score == 0.05
    assert not any(record.failed_evaluations for record in result.iteration_history)


@pytest.mark.anyio
@pytest.mark.parametrize("limit", [1, 2, 3])
async def test_blocking_calls_keep_to_the_limit(limit):
    running, seen = set(), []

    def evaluate(candidate, example):
        running.add(example)
        seen.append(len(running))
        time.sleep(0.02 if candidate["level"] in "03" else 0)
        running.remove(example)
        return int(candidate["level"])

    await evolved(task(evaluate), max_iterations=4, max_concurrent_evals=limit)
    assert max(seen) == limit


@pytest.mark.anyio
async def test_a_call_that_hangs_after_quick_ones_holds_up_neither_its_batch_nor_a_stop(tmp_path):
    ended = []
    with hanging("blocking") as hang, anyio.fail_after(PROMPT):
        hangs = quick_until(3, lambda example: hang() if example == VAL[0] else ended.append(1))
        enough = Spy(lambda state: len(ended) == 6, live=True, reentrant=True, grace=0.5)
        result = await evolved(hangs, stop_callbacks=enough, run_dir=tmp_path)
    assert (names(result), result.total_iterations) == (["Spy"], 2)
    assert len(evaluated(tmp_path)) == result.total_evaluations - 1


def test_threads_start_nothing_and_keep_nothing_once_the_run_is_cancelled(tmp_path):
    started = []
    begun, release = threading.Event(), threading.Event()

    def evaluate(candidate, example):
        started.append(example)
        begun.set()
        release.wait(PROMPT)
        return 1

    async def cancel_it():
        run = asyncio.create_task(evolved(task(evaluate), max_concurrent_evals=1, run_dir=tmp_path))
        await asyncio.to_thread(begun.wait)
        run.cancel()
        await asyncio.wait([run])
        release.set()
        await asyncio.sleep(0.1)

    asyncio.run(cancel_it())
    assert (started, evaluated(tmp_path)) == (VAL[:1], [])
    assert read_run(tmp_path).result.stop_reason is StopReason.CANCELLED


@pytest.mark.anyio
@pytest.mark.parametrize("style", ["async", "blocking"])
async def test_a_fatal_error_lets_the_rest_of_its_batch_be_kept(style, tmp_path):
    def pause(example):
        if example == VAL[-1]:
            raise ConfigurationError("no key")
        return 0.1

    def blocking(candidate, example):
        time.sleep(pause(example))
        return 1

    async def asynchronous(candidate, example):
        await anyio.sleep(pause(example))
        return 1

    with pytest.raises(ConfigurationError, match="no key"):
        await evolved(task(blocking if style == "blocking" else asynchronous), run_dir=tmp_path)
    assert [fact["score"] for fact in evaluated(tmp_path)] == [1, 1, 1]


@pytest.mark.parametrize("style", ["async", "blocking"])
def test_an_interrupt_from_one_call_does_not_wait_for_the_others(style):
    with hanging(style) as hang:

        def blocking(candidate, example):
            raise KeyboardInterrupt(3 if example == VAL[-1] else hang())

        async def asynchronous(candidate, example):
            raise KeyboardInterrupt(3 if example == VAL[-1] else await hang())

        started = time.monotonic()
        with pytest.raises(KeyboardInterrupt, match="3"):
            evolved_sync(task(blocking if style == "blocking" else asynchronous))
        assert time.monotonic() - started < PROMPT


@pytest.mark.anyio
async def test_an_awaitable_from_a_blocking_function_runs_on_the_runs_loop_until_a_stop():
    threads, cancelled = set(), []

    async def score(example):
        threads.add(threading.get_ident())
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(example)

    all_begun = Spy(lambda state: state.total_evaluations == len(VAL), live=True, grace=0.5)
    with anyio.fail_after(PROMPT):
        await evolved(task(lambda _, example: score(example)), stop_callbacks=all_begun)
    assert (threads, sorted(cancelled)) == ({threading.get_ident()}, VAL)


@pytest.mark.anyio
async def test_a_stopper_that_is_not_reentrant_is_asked_in_the_runs_own_thread():
    database = sqlite3.connect(":memory:")  # It refuses any thread but this one.

    def over_budget(state):
        return database.execute("select ? >= 25", [state.total_evaluations]).fetchone()[0]

    result = await evolved(quick_until(0, len), stop_callbacks=Spy(over_budget, live=True))
    database.close()
    assert (names(result), result.total_evaluations) == (["Spy"], 25)


@pytest.mark.parametrize("style", ["async", "blocking"])
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_long_batch_that_never_waits_can_be_cancelled(style, reentrant):
    rows, started = range(20_000), []

    def blocking(candidate, example):
        started.append(example)
        return 1

    async def asynchronous(candidate, example):
        return blocking(candidate, example)

    async def cancel_it():
        config = EvolutionConfig(stop_callbacks=Spy(live=True, reentrant=reentrant))
        evaluate = blocking if style == "blocking" else asynchronous
        run = asyncio.create_task(evolve(task(evaluate), rows, config=config))
        while len(started) < 100:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(cancel_it())
    assert len(started) < len(rows)


@pytest.mark.anyio
@pytest.mark.parametrize("cut_by", ["timeout", "scope"])
async def test_a_batch_that_begins_after_the_cut_invents_no_failures(cut_by, tmp_path):
    async def propose(component, candidate, trials):
        if candidate[component] == "3":
            if cut_by == "scope":
                scope.cancel()
            enough.append(cut_by == "timeout")
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.2)
        return climb(component, candidate, trials)

    enough, steady = [], Task({"level": "0"}, quick_until(0, len).evaluate, propose)
    timeout = Spy(lambda state: any(enough), live=True, reentrant=True, grace=0)
    with anyio.CancelScope() as scope:
        await evolved(steady, stop_callbacks=timeout, run_dir=tmp_path)
    assert scope.cancelled_caught == (cut_by == "scope")
    assert None not in [fact["score"] for fact in evaluated(tmp_path)]
    assert all(record.accepted for record in read_run(tmp_path).result.iteration_history)


def test_threads_start_nothing_while_the_event_loop_is_not_running():
    started, loop = [], asyncio.new_event_loop()

    def evaluate(candidate, example):
        started.append(example)
        if example == VAL[0]:
            loop.call_soon_threadsafe(loop.stop)
            while loop.is_running():
                time.sleep(0.001)
        return 1

    run = loop.create_task(evolved(task(evaluate), max_concurrent_evals=1, max_iterations=0))
    loop.run_forever()
    time.sleep(0.1)
    assert started == VAL[:1]
    assert loop.run_until_complete(run).total_evaluations == len(VAL)
    loop.close()


@pytest.mark.anyio
async def test_an_evaluation_does_not_see_anothers_context_variables():
    depth = ContextVar("depth", default=0)

    def evaluate(candidate, example):
        depth.set(depth.get() + 1)
        return depth.get()

    result = await evolved(task(evaluate), max_concurrent_evals=1, max_iterations=0)
    assert result.final_score == 1


def test_the_clock_moves_in_any_thread():
    with Supervisor() as run:
        readings = [run.state.elapsed_seconds for _ in range(5) if not time.sleep(0.001)]
    assert readings == sorted(set(readings))


@pytest.mark.parametrize("score", [0.1 + 0.2, -0.0, 1e-7, 1e22, 5e-324, True, 3])
def test_the_journal_has_a_score_exactly(score, tmp_path):
    evolved_sync(task(lambda *_: score), max_iterations=0, run_dir=tmp_path)
    assert [repr(fact["score"]) for fact in evaluated(tmp_path)] == [repr(float(score))] * len(VAL)
