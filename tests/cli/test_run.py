"""`run`, `check` and `demo`."""

import json
import os
import sys
from importlib.metadata import version

import pytest

from gepa_stoppers import EvolutionResult, read_run
from tests.cli.helpers import run_process


def test_a_run_ends_with_why_the_scores_the_spend_and_the_text(cli, project):
    status, out, _ = cli("run", project.file, "--stop", "max_evaluations=12")
    assert (status, project.calls) == (0, 12)
    assert "Stopped     max_evaluations: 12 of 12 evaluations used\n" in out
    assert "Score       0.0100 -> 0.0300 (+0.0200)\n" in out
    assert "Spent       12 evaluations, 120 tokens, $0.12, " in out
    assert out.endswith("text:\naaa\n")


def test_small_scores_and_costs_are_not_shown_as_zero(cli, project):
    project.replace("task.py", "/ 100, tokens=10, cost=0.01", "/ 1e6, tokens=10, cost=1e-6")
    out = cli("run", project.file).out
    assert "1.00e-06 -> 6.00e-06 (+5.00e-06)\n" in out
    assert " tokens, $0.000024, " in out


def test_the_best_text_can_be_copied_with_its_tabs(cli, project):
    project.replace("task.py", '{"text": "a"}', repr({"text": "if x:  \n\tgo"}))
    assert cli("run", project.file).out.endswith("text:\nif x:  \n\tgoaaaaa\n")


def test_a_rerun_spends_nothing_until_the_limit_is_raised(cli, project):
    project.append("run.toml", 'search = "gepa"\n[stop]\nmax_evaluations = 10')
    first = cli("run", project.file, "--json").json
    again = cli("run", project.file, "--json").json
    assert (project.calls, again["iteration_history"]) == (10, first["iteration_history"])
    raised = cli("run", project.file, "--json", "--stop", "max_evaluations=17").json
    assert project.calls == raised["total_evaluations"] == 17


def test_a_rerun_says_that_it_resumes_and_whether_that_added_nothing(cli, project):
    project.append("run.toml", 'search = "gepa"')
    first, again, raised = (
        cli("run", project.file, f"--stop=max_evaluations={n}").err for n in (10, 10, 11)
    )
    resuming = f"Resuming the run in {project.run_dir}, after 1 iteration and 10 evaluations.\n"
    assert [err.startswith(resuming) for err in (first, again, raised)] == [False, True, True]
    assert ["Nothing new was run" in err for err in (first, again, raised)] == [False, True, False]
    assert f"set another run_dir, or delete journal.jsonl in {project.run_dir}" in again


def test_a_run_cut_in_its_baseline_has_no_score(cli, project):
    outcome = cli("run", project.file, "--stop", "max_evaluations=2")
    assert (outcome.status, project.calls) == (0, 2)
    assert "the baseline was not finished" in outcome.out


def test_json_is_alone_on_stdout_whatever_the_task_prints(project):
    noise = """
import atexit, os, sys
print("on import")
print("past a redirect", file=sys.__stdout__)
os.system("echo from a child")
atexit.register(print, "at exit")
"""
    project.append("task.py", noise)
    outcome = run_process("run", project.file, "--json")
    assert EvolutionResult.from_dict(outcome.json).evolved_components == {"text": "aaaaaa"}
    for line in ("on import", "past a redirect", "from a child", "at exit"):
        assert line in outcome.err


@pytest.mark.parametrize(
    ("flags", "stopped_by"),
    [
        (["score_threshold=.02"], ["score_threshold"]),
        (["timeout=1h30m", "max_cost = 0.08"], ["max_cost"]),
        (["max_evaluations={n = 20}"], ["max_evaluations"]),
        (["max_evaluations=false", "signal"], []),
        (["all=[{max_tokens=50}, {score_threshold=0.02}]"], ["max_tokens", "score_threshold"]),
    ],
)
@pytest.mark.parametrize("policy", ["{max_evaluations = 16}", "[{max_evaluations = 16}, 'signal']"])
def test_stop_flags_add_replace_and_remove(cli, project, policy, flags, stopped_by):
    project.replace("run.toml", "[task]", f"stop = {policy}\n[task]")
    result = cli("run", project.file, "--json", *(f"--stop={flag}" for flag in flags)).json
    assert [cause["name"] for cause in result["stopped_by"]] == stopped_by
    assert (result["total_evaluations"] > 16) == flags[0].startswith("max_evaluations")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["max_evals=5"], "Did you mean 'max_evaluations'?"),
        (["max_iterations=2"], "--stop: max_iterations belongs under evolution in the run file"),
        (["max_evaluations="], "give NAME=VALUE"),
        (["max_evaluations=1,000"], "should be a number"),
        (["file={path = stop}"], "is not a TOML table"),
        (["timeout=1", "timeout=2"], "timeout is given twice"),
    ],
)
def test_a_bad_stop_flag_spends_nothing(cli, project, flags, message):
    outcome = cli("run", project.file, *(f"--stop={flag}" for flag in flags))
    assert (outcome.status, project.calls) == (2, 0)
    assert message in outcome.err


def test_a_path_starts_where_it_was_written(cli, project, tmp_path):
    project.append("run.toml", '[stop]\nfile = "halt"')
    assert str(project.folder / "halt") in cli("check", project.file).out
    (tmp_path / "halt").touch()
    outcome = cli("run", "a project/run.toml", "--stop", "file=halt")
    assert outcome.status == 75
    assert f"found {tmp_path / 'halt'}" in outcome.out


def test_an_interrupted_run_with_no_run_dir_says_that_it_cannot_resume(cli, project):
    project.replace("run.toml", 'run_dir = "run"', "")
    outcome = cli("run", project.file, "--stop", f"file={project.file}")
    assert outcome.status == 75
    assert "cannot be resumed" in outcome.err


@pytest.mark.parametrize(
    ("hook", "message"),
    [("should_stop", "the stopper rules raised KeyError"), ("on_iteration", "rules.py, line 5")],
)
def test_a_failure_gives_a_message_and_the_partial_result(cli, project, hook, message):
    rules = f"""from gepa_stoppers import hookimpl
@hookimpl
def {hook}(state):
    if state.iteration == 2:
        raise KeyError("broken")
"""
    project.write("rules.py", rules)
    project.append("run.toml", 'plugins = ["rules"]')
    outcome = cli("run", project.file)
    assert outcome.status == 1
    assert message in outcome.err
    assert "Traceback" not in outcome.err
    assert "Stopped     by an error\n" in outcome.out
    assert (outcome.out + outcome.err).count("broken") == 1
    assert outcome.out.endswith("text:\naaa\n")


def test_failed_reflections_are_not_hidden(cli, project):
    project.replace("task.py", 'return candidate[component] + "a"', "raise OSError('no model')")
    outcome = cli("run", project.file)
    assert outcome.status == 1
    assert "3 reflections, last with OSError: no model" in outcome.out


def test_a_propose_that_returns_nothing_is_not_hidden(cli, project):
    project.replace("task.py", "return candidate[component]", "candidate[component]")
    assert "Empty       5 proposals: propose returned no text\n" in cli("run", project.file).out


def test_check_shows_the_policy_and_spends_nothing(cli, project):
    project.append("run.toml", "[stop]\nall = [{max_evaluations = 9}, {max_tokens = 5}]")
    status, out, _ = cli("check", project.file)
    assert (status, project.calls, project.run_dir.exists()) == (0, 0, False)
    assert "4 examples with input, expected" in out
    assert (
        "├── all of\n"
        "│   ├── max_evaluations: 0 of 9 evaluations used\n"
        "│   └── max_tokens: 0 of 5 tokens used\n"
        "├── signal: listening for SIGINT, SIGTERM\n"
        "├── max_iterations: 5\n"
        "└── patience: 50\n"
    ) in out


@pytest.mark.parametrize(
    ("policy", "listening"),
    [
        ("signal = {grace = 60}", ["SIGINT, SIGTERM"]),
        ("signal = false", ["SIGINT, SIGTERM"]),
        ('signal = "SIGTERM"', ["SIGTERM", "SIGINT"]),
        ("all = {signal = true, timeout = 9}", ["SIGINT, SIGTERM", "SIGINT, SIGTERM"]),
    ],
)
def test_a_signal_stopper_is_added_only_for_signals_that_would_not_end_the_run(
    cli, project, policy, listening
):
    project.append("run.toml", f"[stop]\n{policy}")
    lines = cli("check", project.file).out.splitlines()
    assert [line.split("listening for ")[1] for line in lines if "listening" in line] == listening


def test_the_demo_learns_from_feedback_and_keeps_its_users_changes(cli, tmp_path, monkeypatch):
    """It needs neither the llm plugin nor exec, whose part is tested in real/test_demo.py."""
    monkeypatch.setitem(sys.modules, "gepa_stoppers_llm", None)
    monkeypatch.setenv("GEPA_STOPPERS_DISABLE", "gepa-stoppers-exec")
    folder = tmp_path / "gepa-stoppers-demo"
    status, out, _ = cli("demo")
    assert (status, (folder / "exec/run").exists()) == (0, False)
    assert "Skipped, since the exec command is not installed." in out
    result = read_run(folder / "run").result
    assert result.original_score < 0.1 < 0.7 < result.final_score
    assert result.test.low > 0
    assert "validation_deferred" in {each.skip_reason for each in result.iteration_history}
    assert cli("demo").status == 0
    assert read_run(folder / "run").result.total_evaluations == result.total_evaluations

    task = folder / "task.py"
    task.write_text(changed := task.read_text().replace("if trial.feedback:", "if False:"))
    refused = cli("demo")
    assert (refused.status, task.read_text()) == (2, changed)
    assert "task.py would be overwritten" in refused.err

    (folder / "run" / "journal.jsonl").unlink()
    deaf = cli("run", folder / "run.toml", "--json", "--set", "task.latency=0").json
    assert (deaf["improvement"], bool(deaf["total_iterations"])) == (0, True)


def test_help_imports_nothing_that_is_slow():
    outcome = run_process("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert "new-plugin" in outcome.out
    assert "typer" in imported
    assert imported.isdisjoint({"gepa_stoppers_meter", "rich", "pydantic", "jinja2", "ruamel.yaml"})


def test_version_is_the_installed_one(cli):
    assert cli("--version") == (0, f"gepa-stoppers {version('gepa-stoppers-cli')}\n", "")


def test_every_format_gives_the_same_run(cli, project):
    settings = {"trainset": "train.csv", "task": "task.py:task", "stop": {"max_evaluations": 12}}
    files = {
        "run.json": json.dumps(settings),
        "run.YML": "trainset: train.csv\ntask: task.py:task\nevolution:\n"
        "stop:\n- max_evaluations: 12",
    }
    expected = cli("run", project.file, "--json", "--stop", "max_evaluations=12").json
    for name, text in files.items():
        result = cli("run", project.write(name, text), "--json").json
        assert result["iteration_history"] == expected["iteration_history"]
        assert result["stopped_by"] == expected["stopped_by"]
