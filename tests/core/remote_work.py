"""Evaluations that other processes can import, and what any executor must do with them."""

import os
import threading
import time
import uuid
from functools import partial

import anyio
import anyio.lowlevel
import pytest

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    EvolutionError,
    Task,
    evolve,
    report_usage,
)

WORDS = ["ash", "beech", "cedar", "elm", "fir", "larch", "oak", "yew"]


class Stubborn(Exception):
    """Can be neither pickled nor rebuilt from its `args`."""

    def __init__(self, word, code):
        super().__init__(f"no {word} ({code})")
        self.lock = threading.Lock()


def knows(candidate, word):
    report_usage(tokens=len(word), cost=0.25)
    return Evaluation(float(word in candidate["text"].split()), feedback=word, tokens=1)


async def knows_in_time(candidate, word):
    await anyio.lowlevel.checkpoint()
    return knows(candidate, word)


def fails_on_elm(candidate, word):
    evaluation = knows(candidate, word)
    if word == "elm":
        raise Stubborn(word, 7)
    return evaluation


def misconfigured(candidate, word):
    raise ConfigurationError("no key is set")


def billed(folder, candidate, word):
    """Leaves a file for each call, which holds the process that made it."""
    (folder / uuid.uuid4().hex).write_text(str(os.getpid()))
    return knows(candidate, word)


def hangs(folder, candidate, word):
    (folder / "hung").touch()
    deadline = time.monotonic() + 100
    while not (folder / "release").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    (folder / "finished").touch()
    return 0.0


def learn(component, candidate, trials):
    return f"{candidate[component]} {min(trials, key=lambda trial: trial.score).feedback}"


async def evolved(evaluate, executor, examples=WORDS, **settings):
    config = EvolutionConfig(
        search="gepa", **{"max_iterations": 6, "executor": executor, **settings}
    )
    return await evolve(Task({"text": "trees:"}, evaluate, learn), examples, config=config)


def timeless(result):
    return {**result.to_dict(), "elapsed_seconds": None}


@pytest.mark.anyio
class AnyExecutor:
    """Inherit this where there is an `executor` fixture."""

    @pytest.mark.parametrize("evaluate", [knows, knows_in_time, fails_on_elm])
    async def test_the_result_and_usage_are_those_of_a_local_run(self, executor, evaluate):
        local = await evolved(evaluate, None)
        assert local.improvement > 0
        assert local.cost == local.total_evaluations * 0.25
        assert timeless(await evolved(evaluate, executor)) == timeless(local)

    @pytest.mark.parametrize("cap", [3, 21])
    async def test_the_cap_is_exact(self, executor, tmp_path, cap):
        policy = {"max_evaluations": cap}
        result = await evolved(partial(billed, tmp_path), executor, stop_callbacks=policy)
        assert len(os.listdir(tmp_path)) == result.total_evaluations == cap
        assert timeless(result) == timeless(await evolved(knows, None, stop_callbacks=policy))

    async def test_equal_examples_are_each_evaluated(self, executor, tmp_path):
        result = await evolved(partial(billed, tmp_path), executor, ["oak"] * 5, max_iterations=0)
        assert len(os.listdir(tmp_path)) == result.total_evaluations == 5

    async def test_usage_in_a_worker_counts_against_a_budget(self, executor):
        policy = {"max_cost": 2.5}
        result = await evolved(knows, executor, stop_callbacks=policy, max_concurrent_evals=1)
        assert (result.total_evaluations, result.cost) == (10, 2.5)

    async def test_an_exception_that_cannot_be_pickled_keeps_its_message(self, executor):
        with pytest.raises(EvolutionError, match=r"Stubborn: no elm \(7\)"):
            await evolved(fails_on_elm, executor, ["elm"])

    async def test_a_configuration_error_in_a_worker_ends_the_run(self, executor):
        with pytest.raises(ConfigurationError, match="no key is set"):
            await evolved(misconfigured, executor)

    async def test_a_stop_does_not_wait_for_a_hung_worker(self, executor, tmp_path):
        policy = {"file": {"path": tmp_path / "hung", "grace": 0}}
        try:
            result = await evolved(partial(hangs, tmp_path), executor, stop_callbacks=policy)
            assert not (tmp_path / "finished").exists()
        finally:
            (tmp_path / "release").touch()
        assert [cause.name for cause in result.stopped_by] == ["file"]

    async def test_a_resumed_run_pays_for_nothing_twice(self, executor, tmp_path):
        (bill := tmp_path / "bill").mkdir()
        resume = partial(evolved, partial(billed, bill), executor, run_dir=tmp_path / "run")
        assert (await resume(stop_callbacks={"max_evaluations": 17})).total_evaluations == 17
        resumed = await resume()
        assert timeless(resumed) == timeless(await evolved(knows, None))
        assert len(os.listdir(bill)) == resumed.total_evaluations
