"""What `read_run` gives a report: examples, attempts, and where the money went."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from gepa_stoppers import (
    Evaluation,
    EvolutionConfig,
    EvolutionResult,
    ModelCall,
    Supervisor,
    Task,
    Usage,
    evolve,
    read_run,
    report_usage,
    run_sync,
)

TRAIN = [{"question": f"train {n}", "level": n} for n in range(3)]
VAL = [{"question": f"private {n}", "level": n} for n in range(3)]
TEST = [{"question": f"held out {n}", "level": n} for n in range(2)]


def evaluate(candidate, example):
    level = int(candidate["level"])
    said = f"{level} on {example['question']}"
    return Evaluation(float(level > example["level"]), output=said, feedback=f"saw {said}")


def climb(name, candidate, trials):
    return str(int(candidate[name]) + 1)


def recorded(folder, task=None, valset=VAL, **settings):
    config = EvolutionConfig(**{"max_iterations": 1, "run_dir": folder, **settings})
    task = task or Task({"level": "1"}, evaluate, climb)
    run_sync(evolve(task, TRAIN, valset, testset=TEST, config=config))
    return read_run(folder)


@pytest.mark.parametrize("valset", [VAL, None])
def test_each_example_has_the_seeds_and_the_bests_trial(tmp_path, valset):
    run = recorded(tmp_path, valset=valset, perfect_score=1)
    assert [each.set for each in run.examples] == ["valset"] * 3 + ["testset"] * 2
    assert [(each.seed.score, each.best.score) for each in run.examples] == [
        *[(1, 1), (0, 1), (0, 0)],
        *[(1, 1), (0, 1)],
    ]
    last = run.examples[-1]
    assert last.fields == {"question": "held out 1", "level": "1"}
    assert (last.seed.output, last.best.feedback) == ("1 on held out 1", "saw 2 on held out 1")
    assert run.examples[0].best.output == f"2 on {(valset or TRAIN)[0]['question']}"
    assert run.perfect_score == 1


def test_a_failure_shows_its_error_and_an_untried_example_has_no_trial(tmp_path):
    def failing(candidate, example):
        return 1 / (example["question"] != "private 1")

    run = recorded(tmp_path, Task({"level": "1"}, failing, climb), stop_callbacks={"timeout": 60})
    assert run.examples[1].seed.feedback.startswith("Failed: ZeroDivisionError")
    cut = recorded(tmp_path / "cut", stop_callbacks={"max_evaluations": 2})
    assert [each.seed is None for each in cut.examples] == [False, False, True, True, True]


def test_long_texts_keep_both_ends(tmp_path):
    long = "start" + "x" * 50_000 + "end"
    task = Task({"level": "1"}, lambda c, e: Evaluation(0, output=e.get("text")), climb)
    [example, *_] = recorded(tmp_path, task, valset=[{"text": long}]).examples
    for text in (example.fields["text"], example.seed.output):
        assert (text[:5], text[-3:], len(text)) == ("start", "end", 1007)
    assert (tmp_path / "journal.jsonl").stat().st_size < 20_000


def test_private_examples_stay_out_of_the_journal(tmp_path):
    assert recorded(tmp_path, keep_examples=False).examples == ()
    journal = (tmp_path / "journal.jsonl").read_text()
    assert "private" not in journal
    assert "held out" not in journal


def test_a_resume_writes_the_examples_only_when_the_setting_changes(tmp_path):
    recorded(tmp_path)
    assert recorded(tmp_path, max_iterations=2).examples
    assert (tmp_path / "journal.jsonl").read_text().count('"type":"examples"') == 1
    assert recorded(tmp_path, keep_examples=False).examples == ()


@dataclass
class Ticket:
    subject: str


class Choosy:
    components = {"level": "1"}  # noqa: RUF012
    evaluate, propose = staticmethod(evaluate), staticmethod(climb)

    def example_fields(self, example):
        return {"input": example["question"]}


def test_a_task_may_choose_the_fields_and_any_example_has_some(tmp_path):
    assert recorded(tmp_path / "a", Choosy()).examples[0].fields == {"input": "private 0"}
    task = Task({"level": "1"}, lambda c, e: 0, climb)
    examples = recorded(tmp_path / "b", task, valset=[Ticket("late"), "plain", 3]).examples
    assert [each.fields for each in examples[:3]] == [
        {"subject": "late"},
        {"example": "plain"},
        {"example": "3"},
    ]


def call(model, cost):
    with (each := ModelCall()).reserve(tokens=100, cost=1):
        each.charge(tokens=10, cost=cost, model=model)


def test_spend_is_told_by_model_by_attempt_and_by_what_reuse_saved(tmp_path):
    for count in (2, 3):
        with Supervisor(run_dir=tmp_path) as run:
            for number in range(count):
                run.once(number, call, "large" if number else "small", 0.25)
            with run.work():
                report_usage(tokens=1, cost=0.125)
    run = read_run(tmp_path)
    assert run.spend_by_model == {"small": Usage(1, 10, 0.25), "large": Usage(2, 20, 0.5)}
    assert run.reused == Usage(2, 20, 0.5)
    assert [each.cost for each in run.attempt_results] == [0.625, 1.0]
    assert run.limits_age == 0


def test_a_killed_attempt_is_told_from_the_one_that_followed(tmp_path):
    with Supervisor(run_dir=tmp_path) as run, run.work():
        pass
    journal = tmp_path / "journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    with Supervisor(run_dir=tmp_path):
        pass
    endings = [(each.explanation, each.interrupted) for each in read_run(tmp_path).attempt_results]
    assert endings == [("the process died", True), ("the loop ran to its end", False)]


def test_a_long_timeline_is_thinned_evenly(tmp_path):
    with Supervisor(run_dir=tmp_path) as run:
        for _ in range(2500):
            run.report(tokens=1)
    tokens = [state.total_tokens for state in read_run(tmp_path).timeline]
    assert tokens == [*range(1, 2500, 4), 2500]


@pytest.mark.parametrize(("reported", "counted"), [(0.25, 1), (1.5, 1.5)])
def test_work_in_flight_counts_its_reservation_or_its_reports_but_not_both(
    tmp_path, reported, counted
):
    (killed := tmp_path / "killed").mkdir()
    with Supervisor(run_dir=tmp_path) as run, run.work(cost=1, tokens=10):
        report_usage(cost=reported, tokens=4)
        live = read_run(tmp_path).result
        shutil.copy(tmp_path / "journal.jsonl", killed)
    dead, unreported = read_run(killed).result, counted - reported
    assert (live.cost, live.estimated_cost, live.reserved_cost) == (reported, 0, unreported)
    assert (dead.cost, dead.estimated_cost, dead.reserved_cost) == (counted, unreported, 0)
    assert dead.total_tokens == 10


def test_a_stored_journal_of_version_4_and_its_result_open_whole(tmp_path):
    """Never regenerate this fixture. Its run was killed in its sixth call."""
    fixture = Path(__file__).parent / "fixtures/v4"
    shutil.copy(fixture / "journal.jsonl", tmp_path)
    recorded = read_run(tmp_path)
    assert [(call.outcome, call.tokens, call.estimated) for call in recorded.calls] == [
        ("answered", 12, False),
        ("failed", 0, False),
        ("lost", 188, True),
        ("answered", 188, True),
        ("answered", 12, False),
        ("lost", 188, True),
    ]
    assert all(call.labels == {"team": "search"} for call in recorded.calls)
    money = recorded.result.cost, recorded.result.estimated_cost
    assert money == pytest.approx((157.5e-6, 152.1e-6))
    stored = json.loads((fixture / "result.json").read_text())
    assert stored["estimated_cost"] > 0
    assert json.loads(json.dumps(EvolutionResult.from_dict(stored).to_dict())) == stored
