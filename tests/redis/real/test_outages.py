import contextlib
import json
import time

import anyio
import pytest

from gepa_stoppers import EvolutionConfig, Supervisor, Task, evolve, report_usage
from gepa_stoppers_redis import RedisBudgetStopper
from tests.budgets.helpers import PASSWORD, eventually, spend
from tests.budgets.real.test_processes import fleet, output_of  # noqa: F401
from tests.redis.real.relay import Relay

pytestmark = pytest.mark.anyio


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server)) as relay:
        yield relay


async def test_a_claim_whose_reply_is_lost_is_charged_once(server, relay):
    async with Supervisor(RedisBudgetStopper("team", evaluations=5, url=relay.url)) as run:
        while True:
            relay.next_fault = "lose reply"
            async with run.work():
                pass
    assert run.result.total_evaluations == server.total("evaluations") == 5
    assert server.scripts_run() == 1 + 2 * 6 + 1


async def test_a_request_that_arrives_late_undoes_nothing(server, relay):
    shared = RedisBudgetStopper("team", evaluations=50, url=relay.url)
    async with Supervisor(shared) as run:
        relay.next_fault = "hold request"
        for _ in range(5):
            async with run.work():
                pass
    before = server.scripts_run()
    await eventually(lambda: relay.held)
    [(upstream, request)] = relay.held
    with upstream:
        upstream.sendall(request)
        await eventually(lambda: server.scripts_run() > before)
    assert server.total("evaluations") == 5


async def test_a_claim_that_a_stop_cuts_off_is_given_back(server):
    async with Supervisor(RedisBudgetStopper("team", evaluations=5)) as run:
        server.freeze()
        with anyio.move_on_after(0.3):
            async with run.work():
                pytest.fail("the work was admitted")
        server.thaw()
    assert (server.scripts_run(), server.total("evaluations")) == (4, 0)


async def test_a_restart_is_waited_out_and_loses_no_usage(server):
    shared = RedisBudgetStopper("team", tokens=100, patience=60)
    async with Supervisor([shared, {"redis_flag": {"name": "team", "patience": 60}}]) as run:
        async with run.work():
            server.kill()
            report_usage(tokens=40)
            await anyio.sleep(0.3)
            server.start()
        while True:
            async with run.work():
                report_usage(tokens=30)
    assert (run.result.total_tokens, run.result.interrupted) == (100, False)
    assert server.total("tokens") == 100


async def test_a_blocked_event_loop_is_not_an_outage(server):
    async def block_the_loop():
        for _ in range(10):
            time.sleep(0.1)  # noqa: ASYNC251 - as a blocking client in an async function does
            await anyio.lowlevel.checkpoint()

    shared = RedisBudgetStopper("team", evaluations=5, patience=0.05)
    async with anyio.create_task_group() as tasks, Supervisor(shared) as run:
        tasks.start_soon(block_the_loop)
        while True:
            async with run.work():
                pass
    assert (run.result.total_evaluations, run.result.interrupted) == (5, False)


async def test_usage_that_redis_never_heard_of_is_logged(server, caplog):
    async with Supervisor(RedisBudgetStopper("team", tokens=100)) as run, run.work():
        server.kill()
        report_usage(tokens=40)
    assert "tokens=40" in caplog.text
    assert PASSWORD not in caplog.text


async def test_a_server_that_takes_no_writes_interrupts_the_run(server):
    async with Supervisor(RedisBudgetStopper("team", evaluations=5, patience=1)) as run:
        server.client.config_set("maxmemory", 1)
        async with run.work():
            pytest.fail("the work was admitted")
    assert run.result.interrupted
    assert "maxmemory" in run.result.explanation


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_without_redis_an_evolution_stops_spending_and_resumes(server, tmp_path, fault):
    paid = []

    async def evaluate(candidate, example):
        paid.append((candidate["text"], example))
        if len(paid) == 25:
            getattr(server, fault)()
        return len(candidate["text"]) / 100

    task = Task({"text": "a"}, evaluate, lambda name, candidate, trials: candidate[name] + "a")
    options = {"name": "team", "evaluations": 60, "url": server.url, "patience": 1}
    config = EvolutionConfig(
        stop_callbacks={"redis_budget": options}, run_dir=tmp_path, max_concurrent_evals=1
    )
    cut = await evolve(task, range(10), config=config)
    assert (len(paid), cut.interrupted) == (25, True)
    assert f"gave up after 1 s on Redis at 127.0.0.1:{server.port}" in cut.explanation

    server.kill()
    server.start()
    resumed = await evolve(task, range(10), config=config)
    assert not resumed.interrupted
    assert len(paid) == len(set(paid)) == resumed.total_evaluations == 60
    assert PASSWORD not in (tmp_path / "journal.jsonl").read_text()


async def test_without_redis_a_flag_interrupts_the_run(server):
    policy = {"redis_flag": {"name": "team", "patience": 1, "grace": 0}}
    async with Supervisor(policy) as run, run.work():
        server.kill()
        await anyio.sleep_forever()
    assert run.result.interrupted
    assert "gave up after 1 s" in run.result.explanation
    server.start()
    assert (await spend(policy)).total_evaluations == 100


def test_a_hung_redis_gives_status_75_and_a_rerun_carries_on(server, fleet):  # noqa: F811
    [process] = fleet.start(1, patience=1)
    server.freeze()
    assert json.loads(output_of(process, status=75))["total_evaluations"] == len(fleet.bill())
    server.kill()
    server.start()
    assert json.loads(output_of(fleet.launch("job0")))["total_evaluations"] == len(fleet.bill())
    assert len(fleet.bill()) in (999, 1000)  # The claim that was on its way may have been counted.
    assert "budget" in output_of(fleet.launch("job0", command=["check", "run.toml"]))
    output_of(fleet.launch("job0", command=["report", "run"]))
    for written in (fleet.folder / "job0" / "run").iterdir():
        assert PASSWORD.encode() not in written.read_bytes()
