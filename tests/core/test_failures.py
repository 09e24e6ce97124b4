import json
import math

import anyio
import pytest

from gepa_stoppers import ConfigurationError, EvolutionError, StopReason, Task, read_run, replay
from tests.core.helpers import TRAIN, VAL, Ladder, Spy, evolved, skips

pytestmark = pytest.mark.anyio


class Flaky(Ladder):
    def __init__(self, fails, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.fails = fails

    async def score(self, text, example):
        if self.fails(text, example):
            raise ConnectionError("no route")
        return await super().score(text, example)


@pytest.mark.parametrize("bad", [math.nan, math.inf, None, "0.5", 10**400])
async def test_a_score_that_is_not_a_finite_number_is_a_failure(bad):
    task = Task({"a": ""}, lambda c, example: bad if example == VAL[0] else 1, print)
    result = await evolved(task, max_iterations=0, failure_score=-1)
    assert (result.original_score, result.total_evaluations) == (0.5, 5)  # With its retry.


async def test_a_failure_is_counted_and_its_error_is_the_feedback():
    seen = []
    flaky = Flaky(lambda text, example: example == TRAIN[0])
    task = Task({"level": "5"}, flaky.evaluate, lambda n, c, trials: seen.extend(trials) or "6")
    result = await evolved(task, max_iterations=1, reflection_minibatch_size=None)
    assert (seen[0].score, seen[0].feedback) == (0.0, "ConnectionError: no route")
    assert result.iteration_history[0].failed_evaluations == 1


async def test_a_crash_never_outranks_a_real_score(tmp_path):
    def task():
        return Flaky(lambda text, example: example == VAL[0], seed="-400")

    with pytest.raises(ConfigurationError, match="failure_score"):
        await evolved(task(), run_dir=tmp_path)
    result = await evolved(task(), run_dir=tmp_path, failure_score=-1, max_iterations=0)
    assert result.original_score == pytest.approx(-0.55)


async def test_a_new_failure_score_rescores_what_was_ranked(tmp_path):
    def task():
        return Flaky(lambda text, example: (text, example) == ("800", VAL[0]), [800], seed="400")

    assert (await evolved(task(), run_dir=tmp_path, max_iterations=1)).final_score > 0.5
    result = await evolved(task(), run_dir=tmp_path, max_iterations=1, failure_score=-5)
    assert (result.final_score, result.evolved_components) == (0.4, {"level": "400"})
    assert read_run(tmp_path).result.final_score == 0.4


async def test_a_baseline_that_mostly_fails_is_an_error_and_a_rerun_tries_again(tmp_path):
    with pytest.raises(EvolutionError, match=r"3 of the baseline's 4.*no route") as caught:
        await evolved(Flaky(lambda text, example: example != VAL[0]), run_dir=tmp_path)
    assert caught.value.partial_result.original_score is None
    assert read_run(tmp_path).status == "failed"
    task = Ladder()
    await evolved(task, run_dir=tmp_path, max_iterations=0)
    assert sorted(example for _, example in task.evaluations) == VAL[1:]


@pytest.mark.parametrize("broken", ["evaluate", "propose"])
async def test_three_failed_iterations_are_an_outage(broken, tmp_path):
    task = Flaky(lambda *_: len(task.evaluations) > 14)
    if broken == "propose":
        task = Ladder([1, *[ConnectionError("no route")] * 3])
    else:
        task.script = iter(range(1, 9))
    with pytest.raises(EvolutionError, match=r"3 iterations in a row.*no route") as caught:
        await evolved(task, run_dir=tmp_path)
    partial = caught.value.partial_result
    assert (partial.stop_reason, partial.total_iterations) == (StopReason.ERROR, 4)
    assert partial.evolved_components == {"level": "1"}
    assert (await evolved(run_dir=tmp_path, max_iterations=6)).final_score == 0.003


async def test_a_proposal_that_crashes_on_everything_is_only_a_bad_proposal():
    result = await evolved(Ladder(["crash"] * 8 + [5]), max_iterations=9)
    assert skips(result) == ["minibatch_rejected"] * 8 + [None]
    assert result.iteration_history[0].failed_evaluations == 3


async def test_a_candidate_validated_during_an_outage_gets_another_chance():
    task = Flaky(lambda text, example: task.proposals == 1 and example in VAL, [9, 9], seed="1")
    result = await evolved(task, max_iterations=2)
    assert [record.accepted for record in result.iteration_history] == [False, True]


async def test_a_proposal_that_is_not_text_is_a_reflection_error():
    result = await evolved(Task({"a": ""}, lambda c, e: 0, lambda *_: 5), max_iterations=1)
    assert result.iteration_history[0].rejection_reason == "propose should return text, not int"


async def test_a_validator_that_answers_with_a_boolean_is_an_error():
    with pytest.raises(ConfigurationError, match="a reason or None"):
        await evolved(proposal_validator=lambda component, text: True)


async def test_failures_before_a_stop_do_not_become_scores(tmp_path):
    down = Flaky(lambda *_: True, seed="900")
    await evolved(down, run_dir=tmp_path, stop_callbacks={"max_evaluations": 2})
    result = await evolved(Ladder(seed="900"), run_dir=tmp_path, max_iterations=0)
    assert result.original_score == 0.9


@pytest.mark.parametrize("settings", [{"patience": 3}, {"stop_callbacks": {"plateau": 3}}])
async def test_an_outage_does_not_use_up_patience(settings, tmp_path):
    for _ in range(2):
        with pytest.raises(EvolutionError, match="in a row"):
            await evolved(Ladder([OSError()] * 3), run_dir=tmp_path, **settings)
    result = await evolved(Ladder([""] * 9), run_dir=tmp_path, **settings)
    assert skips(result) == ["reflection_error"] * 6 + ["empty_proposal"] * 3


async def test_one_row_that_always_fails_is_no_outage():
    task = Flaky(lambda text, example: example == TRAIN[0], [0] * 9)
    result = await evolved(task, max_iterations=9, reflection_minibatch_size=None)
    assert skips(result) == ["duplicate"] * 9


async def test_perfect_minibatches_do_not_hide_a_proposer_that_always_fails():
    task = Task({"a": ""}, lambda c, example: example in TRAIN[1:], lambda *_: 1 / 0)
    with pytest.raises(EvolutionError, match="ZeroDivisionError"):
        await evolved(task, perfect_score=1, reflection_minibatch_size=2)


async def test_an_error_in_one_evaluation_keeps_the_others_in_flight(tmp_path):
    class Refusing(Ladder):
        async def score(self, text, example):
            await anyio.sleep(0.01 if example == VAL[0] else 0.1)
            if example == VAL[0]:
                raise ConfigurationError("no key")
            return 0

    with pytest.raises(ConfigurationError, match="no key"):
        await evolved(Refusing(), run_dir=tmp_path)
    await evolved(task := Ladder(), run_dir=tmp_path, max_iterations=0)
    assert task.evaluations == [("0", VAL[0])]


async def test_failures_are_counted_with_a_cause_even_if_the_baseline_is_cut_short(tmp_path):
    def evaluate(candidate, example):
        raise OSError(f"no route for {example}")

    task = Task({"a": ""}, evaluate, print)
    result = await evolved(task, stop_callbacks={"max_evaluations": 3}, run_dir=tmp_path)
    assert (result.failed_evaluations, result.last_failure[:21]) == (3, "OSError: no route for")
    assert read_run(tmp_path).result == result


async def test_a_replay_counts_the_failures_up_to_its_own_end(tmp_path):
    task = Flaky(lambda text, example: example == VAL[0])
    result = await evolved(task, max_iterations=3, max_concurrent_evals=1, run_dir=tmp_path)
    early = await anyio.to_thread.run_sync(replay, tmp_path, {"max_evaluations": 4})
    assert (early.result.failed_evaluations, result.failed_evaluations) == (1, 11)


@pytest.mark.parametrize("function", ["evaluate", "propose"])
async def test_the_first_failure_is_logged_with_the_users_line(function, caplog):
    def broken(*_):
        return json.loads("{")

    members = {"evaluate": lambda *_: 0, "propose": print, function: broken}
    with pytest.raises(EvolutionError):
        await evolved(Task({"a": ""}, **members))
    [message] = caplog.messages
    line = broken.__code__.co_firstlineno + 1
    assert message.startswith(f"{function} failed in test_failures.py, line {line}, with 'JSONDec")


@pytest.mark.parametrize("search", ["gepa", "adaptive"])
@pytest.mark.parametrize("outage", [1, 5], ids=["brief", "outlasts the retry"])
async def test_a_rate_limit_cannot_make_a_worse_text_win(search, outage, tmp_path):
    calls = []

    def evaluate(candidate, example):
        calls.append(example)
        if example == VAL[0] and len(calls) <= outage:
            raise ConnectionError("HTTP 429")
        return (
            0.9
            if candidate["a"] == "seed" and example in VAL
            else 0.7 + 0.1 * len(candidate["a"]) / 9
        )

    task, spy = Task({"a": "seed"}, evaluate, lambda *_: "much worse"), Spy()
    options = {"max_iterations": 1, "max_concurrent_evals": 1, "run_dir": tmp_path}
    result = await evolved(task, search=search, stop_callbacks=spy, **options)
    assert result.iteration_history[0].skip_reason is None
    assert (result.evolved_components, result.original_score) == ({"a": "seed"}, 0.9)
    assert spy.states[-1].best_score == result.final_score == 0.9
    assert read_run(tmp_path).result == result
