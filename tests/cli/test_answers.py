"""What the commands say before a run, while it goes on, and of its gain."""

import re
from dataclasses import replace

import pytest

from gepa_stoppers import HeldOutTest, run_sync
from gepa_stoppers_cli._summary import remarks_on
from tests.cli.helpers import run_process
from tests.cli.recorded_runs import record_run
from tests.cli.test_report import Report
from tests.core.worlds import Skills, searched

PRICED = """
from gepa_stoppers import Usage
evaluate.usage_range = lambda examples: (Usage(cost=0.005), Usage(cost=0.02))
propose.usage_range = lambda *_: (Usage(), Usage())
"""


def test_check_and_run_give_the_same_estimate(cli, project):
    project.append("task.py", PRICED)
    project.append("run.toml", 'search = "gepa"')
    checked = cli("check", project.file, "--stop", "timeout=1h")
    assert (project.calls, checked.err) == (0, "")
    estimate = (
        "Evaluations  4 for the baseline, 3 to 4 an iteration, 19 to 24 in all\n"
        "Proposals    room for 5\n"
        "First limit  max_iterations, unless timeout comes sooner\n"
        "Cost         $0.095 to $0.48\n"
    )
    assert estimate in checked.out
    assert cli("run", project.file, "--stop", "timeout=1h").err.startswith(estimate)


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_small_budget_is_warned_of_once(project, command):
    outcome = run_process(command, project.file, "--stop", "max_evaluations=3")
    assert outcome.err.count("too small to try 3 proposals. That can take 37 evaluations.") == 1


@pytest.mark.parametrize(
    ("limit", "heading"),
    [("max_cost=0.85", "20 iterations, $0.85"), ("max_cost=9", "30 iterations, $1.24")],
)
def test_progress_projects_from_what_has_been_spent(cli, project, limit, heading):
    log = cli("run", project.file, "--set", "max_iterations=30", "--stop", limit).err
    assert re.search(rf"^iteration 9 .* heading for about {re.escape(heading)}, ", log, re.M)


def test_the_summary_status_and_report_lead_with_the_test(cli, project):
    project.write("test.csv", "input,expected\n" + "".join(f"{n},w\n" for n in range(30)))
    project.replace("run.toml", "[task]", 'testset = "test.csv"\n[task]')
    for command in ("run", "status"):
        first, second, *_ = cli(command, project.file).out.strip().splitlines()
        assert re.fullmatch(
            r"Test +0.0100 -> 0.0600 \(\+0.0500, 95% interval \+0.0\d+ to \+0.05\d+\) "
            "on 30 examples",
            first,
        )
        assert second.strip() == "The gain is unlikely to be noise."
    lead = "score went from 0.0100 to 0.0600 The gain is unlikely to be noise. On 30 examples"
    assert lead in Report(project.run_dir).text


def test_without_a_testset_they_say_that_the_gain_may_be_noise(cli, project):
    texts = [cli(command, project.file).out for command in ("run", "status")]
    for text in (*texts, Report(project.run_dir).text):
        assert "The same examples chose the best and scored it" in text


@pytest.mark.parametrize(("added", "is_told"), [(700, False), (900, True)])
def test_a_text_that_grew_by_much_is_pointed_out(cli, project, added, is_told):
    project.replace("task.py", '+ "a"', f'+ "a" * {added}')
    out = cli("run", project.file).out
    assert (f"text grew from 1 to {1 + 5 * added:,} characters" in out) == is_told


def test_a_test_that_was_skipped_says_why(cli, tmp_path):
    run_sync(searched(test=50, stop_callbacks={"max_evaluations": 61}, run_dir=tmp_path))
    why = "not made: the run ended first"
    assert why in cli("status", tmp_path).out.splitlines()[0]
    assert why in Report(tmp_path).text


@pytest.mark.parametrize(
    ("low", "high", "remark"),
    [
        (-0.1, 0.3, "The gain may be noise."),
        (-0.3, 0.1, "The test shows no gain."),
        (-0.3, -0.1, "The best did worse than the seed, by more than noise explains."),
        (0, 0, "The seed is still the best."),
    ],
)
def test_the_interval_is_put_in_words(low, high, remark):
    gain = (low + high) / 2
    scores = {"seed_score": 0, "best_score": gain, "gain": gain, "low": low, "high": high}
    test = HeldOutTest(**scores, examples=9)
    assert remarks_on(test) == [remark]
    assert remarks_on(replace(test, failed=1, unfinished=2))[1:] == [
        "1 example failed, and the interval allows for that being an outage.",
        "A limit left 2 examples unscored.",
    ]


def test_the_report_and_replay_tell_an_adaptive_run_truthfully(cli, tmp_path):
    result = run_sync(searched(Skills(forgets=0.15), max_iterations=60, run_dir=tmp_path))
    reasons = [record.skip_reason for record in result.iteration_history]
    report = Report(tmp_path)
    assert f"built on without a validation {reasons.count('validation_deferred')} " in report.text
    assert f"and was given up {reasons.count('validation_abandoned')} " in report.text
    dots = [report.dots("Validation score by iteration", kind) for kind in ("best", "other")]
    assert sum(map(len, dots)) == 1 + reasons.count(None)
    replay = ["replay", tmp_path, "--stop", "max_evaluations=300"]
    assert "Approximate" in cli(*replay).out
    assert cli(*replay, "--json").json["approximate"]


def test_export_prints_the_best_text_exactly(cli, tmp_path):
    text = " [b]\tcafé\r\n\x1b[2J \n\n"
    record_run(tmp_path, {"prompt": text}, max_iterations=1)
    exported = cli("export", tmp_path)
    assert (exported.status, exported.out) == (0, f"{text} more")


def test_export_asks_which_of_several_components(cli, tmp_path):
    record_run(tmp_path, {"first": "1", "second": "2"}, max_iterations=0)
    assert cli("export", tmp_path, "second").out == "2"
    assert "name one of the components: first, second" in cli("export", tmp_path).err
    assert "Did you mean 'first'?" in cli("export", tmp_path, "frist").err


def test_export_gives_no_text_that_was_never_scored(cli, project):
    cli("run", project.file, "--stop", "max_evaluations=1")
    assert cli("export", project.file)[:2] == (2, "")
