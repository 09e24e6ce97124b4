import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest

from gepa_stoppers import ConfigurationError, Evaluation, EvolutionError, Supervisor, run_sync
from tests.core.remote_work import AnyExecutor, billed, evolved, knows, knows_in_time, timeless
from tests.samples import ROOT, run_samples, samples

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]


def processes(method, workers=2):
    return ProcessPoolExecutor(workers, multiprocessing.get_context(method))


class TestThreadPool(AnyExecutor):
    @pytest.fixture
    def executor(self):
        with ThreadPoolExecutor(2) as pool:
            yield pool

    async def test_calls_inside_an_evaluation_still_reserve(self, executor):
        calls = []

        async def evaluate(candidate, word):
            async with Supervisor() as run, run.work(tokens=30):
                calls.append(word)
            return 0.0

        result = await evolved(evaluate, executor, stop_callbacks={"max_tokens": 100})
        assert (len(calls), result.total_tokens) == (3, 90)


class TestProcessPool(AnyExecutor):
    @pytest.fixture(scope="class")
    @classmethod
    def executor(cls):
        with processes("spawn") as pool:
            yield pool

    async def test_the_work_is_done_in_other_processes(self, executor, tmp_path):
        await evolved(partial(billed, tmp_path), executor, max_iterations=0)
        workers = {int((tmp_path / name).read_text()) for name in os.listdir(tmp_path)}
        assert workers
        assert os.getpid() not in workers

    async def test_what_cannot_be_pickled_is_named_as_the_cause(self, executor):
        for evaluate, example in [
            (lambda candidate, word: 1.0, "oak"),
            (knows, threading.Lock()),
            (returns_a_lock, "oak"),
        ]:
            with pytest.raises(ConfigurationError, match=r"must all be picklable .*(lambda|lock)"):
                await evolved(evaluate, executor, [example])


def returns_a_lock(candidate, word):
    return Evaluation(1.0, output=threading.Lock())


def dies_late_in_a_validation(candidate, word):
    if word == "yew" and len(candidate["text"].split()) > 2:
        os._exit(1)
    return knows(candidate, word)


async def test_a_worker_that_is_forked_inside_the_run_can_await():
    with processes("fork") as pool:
        assert timeless(await evolved(knows_in_time, pool)) == timeless(await evolved(knows, None))


async def test_a_broken_pool_ends_the_run_and_becomes_no_score(tmp_path):
    with processes("fork") as pool, pytest.raises(EvolutionError) as caught:
        await evolved(dies_late_in_a_validation, pool, run_dir=tmp_path)
    assert str(caught.value).startswith("the executor failed with BrokenProcessPool")
    resumed, local = await evolved(knows, None, run_dir=tmp_path), await evolved(knows, None)
    assert resumed.iteration_history == local.iteration_history


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ProcessPoolExecutor])
async def test_an_executor_that_is_shut_down_is_named_as_the_cause(kind):
    (pool := kind(1)).shutdown()
    with pytest.raises(EvolutionError, match=r"the executor failed .* after shutdown"):
        await evolved(knows, pool)


FORKING_RUN = """
import functools, multiprocessing, pathlib, sys
from concurrent.futures import ProcessPoolExecutor
from gepa_stoppers import run_sync
from tests.core.remote_work import evolved, hangs

folder = pathlib.Path(sys.argv[1])
pool = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
run_sync(evolved(functools.partial(hangs, folder), pool, run_dir=folder / "run"))
"""


def test_workers_that_outlive_a_killed_run_do_not_keep_its_run_dir(tmp_path):
    command = [sys.executable, "-c", FORKING_RUN, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as parent:
        try:
            while not (tmp_path / "hung").exists():
                assert parent.poll() is None
                time.sleep(0.01)
            parent.kill()
            parent.wait()
            resumed = run_sync(evolved(knows, None, run_dir=tmp_path / "run"))
        finally:
            os.killpg(parent.pid, signal.SIGKILL)  # Raises if no worker had outlived it.
    assert resumed.total_iterations == 6


def test_the_page_s_process_pool_sample_prints_what_it_says(tmp_path):
    run_samples("docs/executors.md", tmp_path)
    printed = subprocess.check_output([sys.executable, "on_processes.py"], cwd=tmp_path, text=True)
    assert [printed] == [each.text for each in samples("docs/executors.md") if each[0] == "text"]
