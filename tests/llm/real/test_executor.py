"""A worker process takes seconds to import a model's SDK."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from gepa_stoppers import EvolutionConfig, evolve, read_run
from gepa_stoppers_llm import Agent
from tests.meter.awkward import MODEL


@pytest.mark.anyio
async def test_the_records_of_an_executors_workers_reach_the_run(server, tmp_path):
    examples = [{"input": str(number), "expected": "?"} for number in range(3)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        config = EvolutionConfig(
            executor=pool, max_iterations=0, stop_callbacks={"max_cost": 1}, run_dir=tmp_path
        )
        result = await evolve(Agent(server.model(), "Help."), examples, config=config)

    records = read_run(tmp_path).calls
    assert [(each.model, each.outcome) for each in records] == [(MODEL, "answered")] * 3
    assert sum(each.tokens for each in records) == result.total_tokens == server.tokens
    assert result.cost == pytest.approx(server.cost)
