"""What an evolution does with settings that are not given."""

import json
import random

import pytest

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    StopReason,
    Task,
    Usage,
    estimate,
    evolve,
    hookimpl,
    read_run,
    run_sync,
    scored_pairs,
)
from tests.core.helpers import TRAIN, VAL, Ladder, names, skips

SEARCHES = ["gepa", "adaptive"]


def evolved(task, train=TRAIN, val=VAL, testset=None, **settings):
    return run_sync(evolve(task, train, val, testset=testset, config=EvolutionConfig(**settings)))


def search_in(folder):
    return json.loads((folder / "journal.jsonl").read_text().splitlines()[0])["search"]


def test_a_resumed_run_that_names_no_search_keeps_its_own(tmp_path):
    evolved(Ladder(), run_dir=tmp_path / "new", max_iterations=1)
    evolved(Ladder(), run_dir=tmp_path / "old", max_iterations=1, search="gepa")
    assert evolved(Ladder(), run_dir=tmp_path / "old", max_iterations=3).total_iterations == 3
    assert [search_in(tmp_path / name) for name in ("new", "old")] == ["adaptive", "gepa"]
    with pytest.raises(ConfigurationError, match="another search"):
        evolved(Ladder(), run_dir=tmp_path / "old", search="adaptive")


def test_a_choice_of_parents_means_the_gepa_search(tmp_path):
    evolved(Ladder(), run_dir=tmp_path, max_iterations=0, candidate_selector="current_best")
    assert search_in(tmp_path) == "gepa"


@pytest.mark.parametrize(
    ("policy", "limits"),
    [
        (None, (50, 0)),
        ({"timeout": "1h"}, (50, 0)),
        ({"max_evaluations": 10}, (None, 50)),
        ({"max_tokens": 10, "timeout": "1h"}, (None, 50)),
        ({"max_cost": 1}, (None, 50)),
        ({"all": {"max_cost": 1, "score_threshold": 0.9}}, (50, 0)),
    ],
)
def test_only_a_budget_lifts_the_cap_on_iterations(policy, limits):
    expected = estimate(Ladder(), TRAIN, VAL, config=EvolutionConfig(stop_callbacks=policy))
    assert (expected.max_iterations, expected.patience) == limits


def test_a_house_limit_does_not_lift_it(tmp_path, monkeypatch):
    (house := tmp_path / "house.toml").write_text("[stop]\nmax_evaluations = 100000")
    monkeypatch.setenv("GEPA_STOPPERS_POLICY", str(house))
    assert evolved(Ladder()).stop_reason is StopReason.MAX_ITERATIONS


def test_a_run_with_a_budget_ends_on_that_or_on_its_patience():
    climbing = evolved(Ladder(), stop_callbacks={"max_evaluations": 1000})
    assert (names(climbing), climbing.total_iterations > 50) == (["max_evaluations"], True)
    flat = evolved(Ladder(script=[0] * 99), stop_callbacks={"max_evaluations": 1000})
    assert (flat.stop_reason, flat.total_iterations) == (StopReason.PATIENCE, 50)


def test_an_estimate_says_when_it_cannot_tell_the_most():
    config = EvolutionConfig(stop_callbacks={"max_cost": 1})
    expected = estimate(Ladder(), TRAIN, VAL, config=config)
    assert (expected.total_evaluations[1], expected.proposals[1]) == (None, None)
    assert (expected.first_limits, expected.not_estimated) == (("patience",), ("max_cost",))


@pytest.mark.parametrize("search", SEARCHES)
def test_a_perfect_best_ends_the_run_and_is_still_tested(search, tmp_path):
    settings = {"search": search, "perfect_score": 1, "run_dir": tmp_path, "testset": range(8)}
    result = evolved(task := Ladder(script=[500, 1000]), **settings)
    assert (result.stop_reason, result.total_iterations) == (StopReason.COMPLETED, 2)
    assert "perfect score" in result.explanation
    assert (result.test.gain, task.proposals) == (1, 2)
    assert evolved(again := Ladder(), **settings).explanation == result.explanation
    assert again.evaluations == []


@pytest.mark.parametrize("search", SEARCHES)
def test_so_does_having_no_training_example_left_to_reflect_on(search):
    task = Task({"text": ""}, lambda _, row: float(row in TRAIN), print)
    result = evolved(task, search=search, perfect_score=1)
    assert (result.stop_reason, result.total_evaluations) == (StopReason.COMPLETED, 10)
    assert "no training example" in result.explanation


def test_a_higher_score_disproves_a_tasks_own_perfect_score():
    task = Ladder(seed="2000")
    task.perfect_score = 1
    assert evolved(task, max_iterations=2).final_score == 2.002


@pytest.mark.parametrize("search", SEARCHES)
def test_an_iteration_with_nothing_to_reflect_on_does_not_use_up_patience(search):
    def evaluate(candidate, row):
        return float(candidate["text"] == "new" or row not in (177, 1000))

    task = Task({"text": ""}, evaluate, lambda *_: "new")
    settings = {"search": search, "perfect_score": 1, "patience": 1, "max_iterations": 100}
    result = evolved(task, range(200), [1000, 1001], **settings)
    assert (skips(result)[0], result.final_score) == ("minibatch_perfect", 1)


def test_a_test_example_is_left_out_if_the_model_would_see_the_same():
    task = Ladder()
    task.input_of = lambda row: row["text"]
    rows = [{"id": number, "text": text} for number, text in enumerate("ababcd")]
    assert evolved(task, rows[:2], None, rows[2:], max_iterations=0).test.left_out == 2


def test_a_score_may_come_with_its_feedback():
    seen = []

    def propose(component, candidate, trials):
        seen.extend(trial.feedback for trial in trials)
        return "new"

    task = Task({"text": ""}, lambda _, row: (0, row), propose)
    evolved(task, ["too long", {"errors": ["é"]}], None, max_iterations=1)
    assert sorted(seen) == ["too long", '{"errors": ["é"]}']


def test_a_result_shows_what_changed_and_how_each_example_did():
    result = evolved(Ladder(script=[7]), max_iterations=1)
    assert (result.improved, result.show_diff().splitlines()[-2:]) == (True, ["-0", "+7"])
    assert [(each.seed.score, each.best.score) for each in result.examples] == [(0, 0.007)] * 4


def test_a_plugin_says_what_to_write_for_an_object_that_is_no_task():
    class Hints:
        @hookimpl
        def task_hint(self, task):
            return f"write Wrapped({task!r})"

    with pytest.raises(ConfigurationError, match=r"write Wrapped\('agent'\)"):
        evolved("agent", plugins=[Hints()])


@pytest.mark.parametrize("limit", range(20, 100, 13))
def test_the_stages_add_up_and_the_paid_pairs_can_be_read(limit, tmp_path):
    def evaluate(candidate, row):
        return Evaluation(random.Random(f"{candidate} {row}").random(), tokens=3, cost=0.25)

    task = Task({"text": ""}, evaluate, lambda _, candidate, trials: f"{candidate['text']}x")
    config = EvolutionConfig(run_dir=tmp_path, stop_callbacks={"max_evaluations": limit})
    result = run_sync(evolve(task, TRAIN, VAL, testset=range(5), config=config))
    stages = read_run(tmp_path).stages
    totals = Usage(result.total_evaluations, result.total_tokens, result.cost)
    assert sum((each.usage for each in stages), Usage()) == totals
    assert stages[:2] == (
        ("baseline", None, Usage(4, 12, 1)),
        ("seed_test", None, Usage(5, 15, 1.25)),
    )
    pairs = scored_pairs(task, TRAIN, VAL, testset=range(5), config=config)
    assert len(pairs) >= 9
    assert all(pair[2:] == (evaluate(*pair[:2]).score, 0.25) for pair in pairs)
