"""How soon work ends at a stop, what it may still do, and what is kept of it."""

import asyncio
import contextvars
import subprocess
import sys
import threading
from dataclasses import dataclass

import anyio
import pytest
import trio.testing

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    Supervisor,
    Task,
    evolve,
    preflight,
    run_sync,
)
from tests.core.helpers import PROMPT, VAL, Ladder, Spy, evolved, evolved_sync, hanging, names


def task(evaluate, **options):
    return Task({"text": "a"}, evaluate, lambda name, texts, _: texts[name] + "a", **options)


@pytest.mark.parametrize("kind", ["timeout", "polled", "woken"])
@pytest.mark.parametrize("kept", [True, False])
def test_a_stop_takes_under_a_tenth_of_a_second(kind, kept, tmp_path):
    """On a virtual clock, so that any wait of the run's own shows, and a busy machine does not."""

    def is_due(state):
        return state.elapsed_seconds >= 7.3

    async def watch(wake):
        await anyio.sleep(7.3)
        wake()

    async def main():
        policy = {
            "timeout": {"timeout": {"seconds": 7.3, "grace": 0}},
            "polled": Spy(is_due, live=True, grace=0),
            "woken": Spy(is_due, live=True, grace=0, needs_polling=False, watch=watch),
        }[kind]
        with hanging("async") as hang:
            await evolved(task(hang), stop_callbacks=policy, run_dir=tmp_path if kept else None)
        return anyio.current_time()

    assert 7.3 <= trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) < 7.4


@pytest.mark.anyio
async def test_a_call_in_anyios_thread_pool_is_abandoned():
    release = threading.Event()

    async def evaluate(*_):
        await anyio.to_thread.run_sync(release.wait, 30)

    with anyio.fail_after(PROMPT):
        result = await evolved(task(evaluate), stop_callbacks={"timeout": 0.05})
    release.set()
    assert names(result) == ["timeout"]


def test_cancelled_asyncio_code_can_await_as_it_cleans_up():
    cleaned = []

    async def evaluate(*_):
        try:
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async def block():
        async with Supervisor({"timeout": 0.05}):
            await evaluate()

    result = evolved_sync(task(evaluate), stop_callbacks={"timeout": 0.2})
    run_sync(block())
    assert len(cleaned) == result.total_evaluations + 1 == len(VAL) + 1


def test_a_run_in_a_generator_that_is_left_half_read_lets_the_process_end():
    script = """
from gepa_stoppers import Supervisor
def numbers():
    with Supervisor({"timeout": 60}):
        yield from range(3)
kept = numbers()
next(kept)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, timeout=30, check=True
    )
    assert done.stderr == b""


@pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError()], ids=repr)
@pytest.mark.parametrize("style", ["async", "blocking"])
def test_an_exit_or_a_stray_cancellation_fails_one_evaluation(style, error):
    def blocking(candidate, example):
        if example == VAL[0]:
            raise error
        return 1.0

    async def asynchronous(*arguments):
        return blocking(*arguments)

    result = evolved_sync(task(blocking if style == "blocking" else asynchronous), max_iterations=0)
    assert (result.failed_evaluations, result.final_score) == (2, 0.75)  # With its retry.


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.anyio
async def test_each_evaluation_has_a_fresh_context(at_once):
    seen = contextvars.ContextVar("seen", default=0)

    async def asynchronous(*_):
        return blocking()

    def blocking(*_):
        seen.set(seen.get() + 1)
        return seen.get()

    for evaluate in (blocking, asynchronous):
        result = await evolved(task(evaluate), max_concurrent_evals=at_once, max_iterations=2)
        assert (result.final_score, seen.get()) == (1, 0)


def test_a_failure_during_a_stop_is_not_kept_as_a_score(tmp_path):
    interrupt = Spy(lambda _: bool(killed), live=True, interrupts=True)
    killed = []

    def evaluate(candidate, example):
        if example == VAL[-1] and not killed:
            killed.append(True)
            raise ChildProcessError("Ctrl+C reached the subprocess too")
        return 1.0

    settings = {"run_dir": tmp_path, "max_iterations": 0, "max_concurrent_evals": 1}
    assert evolved_sync(task(evaluate), stop_callbacks=interrupt, **settings).final_score is None
    assert evolved_sync(task(evaluate), **settings).original_score == 1


@dataclass
class Example:
    text: str


def test_a_resume_with_other_objects_as_data_is_refused(tmp_path):
    config = EvolutionConfig(run_dir=tmp_path, max_iterations=1)
    run_sync(evolve(Ladder(), [Example("a")], config=config))
    preflight(Ladder(), [Example("a")], config=config)
    with pytest.raises(ConfigurationError, match="another trainset"):
        preflight(Ladder(), [Example("b")], config=config)


def test_a_task_states_what_its_scores_depend_on(tmp_path):
    def resume(**depends_on):
        evolved_sync(
            task(lambda *_: 0.5, depends_on=depends_on), run_dir=tmp_path, max_iterations=1
        )

    resume()  # As in a journal that does not record it.
    resume(model="a")
    with pytest.raises(ConfigurationError, match="another model"):
        resume(model="b")
    resume(model="a")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_are_never_evaluated():
    def stopper(state: OnlyForTypeCheckers) -> bool:  # noqa: F821
        return True

    def observer(record: OnlyForTypeCheckers, candidate_id):  # noqa: F821
        pass

    def evaluate(candidate: OnlyForTypeCheckers, example):  # noqa: F821
        return 1.0

    result = evolved_sync(task(evaluate), stop_callbacks=stopper, on_iteration=observer)
    assert names(result) == ["stopper"]
