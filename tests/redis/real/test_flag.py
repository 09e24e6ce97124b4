import anyio
import pytest

from gepa_stoppers import Supervisor
from gepa_stoppers.testing import check_stopper
from gepa_stoppers_redis import RedisFlagStopper
from tests.budgets.helpers import spend

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("server")]


def test_it_conforms():
    check_stopper("redis_flag", "team")
    RedisFlagStopper("team").set()
    check_stopper("redis_flag", "team")


async def test_a_flag_that_is_already_set_spends_nothing_until_it_is_cleared():
    flag = RedisFlagStopper("team")
    flag.set()
    result = await spend(flag)
    assert (result.total_evaluations, result.interrupted) == (0, False)
    assert result.stopped_by[0].reason == "the flag 'team' is set"
    assert (await spend(RedisFlagStopper("team", interrupts=True))).interrupted
    assert (await spend({"redis_flag": "other"})).total_evaluations == 100
    flag.clear()
    assert (await spend(flag)).total_evaluations == 100


async def test_one_flag_stops_every_run_though_their_work_hangs():
    explanations = []

    async def hang(task_status):
        async with Supervisor({"redis_flag": {"name": "team", "grace": 0}}) as run, run.work():
            task_status.started()
            await anyio.sleep_forever()
        explanations.append(run.result.explanation)

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            await tasks.start(hang)
        RedisFlagStopper("team").set("bad data")
    assert explanations == ["redis_flag: the flag 'team' is set: 'bad data'"] * 3


async def test_any_bytes_make_a_short_printable_reason(server):
    server.client.set("gepa-stoppers:flag:team", b"\x1b[2J\xff\n" + b"x" * 10_000)
    explanation = (await spend({"redis_flag": "team"})).explanation
    assert explanation.isprintable()
    assert len(explanation) < 300
