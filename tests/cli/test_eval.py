"""`eval`, and what `export` and `status` make of a run's test."""

import os
import time

import pytest

from gepa_stoppers import EvolutionConfig, Task, compare, evolve, read_run, run_sync
from tests.cli.helpers import Project

# A text knows the numbers below its length, and the small model only the even ones among them.
TASK = """
from pathlib import Path
from types import SimpleNamespace
from gepa_stoppers import ConfigurationError, Evaluation

def make(model="large", declares=True, note="", components=("text",)):
    async def evaluate(candidate, example):
        number, text = int(example["n"]), "".join(candidate.values())
        with open("calls", "a") as calls:
            calls.write(".")
        if Path(f"fails-{number}").exists() or model == "down":
            raise TimeoutError("no reply")
        if model == "misspelt":
            raise ConfigurationError("no such model")
        knows = number % 10 < len(text) and (model == "large" or number % 2 == 0)
        return Evaluation(float(knows), tokens=10, cost=0.25 if model == "large" else 0.125)

    return SimpleNamespace(
        components=dict.fromkeys(components, "a"),
        evaluate=evaluate,
        propose=lambda component, candidate, trials: "a" * 6,
        depends_on={"model": model} if declares else None,
        as_scored=lambda candidate: {name: text + note for name, text in candidate.items()},
    )
"""
RUN_FILE = """
trainset = "train.csv"
testset = "test.csv"
run_dir = "run"
evolution.max_iterations = 1

[task]
use = "task.py:make"
"""
LONGER, SMALL = ("--text", "longer.txt"), ("--vs", "task.model=small")


def numbers(*values):
    return "".join(f"{each}\n" for each in ("n", *values))


@pytest.fixture
def project(tmp_path):
    """The command starts in the folder above it, as do the paths in its flags."""
    project = Project(tmp_path / "a project")
    project.write("task.py", TASK)
    project.write("run.toml", RUN_FILE)
    project.write("train.csv", numbers(1, 2, 3))
    project.write("test.csv", numbers(*range(10, 20)))
    project.write("../longer.txt", "a" * 8 + "\n")
    return project


@pytest.fixture
def evaluate(cli, project):
    def evaluate(*flags, status=0):
        """Gives the rows, and notes how many evaluations were paid for."""
        before = project.calls
        evaluate.outcome = outcome = cli("eval", project.file, "--json", *flags)
        assert outcome.status == status, outcome.err
        evaluate.paid = project.calls - before
        return outcome.json["rows"]

    return evaluate


def column(rows, name):
    return [row[name] for row in rows]


def test_it_compares_texts_and_models_and_pays_only_for_what_is_new(evaluate, cli, project):
    cli("run", project.file)
    journal = project.journal.read_bytes()

    rows = evaluate(*LONGER, *SMALL)

    assert column(rows, "name") == ["seed", "best", "longer.txt", "task.model=small"]
    assert column(rows, "score") == [0.1, 0.6, 0.8, 0.4]
    assert column(rows, "cost") == [2.5, 2.5, 2.5, 1.25]
    test = read_run(project.run_dir).result.test
    assert [rows[1][name] for name in ("gain", "low", "high")] == [test.gain, test.low, test.high]
    assert rows[3]["low"] == compare([1] + [0] * 9, [1, 0] * 4 + [0, 0]).low
    assert "gain" not in rows[0]
    assert (evaluate.paid, project.journal.read_bytes()) == (20, journal)
    assert (evaluate(*LONGER, *SMALL), evaluate.paid) == (rows, 0)


def test_its_progress_names_no_iteration_or_best(cli, project):
    shown = cli("eval", project.file).err
    assert "10 evaluations" in shown
    assert "best none" not in shown


def test_the_table_says_why_it_stopped(cli, project):
    outcome = cli("eval", project.file, *LONGER, *SMALL, "--stop", "max_evaluations=24")

    assert [" ".join(line.split()) for line in outcome.out.strip().splitlines()][:-1] == [
        "Name Score Cost Gain 95% interval Examples",
        "seed 0.1000 $2.50 10",
        "longer.txt 0.8000 $2.50 +0.7000 {:+.4f} to {:+.4f} 10".format(
            *compare([1] + [0] * 9, [1] * 8 + [0, 0])[1:]
        ),
        "task.model=small none $0.50 4 of 10",
        "",
        "Stopped max_evaluations: 24 of 24 evaluations used",
    ]
    assert "raise the limit" in outcome.err


@pytest.mark.parametrize("limit", ["max_cost=3.1", "max_tokens=125"])
def test_a_budget_holds_and_its_work_is_kept(evaluate, project, limit):
    seed, longer = evaluate(*LONGER, "--stop", limit)

    assert (evaluate.paid, seed["score"]) == (12, 0.1)
    assert (longer["score"], longer["gain"], longer["unfinished"]) == (None, None, 8)
    assert column(evaluate.outcome.json["result"]["stopped_by"], "name") == [limit.split("=")[0]]
    assert (evaluate(*LONGER, "--stop", limit), evaluate.paid) == ([seed, longer], 0)
    assert (column(evaluate(*LONGER), "score"), evaluate.paid) == ([0.1, 0.8], 8)
    assert project.run_dir.stat().st_mode & 0o077 == 0


def test_stoppers_of_the_score_do_not_end_it(evaluate):
    stops = ("--stop", "score_threshold=0.05", "--stop", "plateau=1")
    assert column(evaluate(*LONGER, *SMALL, *stops), "score") == [0.1, 0.8, 0.4]
    assert "score_threshold" not in evaluate.outcome.err


def test_a_failure_is_no_score_and_is_tried_again(evaluate, project):
    failing = project.write("fails-19", "")

    seed, longer = evaluate(*LONGER, status=1)

    assert (seed["score"], longer["gain"]) == pytest.approx((1 / 9, 7 / 9))
    assert (seed["failed"], seed["last_failure"]) == (1, "TimeoutError: no reply")
    failing.unlink()
    assert (column(evaluate(*LONGER), "score"), evaluate.paid) == ([0.1, 0.8], 2)


def test_an_outage_is_given_up_and_a_wrong_setting_ends_it(evaluate):
    one_at_a_time = ("--set", "max_concurrent_evals=1")

    _, down = evaluate("--vs", "task.model=down", *one_at_a_time, status=1)
    assert (down["score"], down["gain"], down["failed"]) == (None, None, 6)

    seed, _ = evaluate("--vs", "task.model=misspelt", *one_at_a_time, status=2)
    assert (seed["score"], evaluate.paid) == (0.1, 1)
    assert "Error: no such model" in evaluate.outcome.err


@pytest.mark.parametrize("declares", ["true", "false"])
def test_scores_of_another_model_are_not_reused(evaluate, cli, project, declares):
    project.append("run.toml", f"declares = {declares}")
    cli("run", project.file)
    assert (column(evaluate(), "score"), evaluate.paid) == ([0.1, 0.6], 0)
    assert column(evaluate("--set", "task.model=small"), "score") == [0.1, 0.3]

    project.append("run.toml", 'model = "tiny"')
    os.utime(project.file, (later := time.time() + 1, later))

    assert (column(evaluate(), "score"), evaluate.paid) == ([0.1, 0.3], 20)
    assert "own scores are not used" in evaluate.outcome.err


def test_a_setting_that_depends_on_leaves_out_is_scored_anew(evaluate, project):
    project.append("run.toml", 'model = "large"')
    evaluate("--vs", "task.model=large")
    assert evaluate.paid == 10
    evaluate("--vs", "task.declares=1")
    assert evaluate.paid == 10


@pytest.mark.parametrize("flags", [("--vs", "--set"), ("--set", "--vs")])
def test_a_setting_is_paid_for_once_however_it_is_given(evaluate, project, flags):
    evaluate()
    assert [evaluate(flag, "task.model=small")[-1]["score"] for flag in flags] == [0.1, 0.1]
    assert project.calls == 20


def test_a_setting_that_changes_the_first_task_too_is_refused(cli, project):
    shared = "import os; os.environ['MODEL'] = model"
    project.replace("task.py", "    return Simple", f"    {shared}\n    return Simple")
    project.replace("task.py", '{"model": model}', '{"model": os.environ}')

    outcome = cli("eval", project.file, *SMALL)
    os.environ.pop("MODEL")

    assert (outcome.status, project.calls) == (2, 0)
    assert "changed the first one too" in outcome.err


def test_what_export_gives_is_what_was_scored_and_is_known_as_the_best(evaluate, cli, project):
    project.append("run.toml", 'note = " Reply in JSON."')
    cli("run", project.file)

    exported = cli("export", project.run_dir).out
    _, best, again = evaluate("--text", project.write("exported.txt", exported))

    assert exported == "aaaaaa Reply in JSON."
    assert (again["score"], evaluate.paid) == (best["score"], 0)


def test_other_data_may_repeat_an_example_or_share_it_with_the_search(evaluate, project):
    project.write("../other.csv", numbers(1, 20, 20))
    [seed] = evaluate("--data", "other.csv")
    assert (seed["score"], evaluate.paid) == (2 / 3, 3)
    assert "has 1 example that the trainset or the valset also has" in evaluate.outcome.err

    [seed] = evaluate("--set", "testset=other.csv")
    assert (seed["score"], evaluate.paid) == (1, 0)
    assert "Leaving out 1 example" in evaluate.outcome.err


def test_one_input_many_times_proves_no_gain(evaluate, project):
    project.write("test.csv", numbers(*[15] * 12))
    _, longer = evaluate(*LONGER)
    assert longer["low"] < 0 < longer["gain"] == 1


def test_a_text_of_several_components_is_json(evaluate, cli, project):
    project.append("run.toml", 'components = ["first", "second"]')
    given = project.write("texts.json", '{"second": "aaaa"}')

    assert column(evaluate("--text", given), "score") == [0.2, 0.5]
    assert "by their component: first, second" in cli("eval", project.file, *LONGER).err
    project.write("texts.json", '{"secnd": ""}')
    assert "Did you mean 'second'?" in cli("eval", project.file, "--text", given).err


def test_without_a_run_dir_nothing_is_written(evaluate, project):
    assert column(evaluate("--set", "run_dir=null", *SMALL), "score") == [0.1, 0.1]
    assert not project.run_dir.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "testset=null"], "has no testset. Add one, or give --data"),
        (["--data", "missing.csv"], "missing.csv: No such file"),
        (["--text", "missing.txt"], "missing.txt: No such file"),
        (["--vs", "model=small"], "--vs: give a setting of the task"),
        (["--vs", "task.model=[1"], "--vs task.model: is not a TOML"),
        (["--vs", "task.modle=small"], "Did you mean 'model'?"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(cli, project, flags, message):
    outcome = cli("eval", project.file, *flags)

    assert (outcome.status, project.calls, project.run_dir.exists()) == (2, 0, False)
    assert message in outcome.err


def record_overfitting(run_dir, losses):
    """The rewrite is right on all that the search sees, and loses these of 20 test examples."""

    async def evaluate(candidate, row):
        return float(row >= 100 if candidate["text"] == "seed" else not 100 <= row < 100 + losses)

    task = Task({"text": "seed"}, evaluate, lambda *_: "rewrite")
    config = EvolutionConfig(run_dir=run_dir, max_iterations=1)
    run_sync(evolve(task, range(3), testset=range(100, 120), config=config))


def test_export_refuses_a_best_that_its_test_shows_to_be_worse(cli, tmp_path):
    record_overfitting(tmp_path, losses=10)

    refused, forced = cli("export", tmp_path), cli("export", tmp_path, "--anyway")

    assert (refused[:2], forced[:2]) == ((1, ""), (0, "rewrite"))
    assert "the best scored 0.5000 on the test, and the seed 1.0000" in refused.err
    assert "--anyway" in refused.err
    assert "Warning: the best scored 0.5000" in forced.err


def test_a_loss_that_may_be_noise_is_exported_with_a_warning_and_listed(cli, tmp_path):
    record_overfitting(tmp_path / "run", losses=1)

    exported = cli("export", tmp_path / "run")

    assert exported[:2] == (0, "rewrite")
    assert "Warning: the best scored 0.9500" in exported.err
    header, row = (line.split() for line in cli("status", tmp_path).out.splitlines())
    assert row[header.index("Test")] == "0.9500"
