import os
import subprocess
import sys
import threading
from functools import partial

import anyio
import pytest
from distributed import Client, LocalCluster

from gepa_stoppers import ConfigurationError, EvolutionError
from tests.core.remote_work import AnyExecutor, billed, evolved, hangs, knows
from tests.samples import run_samples, samples

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def cluster():
    # Even with no dashboard, the scheduler serves health checks at `dashboard_address`.
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster, set_as_default=False) as client:
        yield client


class TestDask(AnyExecutor):
    @pytest.fixture
    def executor(self, client):
        return client.get_executor()

    async def test_the_work_is_done_by_the_cluster(self, executor, client, tmp_path):
        await evolved(partial(billed, tmp_path), executor)
        workers = {int((tmp_path / name).read_text()) for name in os.listdir(tmp_path)}
        assert workers == set(client.run(os.getpid).values())

    async def test_examples_are_never_taken_for_task_graphs(self, executor):
        example = (len, ["a", {"b": (abs, -1)}])
        result = await evolved(
            lambda candidate, given: float(given == example), executor, [example], max_iterations=0
        )
        assert result.original_score == 1

    async def test_what_cannot_be_pickled_is_named_as_the_cause(self, executor):
        with pytest.raises(ConfigurationError, match="must all be picklable"):
            await evolved(knows, executor, [threading.Lock()])

    async def test_work_that_the_cluster_drops_ends_the_run(self, executor, client, tmp_path):
        async def drop_the_work():
            while not (tmp_path / "hung").exists():  # noqa: ASYNC110
                await anyio.sleep(0.01)
            executor.shutdown(wait=False)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(drop_the_work)
            with pytest.raises(EvolutionError, match=r"^the executor failed"):
                await evolved(partial(hangs, tmp_path), executor)
            (tmp_path / "release").touch()


def test_the_page_s_dask_sample_prints_what_it_says(cluster, tmp_path):
    run_samples("docs/executors.md", tmp_path)
    command = [sys.executable, "on_dask.py", cluster.scheduler_address]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert [printed] == [each.text for each in samples("docs/executors.md") if each[0] == "text"]
