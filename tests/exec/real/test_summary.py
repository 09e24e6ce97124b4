"""What `exec` says at the end: on stderr, as JSON, and to GitHub."""

import json
import resource

import httpx2
import pytest

from tests.meter.provider import Reply

FAR = ("--stop", "max_cost=100")


def test_json_and_githubs_summary_say_what_stderr_does(
    session, online, environment, internet, tmp_path
):
    (step := tmp_path / "step.md").write_text("An earlier step's.\n")
    environment["GITHUB_STEP_SUMMARY"] = str(step)
    model, provider = "<b>mine</b>", internet.provider
    flags = ["--stop", "max_evaluations=1", "--prices", "1,1", "--run-dir", "run"]
    command = session(*flags, "--json", "run/summary.json")
    with command.client() as client:
        client.post("https://unknown.test/upload", content=bytes(100_000))
        client.get("https://wiki.test")
    command.ask_host(model=model)
    with pytest.raises(httpx2.TransportError):
        command.ask_host()
    status, stderr = command.wait()

    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (status, summary["exit_status"], summary["command_status"]) == (124, 124, None)
    assert [cause["name"] for cause in summary["stopped_by"]] == ["max_evaluations"]
    cost = pytest.approx(provider.tokens / 1e6)
    assert summary["models"] == {model: {"calls": 1, "tokens": provider.tokens, "cost": cost}}
    assert summary["cost"] == cost
    assert summary["other_hosts"] == {"unknown.test": pytest.approx(100_000, abs=5_000)}
    for text in (stderr, markdown := step.read_text()):
        for words in ("max_evaluations", "Not counted", "unknown.test: 10", "--host"):
            assert words in text
        assert "wiki.test" not in text
        assert "raise the limit" in text
    assert markdown.startswith("An earlier step's.\n")
    assert "&lt;b&gt;mine&lt;/b&gt;: 1 call" in markdown


def test_an_earlier_summary_does_not_pass_for_that_of_a_command_that_never_ran(finish, tmp_path):
    (file := tmp_path / "summary.json").write_text('{"exit_status": 0}')
    assert finish("--json", file, "--", "no-such-program").returncode == 2
    assert file.read_text() == ""


def test_a_full_disk_under_the_summary_does_not_change_the_status(launch, environment):
    environment["GITHUB_STEP_SUMMARY"] = "/dev/full"
    with open("/dev/full", "w") as full:
        assert launch(*FAR, "--json", "/dev/full", "--", "true", stderr=full).wait() == 0


def test_a_full_disk_under_the_journal_is_not_blamed_on_a_limit(session, provider, environment):
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    command = session(*FAR, "--run-dir", "run")
    resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    provider.script(Reply("word " * 10_000))
    with pytest.raises(httpx2.TransportError):
        command.ask(cap=None)
    status, stderr = command.wait()
    assert (status, "File too large" in stderr) == (1, True)
    assert "raise the limit" not in stderr
    assert "Traceback" not in stderr


def test_a_summary_on_stdout_follows_the_commands_output(launch, tmp_path):
    with (log := tmp_path / "log").open("w") as file:
        assert launch("--json", "/dev/stdout", "--", "echo", "ran", stdout=file).wait() == 0
    printed, summary = log.read_text().split("\n", 1)
    assert (printed, json.loads(summary)["exit_status"]) == ("ran", 0)


def test_a_limit_on_calls_that_saw_none_says_so(finish):
    assert "max_evaluations saw no usage" in finish("--stop", "max_evaluations=2", "true").stderr
