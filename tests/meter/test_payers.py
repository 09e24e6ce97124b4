"""One request of a service never pays for another's call, and no call outlives its budget."""

import asyncio
import contextlib
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx2
import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import asking

BUDGET = {"max_cost": 1}


@pytest.fixture
def older_thread():
    """It was started before the meter, and is not given its callers' context."""
    with ThreadPoolExecutor(1) as pool:
        submit = pool.submit
        submit(int).result()
        yield lambda function: submit(function).result()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_requests_run_pays_for_no_task_or_thread_outside_it(
    client, provider, older_thread, backend
):
    runs = []

    async def request(done, task_status):
        async with meter(), Supervisor(BUDGET) as run:
            runs.append(run)
            task_status.started()
            await done.wait()

    async def main():
        async with httpx2.AsyncClient() as other, anyio.create_task_group() as requests:
            await requests.start(request, done := anyio.Event())
            await asking().post(other, provider.url)
            older_thread(lambda: asking().post(client, provider.url))
            done.set()

    anyio.run(main, backend=backend)
    assert (provider.billed_calls, runs[0].result.total_tokens) == (2, 0)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_thread_with_no_context_pays_into_the_main_tasks_run(
    client, provider, older_thread, backend
):
    async def main():
        async with meter(), Supervisor(BUDGET) as run:
            older_thread(lambda: asking().post(client, provider.url))
        return run.result

    assert anyio.run(main, backend=backend).total_tokens == provider.tokens > 0


def test_it_pays_into_the_main_threads_run_and_not_another_threads(client, provider, older_thread):
    is_open, done = threading.Event(), threading.Event()

    def request():
        with Supervisor(BUDGET) as run:
            is_open.set()
            done.wait()
        return run.result

    with meter(), ThreadPoolExecutor() as pool:
        other = pool.submit(request)
        is_open.wait()
        with Supervisor(BUDGET) as main:
            older_thread(lambda: asking().post(client, provider.url))
        done.set()
    assert (main.result.total_tokens, other.result().total_tokens) == (provider.tokens, 0)


@pytest.mark.parametrize(
    ("policy", "own_policy", "status"),
    [(BUDGET, None, 403), (BUDGET, {"timeout": 9}, 403), (BUDGET, BUDGET, 200), (None, None, 200)],
)
def test_a_task_that_outlives_a_limit_is_refused_unless_it_has_its_own(
    provider, policy, own_policy, status
):
    async def follow_up(go):
        await go.wait()
        own_run = Supervisor(own_policy) if own_policy else contextlib.nullcontext()
        async with httpx2.AsyncClient() as client, own_run:
            return await asking().post(client, provider.url)

    async def request(go):
        async with Supervisor(policy):
            return asyncio.create_task(follow_up(go))

    async def main():
        async with meter():
            task = await asyncio.create_task(request(go := asyncio.Event()))
            async with Supervisor(BUDGET) as other:
                go.set()
                return await task, other

    reply, other = asyncio.run(main())
    assert (reply.status_code, other.result.total_tokens) == (status, 0)
    assert ("run that has ended" in reply.text) == (status == 403)


def test_jobs_that_are_still_queued_when_their_run_completes_are_refused(client, provider):
    with ThreadPoolExecutor(1) as pool:
        pool.submit((go := threading.Event()).wait)
        with meter(), Supervisor(BUDGET):
            jobs = [pool.submit(asking().post, client, provider.url) for _ in range(3)]
        go.set()
    assert ([job.result().status_code for job in jobs], provider.requests) == ([403] * 3, [])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_cannot_spend_unseen(provider):
    def child():
        with contextlib.suppress(ConfigurationError):
            asking().post(httpx2.Client(), provider.url)
            raise SystemExit(1)

    with meter(), Supervisor(BUDGET):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    assert (process.exitcode, provider.requests) == (0, [])


def test_nor_can_a_spawned_one(provider):
    request = asking()
    options = {"json": request.body, "headers": request.headers}
    with meter(), Supervisor(BUDGET), multiprocessing.get_context("spawn").Pool(1) as pool:
        reply = pool.apply(httpx2.post, [provider.url + request.path], options)
    assert (reply.status_code, provider.requests) == (403, [])
    assert "started inside a run" in reply.text
