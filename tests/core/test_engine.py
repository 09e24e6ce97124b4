import json
import math
import random
import statistics
from collections import Counter

import anyio
import pytest

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    EvolutionResult,
    StopReason,
    Task,
    evolve,
    read_run,
)
from tests.core.helpers import TRAIN, VAL, Ladder, Noisy, Spy, evolved, hanging, names, skips

pytestmark = pytest.mark.anyio


async def test_a_run_improves_the_seed_and_says_what_it_spent():
    task = Ladder()
    result = await evolved(task, max_iterations=3)
    assert (result.original_score, result.final_score, result.improvement) == (0, 0.003, 0.003)
    assert result.evolved_components == {"level": "3"}
    assert result.total_iterations == 3
    assert result.total_evaluations == len(task.evaluations)
    first, second, _ = result.iteration_history
    assert (first.iteration_number, first.component_text, first.accepted) == (1, "1", True)
    assert (first.evolved_component, first.rows_evaluated) == ("level", len(VAL))
    assert second.parent_ids == (first.candidate_id,)


async def test_blocking_functions_and_ones_that_return_awaitables_work():
    ladder = Ladder()
    task = Task({"level": "0"}, lambda c, e: int(c["level"]), lambda *a: ladder.propose(*a))  # noqa: PLW0108
    assert (await evolved(task, max_iterations=2)).final_score == 2


async def test_the_proposer_sees_trials_with_a_json_trace():
    seen = []

    def propose(component, candidate, trials):
        seen.extend(trials)
        candidate.clear()
        return "other"

    output = object()
    task = Task({"a": "x"}, lambda c, e: Evaluation(0.5, output, f"on {e}", {"n": (1,)}), propose)
    result = await evolved(task, max_iterations=1)
    assert len(seen) == 3
    for trial in seen:
        assert (trial.score, trial.output, trial.trace) == (0.5, output, {"n": [1]})
        assert trial.feedback == f"on {trial.example}"
    assert result.evolved_components == {"a": "x"}


async def test_each_skip_reason_and_its_score():
    task = Ladder(["  ", 50, None, 50, RuntimeError("down"), 7, 666], seed="10")
    result = await evolved(
        task,
        max_iterations=7,
        proposal_validator=lambda component, text: "unlucky" if text == "666" else None,
    )
    assert [(r.skip_reason, r.score, r.rejection_reason) for r in result.iteration_history] == [
        ("empty_proposal", 0.0, None),
        (None, 0.05, None),
        ("empty_proposal", 0.0, None),
        ("duplicate", 0.05, None),
        ("reflection_error", 0.0, "RuntimeError: down"),
        ("minibatch_rejected", 0.007, None),
        ("proposal_rejected", 0.0, "unlucky"),
    ]
    assert not any(text == "666" for text, _ in task.evaluations)
    assert not any(text == "7" and example in VAL for text, example in task.evaluations)


@pytest.mark.parametrize("style", ["async", "blocking"])
async def test_a_slow_reflection_is_skipped(style):
    with hanging(style) as propose:
        task = Task({"level": "0"}, Ladder().evaluate, propose)
        result = await evolved(task, max_iterations=1, reflection_timeout_seconds=0.02)
    assert skips(result) == ["reflection_timeout"]


@pytest.mark.parametrize("where", ["config", "task"])
async def test_a_perfect_minibatch_skips_reflection(where):
    task = Ladder(seed="1000")
    task.evaluate = lambda _, example: float(example in TRAIN)
    task.perfect_score = 1.0 if where == "task" else None
    result = await evolved(task, max_iterations=2, perfect_score=None if where == "task" else 1)
    assert [(r.skip_reason, r.score) for r in result.iteration_history] == [
        ("minibatch_perfect", 1.0)
    ] * 2
    assert task.proposals == 0


async def test_without_a_minibatch_size_there_is_no_gate():
    task = Ladder([5], seed="10")
    result = await evolved(task, max_iterations=1, reflection_minibatch_size=None)
    assert (skips(result), result.iteration_history[0].accepted) == ([None], False)
    assert {example for text, example in task.evaluations if text == "10"} == {*TRAIN, *VAL}
    assert result.final_score == 0.01


async def test_a_gain_below_the_threshold_is_not_accepted():
    result = await evolved(Ladder([1, 9]), max_iterations=2, min_improvement_threshold=0.005)
    assert [record.accepted for record in result.iteration_history] == [False, True]


@pytest.mark.parametrize("valset", [None, VAL, TRAIN[::-1]])
async def test_no_pair_is_paid_for_twice(valset):
    task = Noisy()
    await evolve(task, TRAIN, valset, config=EvolutionConfig(max_iterations=60))
    assert max(Counter(task.evaluations).values()) == 1


async def test_an_example_that_is_repeated_in_a_set_is_sampled_again():
    task = Ladder()
    await evolve(task, ["same"] * 4, config=EvolutionConfig(max_iterations=0))
    assert len(task.evaluations) == 4


async def test_an_epoch_shows_the_proposer_every_example():
    seen = []
    task = Task({"a": ""}, lambda c, e: 0, lambda _, c, trials: seen.extend(trials))
    await evolved(task, max_iterations=2, reflection_minibatch_size=4)
    assert len(seen) == 8
    assert {trial.example for trial in seen} == set(TRAIN)


async def test_a_seed_gives_the_same_run_at_any_concurrency():
    class Jittery(Noisy):
        async def score(self, text, example):
            for _ in range(random.randrange(4)):
                await anyio.lowlevel.checkpoint()
            return await super().score(text, example)

    async def history(**settings):
        return (await evolved(Jittery(), max_iterations=25, **settings)).iteration_history

    serial = await history(max_concurrent_evals=1)
    assert serial == await history(max_concurrent_evals=3) == await history(max_concurrent_evals=64)
    assert serial != await history(seed=1)


async def test_evaluations_run_together_up_to_the_limit():
    running, most = 0, 0

    class Slow(Ladder):
        async def score(self, text, example):
            nonlocal running, most
            running += 1
            most = max(most, running)
            await anyio.sleep(0.05)
            running -= 1
            return 0

    await evolved(Slow(), max_iterations=0, max_concurrent_evals=3)
    assert most == 3


@pytest.mark.parametrize(
    ("selector", "expected"), [("pareto", {"broad", "niche"}), ("current_best", {"broad"})]
)
async def test_parents_come_from_the_per_example_frontier(selector, expected):
    wins = {"seed": [], "broad": VAL[:3], "niche": VAL[3:], "dominated": VAL[:2]}
    script, parents = iter(["broad", "niche", "dominated"]), []

    async def evaluate(candidate, example):
        return example in wins[candidate["a"]]

    async def propose(component, candidate, trials):
        parents.append(candidate["a"])
        return next(script, "")

    await evolved(
        Task({"a": "seed"}, evaluate, propose),
        max_iterations=60,
        reflection_minibatch_size=None,
        candidate_selector=selector,
    )
    assert set(parents[3:]) == expected


async def test_components_take_turns():
    task = Task({"a": "", "b": ""}, lambda c, e: len(c["a"] + c["b"]), lambda n, c, t: c[n] + "x")
    result = await evolved(task, max_iterations=4)
    assert [record.evolved_component for record in result.iteration_history] == list("abab")
    assert result.evolved_components == {"a": "xx", "b": "xx"}


async def test_a_merge_joins_what_two_lineages_learned(tmp_path):
    async def evaluate(candidate, example):
        a, b = candidate["a"] == "good", candidate["b"] == "good"
        helped, hurt = (a, b) if example in VAL[:2] else (b, a)
        return 1.0 if helped else 0.0 if hurt else 0.5

    async def propose(component, candidate, trials):
        return "" if "good" in candidate.values() else "good"

    async def evaluate_with_a_niche_for_the_seed(candidate, example):
        if example == VAL[3]:
            return float("good" not in candidate.values()) / 10
        return await evaluate(candidate, example)

    task = Task({"a": "bad", "b": "bad"}, evaluate_with_a_niche_for_the_seed, propose)
    settings = {"max_iterations": 40, "reflection_minibatch_size": None}
    merged = await evolved(task, use_merge=True, run_dir=tmp_path, **settings)
    [merge] = [record for record in merged.iteration_history if len(record.parent_ids) == 2]
    assert merge.accepted
    assert merged.evolved_components == {"a": "good", "b": "good"}
    assert read_run(tmp_path).best.parent_ids == merge.parent_ids
    assert (await evolved(task, **settings)).final_score < merged.final_score


async def test_a_merge_that_is_worse_on_a_sample_is_not_validated():
    async def evaluate(candidate, example):
        changed = [name for name, text in candidate.items() if text]
        if example in TRAIN:
            return len(changed)
        return [changed == ["a"], changed == ["b"], not changed, not changed][VAL.index(example)]

    task = Task({"a": "", "b": ""}, evaluate, lambda n, c, t: "" if any(c.values()) else "new")
    result = await evolved(task, use_merge=True, max_iterations=40)
    merges = [record for record in result.iteration_history if len(record.parent_ids) == 2]
    assert [(r.skip_reason, r.rows_evaluated) for r in merges] == [("minibatch_rejected", 3)]


async def test_a_run_that_can_make_no_progress_ends_and_says_so():
    task = Task({"level": "1"}, Ladder().evaluate, lambda *_: "1")
    result = await evolved(task, patience=0, stop_callbacks={"max_evaluations": 1000})
    assert names(result) == ["no_progress"]
    assert "nothing new to evaluate" in result.explanation


async def test_stoppers_see_each_field_after_the_baseline_and_each_iteration():
    spy = Spy()
    await evolved(Ladder([20, 5, ""], seed="10"), max_iterations=3, stop_callbacks=spy)
    seen = [
        (s.iteration, s.best_score, s.stagnation_counter, s.candidates_count, s.latest_score)
        for s in spy.states
    ]
    assert seen == [
        (0, 0.01, 0, 1, None),
        (1, 0.02, 0, 2, 0.02),
        (2, 0.02, 1, 2, 0.005),
        (3, 0.02, 2, 2, 0.0),
    ]
    assert [state.total_evaluations for state in spy.states[:2]] == [4, 14]
    assert 0 < spy.states[0].elapsed_seconds < spy.states[-1].elapsed_seconds


async def test_a_result_survives_json():
    result = await evolved(Noisy(), stop_callbacks={"max_evaluations": 80})
    stored = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert stored == result.to_dict()
    assert EvolutionResult.from_dict(stored) == result
    del stored["stop_reason"]
    assert EvolutionResult.from_dict(stored).stop_reason is StopReason.COMPLETED
    assert EvolutionResult().stop_reason is StopReason.COMPLETED
    with pytest.raises(ConfigurationError, match="format version 4"):
        EvolutionResult.from_dict({**stored, "format_version": 4})
    with pytest.raises(ConfigurationError, match="total_iterations"):
        EvolutionResult.from_dict({**stored, "total_iterations": "many"})


async def test_a_result_with_a_lone_surrogate_survives_json():
    task = Task({"a": "\ud800"}, lambda c, e: len(c["a"]), lambda n, c, t: c[n] * 2)
    result = await evolved(task, max_iterations=1)
    assert EvolutionResult.from_dict(json.loads(json.dumps(result.to_dict()))) == result


@pytest.mark.parametrize("trainset", [[], "text", {"a": 1}, None])
async def test_a_bad_data_set_is_refused(trainset):
    with pytest.raises(ConfigurationError, match="trainset"):
        await evolve(Ladder(), trainset)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (({}, print, print), "components"),
        (({"a": 1}, print, print), "components"),
        (({"a": ""}, lambda candidate: 0, print), "evaluate should be a function of candidate"),
        (({"a": ""}, print, None), "propose"),
    ],
)
def test_a_bad_task_is_refused(members, message):
    with pytest.raises(ConfigurationError, match=message):
        Task(*members)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_iteration": 3}, "Did you mean 'max_iterations'"),
        ({"max_iterations": -1}, "max_iterations"),
        ({"max_iterations": True}, "max_iterations: should be a number"),
        ({"failure_score": math.nan}, "finite"),
        ({"max_concurrent_evals": 0}, "greater than 0"),
        ({"candidate_selector": "best"}, "pareto"),
        ({"on_iteration": "log"}, "on_iteration"),
        ({"on_iteration": lambda record: None}, "record, candidate_id"),
        ({"stop_callbacks": {"timeout": -1}}, r"stop\.timeout"),
        ({"observers": [object()]}, "observer"),
    ],
)
def test_a_bad_setting_is_a_configuration_error(settings, message):
    for create in (
        lambda: EvolutionConfig(**settings),
        lambda: EvolutionConfig.model_validate(settings),
    ):
        with pytest.raises(ConfigurationError, match=message):
            create()


def test_assigning_a_bad_setting_is_a_configuration_error():
    with pytest.raises(ConfigurationError, match="patience"):
        EvolutionConfig().patience = -1


async def test_a_task_can_refuse_a_run_before_anything_is_spent():
    class Fussy(Ladder):
        def preflight(self, examples, needs):
            raise ConfigurationError(f"{len(examples)} examples, needs {sorted(needs)}")

    task = Fussy()
    with pytest.raises(ConfigurationError, match=r"10 examples, needs \['cost'\]"):
        await evolved(task, stop_callbacks={"max_cost": 1})
    assert task.evaluations == []


@pytest.mark.parametrize("scores", [[0.1] * 3, [1] * 19 + [0], [-1e308] * 3, [0.1, 0.2, 0.7, 0.3]])
async def test_means_are_exact(scores):
    task = Task({"a": ""}, lambda candidate, example: example, print)
    result = await evolve(task, scores, config=EvolutionConfig(max_iterations=0))
    assert result.original_score == statistics.mean(scores)
