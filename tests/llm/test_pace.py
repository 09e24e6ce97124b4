import itertools
from types import SimpleNamespace

import anyio
import pytest
import trio
import trio.testing

from gepa_stoppers_llm import Model, _retry, generate_text
from tests.llm.helpers import fired, scripted


@pytest.fixture
def on_a_mock_clock(monkeypatch):
    monkeypatch.setattr(_retry, "time", SimpleNamespace(monotonic=trio.current_time))
    monkeypatch.setattr(_retry, "_last_sent", {})
    return lambda main: trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def paced():
    return Model(scripted("Hi.").name, requests_per_minute=20)


def test_calls_at_once_share_the_rate_even_through_two_objects(on_a_mock_clock):
    answered = []

    async def ask():
        await generate_text(paced(), "?")
        answered.append(trio.current_time())

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(ask)

    on_a_mock_clock(main)
    gaps = [later - earlier for earlier, later in itertools.pairwise(answered)]
    assert gaps == pytest.approx([3] * 4)


def test_a_stop_ends_the_wait_with_no_call_made(on_a_mock_clock):
    async def main():
        await generate_text(paced(), "?")
        return await generate_text(paced(), "?", stop_when={"timeout": {"seconds": 1, "grace": 9}})

    result = on_a_mock_clock(main)
    assert (fired(result), result.total_evaluations) == (["timeout"], 0)
    assert result.elapsed_seconds == pytest.approx(1, abs=0.1)
