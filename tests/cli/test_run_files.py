"""Run files as people save them, and the ones that are refused."""

import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gepa_stoppers import ConfigurationError
from gepa_stoppers_cli._input.documents import parse_json, parse_toml, parse_yaml
from gepa_stoppers_cli._input.run_file import read_run_file

CLEAN = {
    "toml": 'trainset = "é.csv"\ntask = "t.py:t"\n[stop]\ntimeout = 5\n',
    "yaml": "trainset: é.csv\ntask: t.py:t\nstop:\n  timeout: 5\n",
    "json": '{"trainset": "é.csv",\n"task": "t.py:t",\n"stop": {"timeout": 5}}\n',
}
TOML, YAML, JSON = CLEAN.values()


def bomb(entry):
    levels = (f"a{n + 1}: &a{n + 1} {entry.replace('@', f'*a{n}')}" for n in range(40))
    return "a0: &a0 {x: 1}\n" + "\n".join(levels)


@pytest.mark.parametrize("suffix", CLEAN)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "  \n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_ordinary_file_reads_as_a_clean_one(tmp_path, suffix, line_end, encoding):
    file = tmp_path / f"run.{suffix.upper()}"
    file.write_bytes(CLEAN[suffix].replace("\n", line_end).encode(encoding))
    assert read_run_file(file) == {"trainset": "é.csv", "task": "t.py:t", "stop": {"timeout": 5}}


def test_null_leaves_a_setting_out(tmp_path):
    (file := tmp_path / "run.yaml").write_text(f"{YAML}valset: null\nobserve:", encoding="utf-8")
    assert list(read_run_file(file)) == ["trainset", "task", "stop"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("18:00", "18:00"),
        ("no", "no"),
        ("1e-3", 0.001),
        ("010", 10),
        ("2030-01-01T12:00:00+02:00", datetime(2030, 1, 1, 10, tzinfo=UTC)),
        ("[&a {x: 1, y: 1}, {<<: *a, y: 2}]", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
    ],
)
def test_yaml_values_mean_what_they_say(written, read):
    assert parse_yaml(f"value: {written}") == {"value": read}


REFUSED = {
    "line 5: this key is given twice": ("toml", f"{TOML}timeout = 6\n"),
    "line 5: 'timeout' is given twice": ("yaml", f"{YAML}  timeout: 6\n"),
    "'timeout' is given twice": ("json", JSON.replace("5", '5, "timeout": 6')),
    "line 1: .* code fence": ("toml", f"```toml\n{TOML}```"),
    "line 4: .* no-break space": ("toml", TOML.replace("timeout ", "timeout\xa0")),
    "line 4: .* no-break space. Type": ("yaml", YAML.replace("  t", "\xa0\xa0t")),
    "line 1: .* no-break space": ("yaml", YAML.replace(": é", ":\xa0é")),
    "line 1: .* curly quotes": ("toml", TOML.replace('"é.csv"', "“é.csv”")),
    "line 1: .* with / in place": ("toml", TOML.replace("é", r"my\data")),
    "trainset should be a path, with /": ("toml", TOML.replace("é", r"my\train")),
    "line 4: indent with spaces, not tabs": ("yaml", YAML.replace("  t", "\tt")),
    "line 2: Expecting value. .* curly": ("json", '{\n\t"task": “t.py:t”}'),
    "line 5: expected a single document": ("yaml", f"{YAML}---\n{YAML}"),
    "while scanning a quoted scalar": ("yaml", YAML.replace("t.py", '"t.py')),
    "line 3: a comma follows the last item": ("json", JSON.replace("5", "5,")),
    "line 1: .* comments": ("json", f"// mine\n{JSON}"),
    "holds 2 JSON values": ("json", JSON * 2),
    "holds no settings": ("yaml", "# nothing\n"),
    "task is required": ("toml", 'trainset = "a.csv"'),
    "unknown key 'Stops'. Did you mean 'stop'": ("toml", TOML.replace("stop", "Stops")),
    "patience belongs under evolution": ("yaml", f"{YAML}patience: 3"),
    "evolution.stop_callbacks: .* is stop": ("yaml", f"{YAML}evolution: {{stop_callbacks: a}}"),
    "evolution should be a table": ("yaml", f"{YAML}evolution: [1]"),
    "could not determine a constructor": ("yaml", "task: !!python/name:os.getcwd"),
    "ends in .toml, .yaml or .json": ("ini", TOML),
    "1 MiB at most": ("toml", TOML + "#" * 2**20),
    "may hold 10,000 values": ("yaml", "- 1\n" * 200_000),
    "10,000 values at most": ("yaml", bomb("[@, @, @]")),
    "with aliases expanded": ("yaml", bomb("{<<: [@, @, @]}")),
    "values at most": ("yaml", "stop: &loop [*loop]"),
    "nested too deeply": ("toml", "a = " + "[" * 100_000),
    "is nested too": ("json", "[" * 500_000),
    "too deeply": ("yaml", "- " * 2000),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, message):
    suffix, text = REFUSED[message]
    (file := tmp_path / f"run.{suffix}").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigurationError, match=rf"run\.{suffix}: .*{message}"):
        read_run_file(file)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("[stop]\nmax_iterations = 2", "stop: max_iterations belongs under evolution"),
        ("[stop]\nall = [{patience = 2}]", "stop: patience belongs under evolution"),
        ("[stop]\nrun_dir = 'run'", "stop: run_dir belongs at the top"),
        ("[observe]\nrun_dir = 'run'", "observe: run_dir belongs at the top"),
        ("[evolution]\nrun_dir = 'run'", "evolution: run_dir belongs at the top"),
        ("[evolution]\nvalset = 'train.csv'", "evolution: valset belongs at the top"),
        ("run_dir = 'run'", "cannot take run_dir. run_dir belongs at the top"),
    ],
)
def test_a_misplaced_key_is_shown_its_place(cli, project, ending, message):
    project.write("run.toml", f"trainset = 'train.csv'\n[task]\nuse = 'task.py:task'\n{ending}")
    outcome = cli("run", project.file)
    assert (outcome.status, project.calls) == (2, 0)
    assert message in outcome.err


def test_a_stopper_may_have_the_name_of_a_setting(cli, project):
    rules = """from gepa_stoppers import hookimpl
@hookimpl
def register_stoppers(register):
    register("patience", lambda n: lambda state: state.iteration >= n)
"""
    project.write("rules.py", rules)
    project.append("run.toml", 'plugins = ["rules"]\n[stop]\npatience = 1')
    assert cli("run", project.file, "--json").json["total_iterations"] == 1


@pytest.mark.parametrize("suffix", CLEAN)
def test_a_syntax_error_does_not_quote_its_line(cli, project, suffix):
    outcome = cli("check", project.write(f"run.{suffix}", '{"key": "hunter2" "b"}'))
    assert outcome.status == 2
    assert "line 1" in outcome.err
    assert "hunter2" not in outcome.err


def test_a_file_that_cannot_be_read_is_bad_input(cli, project):
    project.file.write_text(TOML, encoding="utf-16")
    causes = {project.file: "not UTF-8", project.folder: "is a folder", "x.toml": "No such file"}
    for path, cause in causes.items():
        outcome = cli("run", path)
        assert outcome.status == 2
        assert cause in outcome.err


def test_a_folder_gets_only_a_run_file_that_exists_as_its_hint(cli, project):
    (project.run_dir / "empty").mkdir(parents=True)
    for folder in (project.folder, project.run_dir):
        assert cli("run", folder).err.endswith(f"Give a run file, such as {project.file}\n")
    assert cli("run", project.run_dir / "empty").err.endswith("Give a run file\n")


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.sampled_from([*"[]{}:,=\"'\n\t -&*!#.?|%\0a1", "<<", "!!bool ", "!!int "])))
def test_any_text_is_parsed_or_refused(pieces):
    for parse in (parse_toml, parse_yaml, parse_json):
        try:
            parse("".join(pieces))
        except ValueError as error:
            assert str(error)  # noqa: PT017


def test_the_meters_options_are_checked_before_the_task_is_imported(cli, project):
    project.write("task.py", "raise ImportError")
    project.append("run.toml", '[meter]\nlost_cals = "estimate"')
    outcome = cli("check", project.file)
    assert outcome.status == 2
    assert "meter: unknown option 'lost_cals'. Did you mean 'lost_calls'?" in outcome.err


def test_the_meter_has_the_options_of_the_run_file(cli, project):
    ask = """
from gepa_stoppers_meter import Meter, ModelName

def evaluate(candidate, example):
    [price] = Meter().prices_of(ModelName("ours", "openai"))
    return Meter.is_active() * price.at_most(1_000_000, 0)

task = Task({"text": "a"}, evaluate, propose)
"""
    project.append("task.py", ask)
    project.append("run.toml", "[meter.prices]\nours = { input = 3, output = 4 }")
    assert cli("run", project.file, "--set=max_iterations=0", "--json").json["final_score"] == 3


@pytest.mark.parametrize("use", ["gepa_stoppers_llm:Agent", "task.py:task"])
def test_a_task_that_needs_the_llm_plugin_says_which_extra_has_it(cli, project, monkeypatch, use):
    monkeypatch.setitem(sys.modules, "gepa_stoppers_llm", None)
    project.append("task.py", "import gepa_stoppers_llm")
    outcome = cli("run", project.file, f"--set=task.use={use}")
    assert outcome.status == 2
    assert "needs the llm extra: " in outcome.err


def test_a_yaml_anchor_may_be_given_again(recwarn):
    assert parse_yaml("[&a 1, *a, &a 2, *a]") == [1, 1, 2, 2]
    assert not recwarn.list
