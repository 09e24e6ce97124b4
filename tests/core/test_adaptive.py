import json
import math
import shutil
import statistics
from collections import Counter
from pathlib import Path

import anyio
import pytest
import trio.testing

from gepa_stoppers import ConfigurationError, EvolutionResult, read_run, replay, run_sync
from tests.core.helpers import Spy, names, skips
from tests.core.worlds import Skills, examples, searched

pytestmark = pytest.mark.anyio
FIXTURE = Path(__file__).parent / "fixtures/v3"
WAITING = ("validation_deferred", "validation_partial")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def untimed(result):
    return result.to_dict() | {"elapsed_seconds": 0}


def nothing_waits(result):
    last = [each for each in skips(result) if each is None or each.startswith("validation")]
    return last[-1] not in WAITING


@pytest.mark.parametrize("forgets", [0, 0.1])
async def test_it_buys_more_than_the_gepa_search_does_with_twice_the_budget(forgets):
    async def mean_score(search, cap):
        options = {"search": search, "stop_callbacks": {"max_evaluations": cap}}
        runs = [await searched(Skills(forgets=forgets), seed=seed, **options) for seed in range(5)]
        return statistics.mean(each.final_score for each in runs)

    assert await mean_score("adaptive", 500) > await mean_score("gepa", 1000)


@pytest.mark.parametrize("val", [10, 60, 450])
async def test_every_candidate_was_scored_on_the_whole_valset_and_no_pair_twice(val, tmp_path):
    task = Skills("ab", forgets=0.15)
    result = await searched(task, val, max_iterations=60, use_merge=True, run_dir=tmp_path)
    assert max(Counter(task.calls).values()) == 1
    recorded, ids = read_run(tmp_path), set()
    for candidate in recorded.candidates:
        scores = [task.score(candidate.components, each) for each in examples("val", val)]
        assert list(candidate.row_scores) == scores
        assert ids.issuperset(candidate.parent_ids)
        ids.add(candidate.id)
    assert recorded.result == result
    assert result.final_score == max(each.score for each in recorded.candidates)
    assert ("validation_deferred" in skips(result)) == (val > 10)
    assert ("validation_partial" in skips(result)) == (val > 200)
    assert ("validation_abandoned" in skips(result)) == (val > 10)


async def test_a_large_valset_is_scored_in_full_only_now_and_then():
    result = await searched(val=5000, stop_callbacks={"max_evaluations": 12_000})
    assert skips(result).count(None) == 1
    assert result.final_score > 0.95


async def test_it_merges_what_two_candidates_have_learned():
    runs = [
        await searched(Skills("ab", forgets=0.4), 60, max_iterations=60, use_merge=True, seed=seed)
        for seed in range(5)
    ]
    merges = [each for run in runs for each in run.iteration_history if len(each.parent_ids) == 2]
    assert any(each.accepted for each in merges)


@pytest.mark.parametrize(("scale", "offset"), [(128, -4096), (2**-30, 0), (2**1000, 0)])
async def test_the_scale_of_the_scores_changes_nothing(scale, offset):
    plain = await searched(Skills("ab", forgets=0.1), max_iterations=40)
    scaled = await searched(Skills("ab", 0.1, scale, offset), max_iterations=40)
    assert (skips(scaled), scaled.evolved_components) == (skips(plain), plain.evolved_components)


async def test_it_reflects_on_failures_and_not_at_all_without_any():
    task = Skills()
    result = await searched(task, max_iterations=60, perfect_score=1)
    assert all(trial.score == 0 for trials in task.reflections[:10] for trial in trials)
    assert all(min(trial.score for trial in trials) == 0 for trials in task.reflections)
    assert skips(result)[-1] == "minibatch_perfect"


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_seed_gives_the_same_run_at_any_concurrency():
    options = {"stop_callbacks": {"max_cost": 1}, "test": 20}
    one, many = [
        await searched(Skills(forgets=0.1, price=1e-5), max_concurrent_evals=at_once, **options)
        for at_once in (1, 16)
    ]
    assert untimed(one) | {"cost": 0} == untimed(many) | {"cost": 0}


@pytest.mark.parametrize("val", [60, 300])
@pytest.mark.parametrize("size", range(10, 22, 3))
@pytest.mark.parametrize("limit", ["max_iterations", "max_evaluations", "max_tokens", "max_cost"])
async def test_the_last_candidate_is_validated_before_a_limit(limit, size, val):
    cap = {
        "max_iterations": size,
        "max_evaluations": val * 2 + size * val // 6,
        "max_tokens": size * val * 50,
    }
    cap["max_cost"] = cap["max_tokens"] * 1e-5
    settings = (
        {limit: size} if limit == "max_iterations" else {"stop_callbacks": {limit: cap[limit]}}
    )
    result = await searched(Skills(price=1e-5), val, **settings)
    used = [result.total_iterations, result.total_evaluations, result.total_tokens, result.cost]
    assert 0.6 * cap[limit] < dict(zip(cap, used, strict=True))[limit] <= cap[limit]
    assert "validation_deferred" in skips(result)
    assert nothing_waits(result)
    assert limit in result.explanation


def test_the_last_candidate_is_validated_before_a_timeout():
    class Slow(Skills):
        async def evaluate(self, candidate, example):
            await anyio.sleep(1)
            return await super().evaluate(candidate, example)

        async def propose(self, *arguments):
            await anyio.sleep(20)
            return await super().propose(*arguments)

    async def main(seconds):
        return await searched(Slow(), stop_callbacks={"timeout": seconds})

    for seconds in range(150, 350, 25):
        result = trio.run(main, seconds, clock=trio.testing.MockClock(autojump_threshold=0.002))
        assert "validation_deferred" in skips(result)
        assert nothing_waits(result)


async def test_a_child_that_could_not_be_validated_is_not_proposed():
    task = Skills()
    result = await searched(task, stop_callbacks={"max_evaluations": 110})
    assert (result.total_evaluations, task.reflections) == (60, [])
    assert result.explanation == (
        "max_evaluations: 60 of 110 evaluations used, which leaves too little for another candidate"
    )


@pytest.mark.parametrize(
    "settings",
    [{"patience": 2}, {"stop_callbacks": {"plateau": 2}}, {"stop_callbacks": {"regression": 1}}],
    ids=str,
)
async def test_a_deferred_validation_is_no_lack_of_progress(settings):
    result = await searched(max_iterations=12, **settings)
    assert skips(result).count("validation_deferred") > 6
    assert result.total_iterations == 12


async def test_patience_still_ends_a_run_that_has_stalled(tmp_path):
    spy = Spy()
    result = await searched(patience=5, stop_callbacks=spy, run_dir=tmp_path)
    assert result.stop_reason == "patience"
    assert tuple(spy.states) == read_run(tmp_path).states
    for state, record in zip(spy.states[1:], result.iteration_history, strict=True):
        assert state.deferred >= (record.skip_reason in WAITING)
        assert not (state.deferred and record.accepted)


@pytest.mark.parametrize("val", [60, 250])
async def test_a_run_that_is_stopped_anywhere_resumes_as_if_it_never_was(val, tmp_path):
    options = {"val": val, "max_iterations": 25, "use_merge": True, "test": 10}
    whole = await searched(needed := Skills("ab", 0.1), **options)
    task = Skills("ab", 0.1)
    for cap in range(17, whole.total_evaluations + 17, 17):
        # The search cannot see this stop coming.
        stop = Spy(lambda state, cap=cap: len(task.calls) >= cap, live=True, interrupts=True)
        result = await searched(task, stop_callbacks=stop, run_dir=tmp_path, **options)
    result = await searched(task, run_dir=tmp_path, **options)
    assert untimed(result) == untimed(whole)
    assert Counter(task.calls) == Counter(needed.calls)
    assert task.reflections == needed.reflections


@pytest.mark.parametrize(("first", "second"), [("gepa", "adaptive"), ("adaptive", "gepa")])
async def test_a_run_cannot_change_its_search(first, second, tmp_path):
    await searched(search=first, max_iterations=1, run_dir=tmp_path)
    with pytest.raises(ConfigurationError, match="another search"):
        await searched(search=second, run_dir=tmp_path)


@pytest.mark.parametrize("search", ["gepa", "adaptive"])
def test_a_replay_says_when_it_is_approximate(search, tmp_path):
    result = run_sync(searched(search=search, max_iterations=20, run_dir=tmp_path))
    replayed = replay(tmp_path, {"max_evaluations": result.total_evaluations * 2 // 3})
    assert replayed.approximate == (search == "adaptive")
    assert names(replayed.result) == ["max_evaluations"]
    true_scores = [
        Skills().score(replayed.result.evolved_components, a) for a in examples("val", 60)
    ]
    assert math.isclose(replayed.result.final_score, statistics.mean(true_scores))


async def test_the_stored_formats_of_an_adaptive_run_open_and_resume(tmp_path):
    shutil.copy(FIXTURE / "journal.jsonl", tmp_path)
    stored = json.loads((FIXTURE / "result.json").read_text())
    assert stored["format_version"] == 2
    assert read_run(tmp_path).result == EvolutionResult.from_dict(stored)
    again = EvolutionResult.from_dict(stored).to_dict() | {"format_version": 2}
    assert {name: again[name] for name in stored} == stored
    assert read_run(tmp_path).states[-1].deferred
    result = await searched(task := Skills(price=1e-5), 24, 4, max_iterations=4, run_dir=tmp_path)
    assert result.total_evaluations == stored["total_evaluations"] + len(task.calls)
    assert nothing_waits(result)
    assert result.test.examples == 4
