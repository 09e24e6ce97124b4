import io
import json
import logging
import statistics
from collections import Counter
from dataclasses import dataclass

import anyio
import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    EvolutionResult,
    Supervisor,
    Task,
    evolve,
    read_run,
    reserve,
)
from tests.core.helpers import Spy, names
from tests.core.worlds import Skills, examples, searched

pytestmark = pytest.mark.anyio
both_searches = pytest.mark.parametrize("search", ["gepa", "adaptive"])


def tested(task):
    return [call for call in task.calls if call[1].startswith("test")]


tested.__test__ = False


@both_searches
async def test_the_seed_and_the_best_are_compared_on_examples_that_change_nothing(search, tmp_path):
    plain = await searched(search=search, max_iterations=6)
    result = await searched(
        task := Skills(), test=30, search=search, max_iterations=6, run_dir=tmp_path
    )
    assert (plain.test, plain.test_skipped, plain.to_dict()["test"]) == (None, None, None)
    assert result.iteration_history == plain.iteration_history
    assert result.stop_reason == "max_iterations"
    assert not [a for trials in task.reflections for a in trials if a.example.startswith("test")]
    assert len(tested(task)) == len(set(tested(task))) == 60
    best = statistics.mean(task.score(result.evolved_components, a) for a in examples("test", 30))
    test = result.test
    assert (test.seed_score, test.best_score, test.gain, test.examples) == (0, best, best, 30)
    assert test.low < test.gain < test.high
    assert read_run(tmp_path).result == result
    assert EvolutionResult.from_dict(json.loads(json.dumps(result.to_dict()))) == result


@both_searches
@pytest.mark.parametrize("size", [300, 373, 451])
@pytest.mark.parametrize("limit", ["max_evaluations", "max_tokens", "max_cost"])
async def test_it_is_paid_inside_the_limit_and_a_rerun_pays_nothing(limit, size, search, tmp_path):
    cap = {"max_evaluations": size, "max_tokens": size * 140, "max_cost": size * 140e-5}
    task, policy = Skills(price=1e-5), {limit: {"grace": 0} | _amount(limit, cap[limit])}
    if limit == "max_evaluations":  # A grace of 0 would cancel the last evaluation as it starts.
        policy = {limit: size}
    options = {"test": 40, "search": search, "stop_callbacks": policy, "run_dir": tmp_path}
    result = await searched(task, **options)
    used = [result.total_evaluations, result.total_tokens, result.cost]
    assert dict(zip(cap, used, strict=True))[limit] <= cap[limit]
    assert (result.test.examples, result.test.gain > 0, names(result)) == (40, True, [limit])
    again = await searched(task, **options)
    assert (again.test, again.total_tokens, names(again)) == (result.test, used[1], [limit])
    assert max(Counter(task.calls).values()) == 1


def _amount(limit, cap):
    return {"usd" if limit == "max_cost" else "n": cap}


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({"stop_callbacks": {"score_threshold": 0.2}}, "score_threshold"),
        ({"stop_callbacks": Spy(lambda state: state.iteration > 3, grace=0)}, "Spy"),
        ({"stop_callbacks": {"all": {"plateau": 1, "max_evaluations": 300}}}, "plateau"),
        ({"stop_callbacks": Spy(lambda state: state.total_evaluations >= 300, live=True)}, "Spy"),
        ({"patience": 2}, "patience"),
    ],
    ids=["threshold", "no grace", "all", "in-house", "patience"],
)
async def test_it_is_made_whatever_ends_the_search(settings, ending):
    result = await searched(test=20, max_concurrent_evals=1, **settings)
    assert (result.test.examples, result.test.gain > 0) == (20, True)
    assert ending in result.explanation


async def test_it_is_made_when_a_reflection_does_not_fit():
    class Greedy(Skills):
        async def propose(self, *arguments):
            async with reserve(tokens=10**6 if self.reflections else 1):
                return await super().propose(*arguments)

    result = await searched(Greedy(price=1e-5), test=20, stop_callbacks={"max_tokens": 10**5})
    assert (result.test.examples, result.total_iterations) == (20, 1)
    assert "might not fit" in result.explanation


async def test_it_is_paid_inside_the_limit_of_an_enclosing_run(tmp_path):
    async with Supervisor({"max_tokens": 50_000}) as outer:
        await searched(Skills(price=1e-5), test=40, run_dir=tmp_path)
    assert names(outer.result) == ["max_tokens"]
    assert outer.result.total_tokens <= 50_000
    assert read_run(tmp_path).result.test.examples == 40


async def test_if_the_money_runs_out_the_finished_pairs_are_reported():
    class Dear(Skills):
        async def evaluate(self, candidate, example):
            async with reserve(tokens=1000 if candidate["a"] and example.startswith("test") else 1):
                return await super().evaluate(candidate, example)

    result = await searched(
        Dear(), test=40, max_iterations=2, stop_callbacks={"max_tokens": 10_900}
    )
    assert (result.test.examples, result.test.unfinished) == (10, 30)
    assert names(result) == ["max_tokens"]


async def test_if_the_seed_is_the_best_the_gain_is_0():
    result = await searched(task := Skills(offset=1), test=20, max_iterations=0)
    test = result.test
    assert (test.seed_score, test.best_score, test.gain, test.low, test.high) == (1, 1, 0, 0, 0)
    assert len(tested(task)) == 20


@pytest.mark.parametrize("interrupts", [True, False], ids=["interruption", "clock"])
@pytest.mark.parametrize("test_calls", [20, 21], ids=["in the search", "in the test"])
async def test_a_live_stop_skips_it_and_a_later_attempt_makes_it(interrupts, test_calls, tmp_path):
    task, options = Skills(), {"test": 20, "max_iterations": 4, "max_concurrent_evals": 1}

    def is_due(state):
        return state.iteration > 1 and len(tested(task)) >= test_calls

    stop = Spy(is_due, live=True, interrupts=interrupts)
    cut = await searched(task, stop_callbacks=stop, run_dir=tmp_path, **options)
    assert (cut.test, cut.interrupted, len(tested(task))) == (None, interrupts, test_calls)
    assert cut.test_skipped
    assert read_run(tmp_path).result == cut
    result = await searched(task, run_dir=tmp_path, **options)
    assert (result.test.examples, len(tested(task))) == (20, 40)


async def test_a_stop_is_prompt_while_the_test_hangs():
    class Hung(Skills):
        async def evaluate(self, candidate, example):
            if candidate["a"] and example.startswith("test"):
                hung.append(example)
                await anyio.sleep(600)
            return await super().evaluate(candidate, example)

    hung = []
    stop = Spy(lambda state: bool(hung), live=True, grace=0)
    result = await searched(Hung(), test=20, max_iterations=1, stop_callbacks=stop)
    assert (result.test, names(result)) == (None, ["Spy"])


async def test_a_finished_run_can_be_given_a_testset_but_not_another(tmp_path):
    first = await searched(max_iterations=3, run_dir=tmp_path)
    result = await searched(test=20, max_iterations=3, run_dir=tmp_path)
    assert result.total_evaluations == first.total_evaluations + 40
    with pytest.raises(ConfigurationError, match="another testset"):
        await searched(test=21, max_iterations=3, run_dir=tmp_path)


async def test_an_outage_in_the_seeds_test_is_no_gain():
    class Limited(Skills):
        async def evaluate(self, candidate, example):
            if example in examples("test", 8) and not self.reflections:
                raise ConnectionError("HTTP 429")
            return await super().evaluate(candidate, example)

    result = await searched(Limited(offset=1), test=20, max_iterations=2)
    assert (result.test.seed_score, result.failed_evaluations) == (1, 16)
    assert not any(record.failed_evaluations for record in result.iteration_history)


async def test_a_best_that_crashes_on_some_examples_is_charged_for_them(tmp_path):
    class Brittle(Skills):
        async def evaluate(self, candidate, example):
            if example in examples("test", 5) and candidate["a"]:
                raise ValueError
            return await super().evaluate(candidate, example)

    options = {"test": 20, "max_iterations": 1, "run_dir": tmp_path}
    result = await searched(Brittle(offset=1, scale=0.01), **options)
    assert (result.test.examples, result.test.failed, round(result.test.gain, 1)) == (20, 5, -0.2)
    again = await searched(Brittle(offset=1, scale=0.01), **options)
    assert (again.test, again.total_evaluations) == (result.test, result.total_evaluations + 5)


@pytest.mark.parametrize("failing", [16, 40])
@pytest.mark.parametrize("text", ["seed", "best"])
async def test_a_long_outage_proves_nothing_and_a_rerun_mends_it(text, failing, tmp_path):
    down = examples("test", failing)

    class Level(Skills):
        async def evaluate(self, candidate, example):
            if example in down and bool(candidate["a"]) == (text == "best"):
                raise ConnectionError("HTTP 429")
            return 0.8 if example.startswith("test") else self.score(candidate, example)

    options = {"test": 40, "max_iterations": 1, "run_dir": tmp_path}
    result = await searched(Level(), **options)
    if failing == 40:
        assert (result.test, "evaluations failed" in result.test_skipped) == (None, True)
    else:
        assert (result.test.failed, result.test.low < 0 < result.test.high) == (16, True)
    down.clear()
    test = (await searched(Level(), **options)).test
    assert (test.examples, test.failed, test.gain) == (40, 0, 0)


async def test_a_later_testset_that_the_budget_cannot_pay_for_is_warned_of(tmp_path, caplog):
    options = {"stop_callbacks": {"max_evaluations": 300}, "run_dir": tmp_path}
    await searched(**options)
    await searched(test=60, **options)
    assert "max_evaluations may be too small to make the test" in caplog.text


async def test_examples_that_are_in_the_other_sets_are_reported_and_left_out(caplog):
    testset = [*examples("test", 5), "train 1", "val 1", "val 2"]
    with caplog.at_level(logging.WARNING):
        result = await searched(test=testset, max_iterations=0)
    assert (result.test.examples, result.test.left_out) == (5, 3)
    assert "3 of the testset's examples are also in" in caplog.text
    with pytest.raises(ConfigurationError, match="It has 1, of 2"):
        await searched(test=["val 1", "new"])


@dataclass
class Question:
    text: str


@pytest.mark.parametrize(
    ("make", "left_out"),
    [
        (Question, 1),
        (lambda text: {"question": Question(text), "check": len}, 1),
        (lambda text: object(), 0),
        (lambda text: {"file": io.StringIO(text)}, 0),
        (lambda text: {"check": lambda: text}, 0),
    ],
)
async def test_examples_that_are_not_json_are_compared_by_their_contents(make, left_out):
    task, config = Task({"a": ""}, lambda *_: 1, print), EvolutionConfig(max_iterations=0)
    result = await evolve(task, map(make, "ab"), testset=map(make, "bcd"), config=config)
    assert result.test.left_out == left_out
