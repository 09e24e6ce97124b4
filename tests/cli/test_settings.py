"""`--set`, `split` and `testset`."""

import json

import pytest

from gepa_stoppers_cli._input.run_file import read_run_file

ROWS = [{"input": f"question {n}", "expected": "ab"[n // 50]} for n in range(100)]


def test_set_raises_the_iterations_of_a_run_that_has_reached_them(cli, project):
    assert cli("run", project.file, "--json").json["total_iterations"] == 5
    more = cli("run", project.file, "--set", "max_iterations=8", "--json").json
    assert (more["total_iterations"], more["total_evaluations"]) == (8, project.calls)


@pytest.mark.parametrize(
    ("flag", "key", "value"),
    [
        ("evolution.search=adaptive", "evolution", {"max_iterations": 5, "search": "adaptive"}),
        ("max_iterations = null", "evolution", {"max_iterations": None}),
        ("task.instruction=Say a=b.", "task", {"use": "task.py:task", "instruction": "Say a=b."}),
        ("task.instruction=", "task", {"use": "task.py:task", "instruction": ""}),
        ("stop.timeout.seconds=.5", "stop", {"timeout": {"seconds": 0.5}}),
        ("split={val = 0.2}", "split", {"val": 0.2}),
        ("meter=true", "meter", True),
        ("run_dir=null", "run_dir", None),
    ],
)
def test_set_reaches_every_setting(project, flag, key, value):
    project.replace("run.toml", '[task]\nuse = "task.py:task"', 'task = "task.py:task"')
    assert read_run_file(project.file, [flag]).get(key) == value


def test_a_path_that_is_set_starts_where_the_command_does(cli, project, tmp_path):
    assert cli("run", project.file, "--set", "run_dir=2").status == 0
    assert (tmp_path / "2/journal.jsonl").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "max_iterations"], "--set: give KEY=VALUE"),
        (["--set", "max_iteration=9"], "Did you mean 'max_iterations'?"),
        (["--set", "max_cost=9"], "max_cost is a stopper. Name it under stop, or with --stop."),
        (["--set", "valset=~nobody-at-all/x.csv"], "x.csv: No such file"),
        (["--set", "max_iterations=many"], "max_iterations"),
        (["--set", "trainset.path=x"], "trainset is not a table"),
        (["--set", "run_dir="], "--set: run_dir should be a path"),
        (["--stop", "max_iterations=9"], "give --set max_iterations=VALUE"),
        (["--set", "columns=input"], "columns should be a list of names"),
        (["--set", "split=0.2"], "split should have val, test or both"),
        (["--set", "split.dev=0.2"], "split should have val, test or both"),
        (["--set", "split.val=20"], "split.val should be a share between 0 and 1"),
        (["--set", "split={val = 0.5, test = 0.5}"], "leaves none of the 4 examples"),
        (["--set", "split.test=0.5", "--set", "testset=a project/train.csv"], "not both"),
        (["--set", "testset=a project/train.csv"], "It has 0, of 4."),
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_before_anything_is_spent(cli, project, arguments, message):
    outcome = cli("run", project.file, *arguments)
    assert (outcome.status, project.calls, project.run_dir.exists()) == (2, 0, False)
    assert message in outcome.err


def test_test_examples_that_are_in_another_set_are_reported(cli, project):
    project.write("test.csv", "input,expected\na,w\ne,1\nf,2\ng,3\n")
    project.replace("run.toml", "[task]", 'testset = "test.csv"\n[task]')
    assert "1 of the testset's examples are also in the trainset" in cli("check", project.file).err
    assert "It leaves out 1 example that the trainset" in cli("run", project.file).out


def test_a_split_run_resumes_without_paying_again(cli, project):
    project.write("all.json", json.dumps(ROWS[:20]))
    project.replace("run.toml", '"train.csv"', '"all.json"\nsplit = { val = 0.2, test = 0.3 }')
    first, calls = cli("run", project.file, "--json").json, project.calls
    assert first["test"]["examples"] == 6
    assert (cli("run", project.file, "--json").json["test"], project.calls) == (
        first["test"],
        calls,
    )
