"""Claude Code, Codex and Gemini CLI under `exec`."""

import base64
import itertools
import json
import os
from datetime import UTC, datetime
from unittest import mock

import pytest

from tests.guides import follow
from tests.meter.provider import KEY, Reply, calling

START = {
    "claude": ("--", "claude", "-p", "Read the files"),
    "codex": ("--", "codex", "exec", "Read the files"),
    "gemini": ("--", "gemini", "-p", "Read the files"),
}
RESUME = {
    "claude": ("--", "claude", "--continue", "-p", "Try the others"),
    "codex": ("--", "codex", "exec", "resume", "--last", "Try the others"),
    "gemini": ("--", "gemini", "--resume", "latest", "-p", "Try the others"),
}
each_agent = pytest.mark.parametrize("agent", START)


@pytest.fixture
def run(launch, home):
    """Gives the summary, as `--json` writes it, with the command's output."""

    def run(*arguments):
        process = launch("--run-dir", home / "run", "--json", home / "summary.json", *arguments)
        stdout, stderr = process.communicate("")
        print(stderr[-3000:])  # Shown if the test fails.
        summary = json.loads((home / "summary.json").read_text())
        assert summary["exit_status"] == process.returncode
        return summary | {"stdout": stdout, "stderr": stderr}

    return run


def calls(internet):
    return [each for each in internet.provider.requests if each.method == "POST"]


@each_agent
@pytest.mark.parametrize(("limit", "least"), [(1, 0.5), (5, 3.5)])
def test_most_of_a_limit_is_spent_and_no_more(run, internet, model, files, agent, limit, least):
    model.files = iter(files)
    summary = run("--stop", f"max_cost={limit}", *START[agent])
    assert summary["exit_status"] == 124
    assert least <= internet.provider.cost <= limit
    assert summary["cost"] == pytest.approx(internet.provider.cost)
    assert summary["subscription_cost"] == 0


@each_agent
def test_one_that_is_stuck_is_stopped_and_can_be_redirected(run, internet, model, files, agent):
    model.files = itertools.repeat(files[0], 20)
    summary = run("--stop", "stuck", *START[agent])
    assert (summary["exit_status"], summary["stopped_by"][0]["name"]) == (124, "stuck")
    assert 3 <= internet.provider.billed_calls <= 8

    model.files = iter(files[1:3])
    summary = run("--stop", "stuck", *RESUME[agent])
    assert summary["exit_status"] == 0
    assert all(f"line 99 of {name}" in calls(internet)[-1].raw.decode() for name in files[:3])
    assert summary["cost"] == pytest.approx(internet.provider.cost)


@each_agent
@pytest.mark.within_a_day
def test_a_rerun_reuses_its_replies(run, internet, model, files, agent):
    # Codex tells its model how long each tool took, so only its first request comes again.
    model.files = iter([] if agent == "codex" else files[:2])
    run(*START[agent])
    paid, first = internet.provider.billed_calls, calls(internet)
    summary = run(*START[agent])
    if agent == "gemini" and (again := calls(internet)[len(first) :]):
        # Now and then it opens with another prompt than before, and that is a new conversation.
        assert b'"functionCall"' not in again[0].raw
        assert again[0].body not in [each.body for each in first]
    else:
        assert (summary["reused"], internet.provider.billed_calls) == (paid, paid)
    assert "All done." in summary["stdout"]


def test_claude_code_gives_its_session_at_a_stop_and_its_script_goes_no_further(
    run, model, files, tmp_path
):
    model.files = iter(files)
    script = "claude -p --output-format json Read; touch done"
    summary = run("--stop", "max_evaluations=2", "--", "sh", "-c", script)
    assert summary["exit_status"] == 124
    assert json.loads(summary["stdout"])["session_id"]
    assert not (tmp_path / "done").exists()


def test_claude_code_searches_the_web_under_a_limit(run, internet, model):
    replies = iter([calling("WebSearch", query="stoppers"), Reply("Found it."), Reply("Done.")])
    internet.provider.respond = lambda request: model.billed(request, next(replies))
    assert run("--stop=max_cost=5", *START["claude"], "--allowedTools=WebSearch")["stdout"]
    _, search, last = calls(internet)
    assert search.body["tools"][0]["type"].startswith("web_search")
    assert b"Found it." in last.raw


def test_codex_compacts_under_a_limit(run, internet, model, files):
    def respond(request):
        if request.body["input"][-1]["type"] != "compaction_trigger":
            return model(request)
        assert request.body["max_output_tokens"] >= 20_000  # OpenAI takes no less.
        item = {"id": "cmp_1", "type": "compaction", "encrypted_content": "the gist"}
        return model.billed(request, Reply(extra={"output": [item]}))

    internet.provider.respond, model.files = respond, iter(files[:3])
    summary = run("--stop=max_cost=2", *START["codex"], "-c=model_auto_compact_token_limit=19000")
    assert summary["exit_status"] == 0
    assert b"the gist" in calls(internet)[-1].raw
    assert summary["cost"] == pytest.approx(internet.provider.cost)


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_login_is_counted_at_list_price(run, internet, model, environment, home, agent):
    del environment["ANTHROPIC_API_KEY"], environment["CODEX_API_KEY"]
    environment["CLAUDE_CODE_OAUTH_TOKEN"] = KEY
    (home / ".codex/auth.json").write_text(json.dumps(chatgpt_login()))
    summary = run("--stop", "max_cost=20", *START[agent])
    assert (summary["exit_status"], internet.provider.billed_calls) == (0, 1)
    assert summary["subscription_cost"] == pytest.approx(internet.provider.cost)
    assert "not a bill" in summary["stderr"]


def chatgpt_login():
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_plan_type": "pro"}})
    id_token = f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.made-up"
    tokens = {"id_token": id_token, "access_token": KEY, "refresh_token": "made-up"}
    return {"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}


def test_the_guide(internet, model, files, environment, tmp_path):
    resumed = []

    def respond(request):
        is_resumed = b"Carry on" in request.raw
        resumed.extend([b"line 99 of" in request.raw] * is_resumed)
        model.files = iter([] if is_resumed else [files[len(model.has_read)]])
        return model(request)

    internet.provider.respond = respond
    with mock.patch.dict(os.environ, environment, clear=True):
        statuses = follow("docs/guides/limit-a-coding-agent.md", tmp_path, {})
    assert statuses == [124, 0] * 3
    assert len(resumed) >= 3
    assert all(resumed)
