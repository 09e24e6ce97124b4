"""Which run pays for a call, and what a stop does to it."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import aiohttp
import anyio
import httpx2
import openai
import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    Stopped,
    Stopper,
    Supervisor,
    Task,
    evolve,
    reserve,
    run_sync,
)
from gepa_stoppers_meter import meter
from tests.meter.asking import asking
from tests.meter.provider import KEY, Reply

LIMIT = 0.0005
BUDGET = {"max_cost": LIMIT}


class Once(Stopper):
    live, grace = True, 0

    def __init__(self, condition):
        self._condition = condition

    def __call__(self, state):
        return bool(self._condition())


@pytest.fixture
def ask(client, provider):
    provider.script(Reply("word " * 40))
    return lambda *_: asking().post(client, provider.url)


@pytest.fixture
def older_pool():
    """Its threads were started before the meter, and its jobs do not go through `submit`."""
    with ThreadPool(4) as pool:
        yield lambda function: pool.apply(_outcome, [function]).result()


def _outcome(function):
    from concurrent.futures import Future

    future = Future()
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
    return future


def assert_held(result, provider, limit=LIMIT):
    assert [cause.name for cause in result.stopped_by] == ["max_cost"]
    assert result.cost == pytest.approx(provider.cost)
    assert 0.6 * limit < provider.cost <= limit


def in_threads(ask):
    def for_ever():
        while True:
            ask()

    threads = [threading.Thread(target=for_ever) for _ in range(8)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()


def in_an_executor(ask):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(100)))


def in_a_thread_pool(ask):
    with ThreadPool(8) as pool:
        pool.map(ask, range(100))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("program", [in_threads, in_an_executor, in_a_thread_pool])
def test_a_budget_holds_in_any_threads(provider, ask, program):
    with meter(), Supervisor(BUDGET) as run:
        program(ask)
    assert_held(run.result, provider)


def test_the_meter_may_be_inside_the_run_or_inside_another_meter(provider, ask):
    with Supervisor(BUDGET) as run, meter() as outer, meter() as inner:
        in_an_executor(ask)
    assert_held(run.result, provider)
    assert outer.spend == inner.spend != {}


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_budget_holds_in_tasks(provider, ask, backend):
    async def for_ever(client):
        while True:
            await asking(stream=True).post(client, provider.url)

    async def main():
        async with httpx2.AsyncClient() as client, meter(), Supervisor(BUDGET) as run:  # noqa: SIM117
            async with anyio.create_task_group() as tasks:
                for _ in range(8):
                    tasks.start_soon(for_ever, client)
        return run.result

    assert_held(anyio.run(main, backend=backend), provider)


@pytest.mark.parametrize("stream", [False, True])
def test_aiohttp_gives_the_same_replies_and_holds_a_budget(provider, ask, stream):
    request = asking(stream=stream)

    async def post(session):
        url = provider.url + request.path
        async with session.post(url, headers=request.headers, json=request.body) as response:
            return response.status, response.content_type, [line async for line in response.content]

    async def main():
        async with aiohttp.ClientSession() as session:
            plain = await post(session)
            provider.cost = 0
            async with meter(), Supervisor(BUDGET) as run:
                while True:
                    assert await post(session) == plain
        return run.result

    assert_held(asyncio.run(main()), provider)


def test_an_open_stream_does_not_keep_its_own_thread_from_another_call(client, provider):
    with meter(), Supervisor({"max_tokens": 1500}) as run:  # noqa: SIM117
        with asking(stream=True, cap=1000).stream(client, provider.url):
            asking(cap=1000).post(client, provider.url)
    assert (run.stopped_by, provider.billed_calls) == ((), 2)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_hung_call_is_abandoned_at_a_stop(client, provider, stream, is_async):
    async def post():
        async with httpx2.AsyncClient(timeout=None) as client:
            await request.post(client, provider.url)

    provider.script(Reply("word " * 10, fault="hang"))
    request = asking(stream=stream)
    with meter(), Supervisor([BUDGET, Once(lambda: provider.billed_calls)]) as run:
        asyncio.run(post()) if is_async else request.post(client, provider.url)
        pytest.fail("the call returned")
    assert run.result.cost >= provider.cost > 0


@pytest.mark.parametrize("where", ["inline", "own pool", "older pool"])
def test_an_evolution_that_calls_the_sdk_itself_holds_its_budget(provider, older_pool, where):
    provider.script(Reply("word " * 40, delay=0.002))
    sdk = openai.OpenAI(base_url=provider.url + "/v1", api_key=KEY)

    def call(_=None):
        return sdk.chat.completions.create(**asking().body)

    def evaluate(candidate, example):
        if example == 0:
            return 0.0  # It made no call, so it cost nothing.
        if where == "own pool":
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(call, range(2)))
        else:
            call() if where == "inline" else older_pool(call)
        return len(candidate["text"]) / 100

    task = Task({"text": "a"}, evaluate, lambda name, candidate, trials: candidate[name] + "a")
    config = EvolutionConfig(stop_callbacks={"max_cost": 0.001}, max_concurrent_evals=8)
    with sdk, meter():
        result = run_sync(evolve(task, list(range(6)), config=config))
    assert_held(result, provider, 0.001)
    assert result.final_score > 0
    assert not result.failed_evaluations


def test_an_evaluation_with_no_usage_is_offered_the_meter():
    task = Task({"text": "a"}, lambda *_: 1.0, lambda *_: "b")
    with pytest.raises(ConfigurationError, match=r"report_usage.*meter\(\)"):
        run_sync(evolve(task, [1], config=EvolutionConfig(stop_callbacks=BUDGET)))


def test_a_limit_that_saw_no_usage_says_so(caplog):
    with meter(), Supervisor(BUDGET) as run, run.work():
        pass
    assert "max_cost saw no usage" in caplog.text
    assert "meter()" not in caplog.text


def test_a_metered_run_for_one_request_may_make_no_call(caplog):
    def handle_a_request():
        with meter(), Supervisor(BUDGET):
            pass

    (thread := threading.Thread(target=handle_a_request)).start()
    thread.join()
    assert caplog.text == ""


def test_a_call_with_no_context_is_refused_at_once(provider, ask, older_pool):
    with meter(), Supervisor(BUDGET) as run, reserve(cost=LIMIT * 0.99):
        older_pool(ask)
        pytest.fail("the call was made")
    assert (run.stopped_by[0].name, provider.billed_calls) == ("max_cost", 0)


def test_a_call_with_no_context_is_a_part_of_the_last_evaluation(provider, ask, older_pool):
    with meter(), Supervisor({"max_evaluations": 3}) as run:
        while True:
            with run.work():
                older_pool(ask)
    assert provider.billed_calls == 3


def test_a_call_with_no_context_goes_to_what_the_open_runs_share(provider, ask, older_pool):
    with meter(), Supervisor(BUDGET) as outer, Supervisor(BUDGET) as inner:
        older_pool(ask)
    assert outer.result.cost == inner.result.cost == pytest.approx(provider.cost)


def test_a_call_outside_any_run_or_meter_is_untouched(client, provider):
    with meter():
        asking(cap=None, stream=True).post(client, provider.url)
    with Supervisor(BUDGET):
        asking(cap=None, stream=True).post(client, provider.url)
    assert [each.body for each in provider.requests] == [asking(cap=None, stream=True).body] * 2


def test_jobs_that_a_stopped_run_left_with_its_workers_do_not_go_on_spending(provider, ask):
    with meter(), ThreadPool(4) as pool:
        with Supervisor(BUDGET) as run:
            jobs = [pool.apply_async(ask) for _ in range(100)]
            jobs[30].get()
        late = pool.map_async(ask, range(20), 1)
        with pytest.raises(Stopped):
            late.get()
        assert provider.cost <= LIMIT
        assert ask().status_code == 200  # The program itself is outside the run now.
    assert run.stopped_by


def test_a_block_that_waits_for_workers_that_were_refused_is_cancelled(provider, monkeypatch):
    monkeypatch.setattr("gepa_stoppers._run.call_work._UNWINDING_SECONDS", 0.01)

    async def main():
        async with httpx2.AsyncClient() as client, meter(), Supervisor({"max_tokens": 1}) as run:
            worker = asyncio.create_task(asking().post(client, provider.url))
            await asyncio.Event().wait()
        assert isinstance(worker.exception(), Stopped)
        return run.result

    assert asyncio.run(main()).stopped_by[0].name == "max_tokens"


def test_a_plain_block_that_outlasts_its_stop_says_why(monkeypatch, caplog):
    monkeypatch.setattr("gepa_stoppers._run.attempt._STUCK_SECONDS", 0.01)
    with Supervisor({"timeout": 0.01}):
        while "has not been left" not in caplog.text:
            time.sleep(0.01)
    assert "run.call" in caplog.text
