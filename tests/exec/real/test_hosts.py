"""Which hosts `exec` takes for models', and what their requests meet."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from gepa_stoppers import read_run
from tests.exec.real.conftest import EXEC
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import KEY, Reply

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.usefixtures("online")

KEPT = ("--stop", "max_cost=100", "--run-dir", "run")
OPENAI = "https://api.openai.com"
OPENAIS = f"sk-{'a' * 20}T3BlbkFJ{'b' * 20}"
DEEPSEEKS = f"sk-{'0' * 32}"
HOSTS = {
    "chat": "api.openai.com",
    "responses": "eu.api.openai.com",
    "messages": "api.anthropic.com",
    "gemini": "generativelanguage.googleapis.com",
}


def curl(command, url, **variables):
    """It works out its proxy for itself, from the command's variables."""
    request = asking()
    sending = ["-H", f"Authorization: Bearer {KEY}", "--json", json.dumps(request.body)]
    return command.run("curl", "--fail", "-sS", *sending, url + request.path, **variables)


@pytest.fixture
def counted(tmp_path):
    return lambda: read_run(tmp_path / "run").result.total_evaluations


def test_a_providers_host_is_metered_and_answers_as_without_it(session, internet, tmp_path):
    command = session(*KEPT)
    for format in FORMATS:
        for stream in (False, True):
            assert "there." in command.ask_host(HOSTS[format], format, stream=stream).text
            assert internet.provider.requests[-1].headers["Host"] == HOSTS[format]
    assert command.ask_host("API.OpenAI.com.:443").status_code == 200
    assert command.end()[0] == 0
    result = read_run(tmp_path / "run").result
    assert (result.total_evaluations, result.cost) == (9, pytest.approx(internet.provider.cost))


def test_websockets_free_requests_and_zstd(session, internet, counted):
    command, request = session(*KEPT), asking()
    with command.client() as client:
        upgrade = request.headers | {"Connection": "Upgrade", "Upgrade": "websocket"}
        assert client.get(f"{OPENAI}/v1/responses", headers=upgrade).status_code == 426
        assert not internet.asked

        assert client.get(f"{OPENAI}/v1/models", headers=request.headers).status_code == 200
        client.post(f"{OPENAI}/v1/files", headers=request.headers, content=b"x" * 1_000_000)
        assert (len(internet.provider.requests[-1].raw), counted()) == (1_000_000, 0)

        packed = zstd.compress(json.dumps(request.body).encode())
        headers = request.headers | {"Content-Encoding": "zstd"}
        client.post(OPENAI + request.path, headers=headers, content=packed).raise_for_status()
        assert (internet.provider.requests[-1].body, counted()) == (request.body, 1)


def test_a_gateway_is_named_by_a_flag_a_policy_or_the_house(
    session, environment, house, tmp_path, counted
):
    environment["GEPA_STOPPERS_HOUSE"] = str(house('[meter]\nhosts = ["house.test"]'))
    (tmp_path / "policy.toml").write_text('[meter]\nhosts = ["*.policy.test"]')
    command = session(*KEPT, "--policy", "policy.toml", "--host", "flag.test:8443")
    for host, is_metered in {
        "house.test": True,
        "llm.policy.test": True,
        "flag.test:8443": True,
        "flag.test": False,
        "house.test.example": False,
    }.items():
        before = counted()
        assert command.ask_host(host).status_code == 200
        assert counted() - before == is_metered, host


def test_a_url_in_a_parent_folders_dotenv_is_intercepted_and_sets_no_variable(
    session, internet, tmp_path, counted
):
    lines = ["OPENAI_BASE_URL=https://llm.test/v1", 'ANTHROPIC_BASE_URL=""', "GEMINI_API_KEY=mine"]
    (tmp_path / ".env").write_text("\ufeff" + "\r\n".join(lines))
    (folder := tmp_path / "deep" / "down").mkdir(parents=True)
    command = session("--stop", "max_cost=1", "--run-dir", tmp_path / "run", cwd=folder)
    # With a base URL of ours, the gateway's key would go to OpenAI.
    assert not {"OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"} & command.environment.keys()
    assert "GEMINI_API_BASE" in command.environment
    assert command.ask_host("llm.test", key=command.environment["OPENAI_API_KEY"]).is_success
    assert (internet.asked, counted()) == (["llm.test"], 1)


def test_so_is_a_url_in_the_dotenv_beside_a_script(session, tmp_path, internet, counted):
    (folder := tmp_path / "app").mkdir()
    (folder / ".env").write_text("OPENAI_BASE_URL=https://llm.test/v1")
    (folder / "main.py").write_text("import os, sys; os.execv(sys.argv[1], sys.argv[1:])")
    command = session("--run-dir", tmp_path / "run", inside=[sys.executable, "app/main.py"])
    assert "OPENAI_BASE_URL" not in command.environment
    assert command.ask_host("llm.test").is_success
    assert counted() == 1


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ({}, {"OPENAI_BASE_URL", "OPENAI_API_BASE"}),
        ({"OPENAI_BASE_URL": "https://llm.test/v1"}, {"OPENAI_BASE_URL", "OPENAI_API_BASE"}),
        ({"OPENAI_API_BASE": "https://llm.test/v1"}, {"OPENAI_API_BASE"}),
        ({"OPENAI_API_KEY": "sk-or-v1-of-another-provider"}, set()),
        ({"OPENAI_API_KEY": DEEPSEEKS}, set()),
        ({"OPENAI_API_KEY": "M" * 32}, set()),
        ({"OPENAI_API_KEY": "sk-ant-made-up"}, set()),
        ({"OPENAI_API_KEY": OPENAIS}, {"OPENAI_BASE_URL", "OPENAI_API_BASE"}),
    ],
)
def test_no_base_url_is_set_that_would_send_a_key_elsewhere(session, environment, variables, names):
    environment |= variables
    assert session().environment.keys() & {"OPENAI_BASE_URL", "OPENAI_API_BASE"} == names


@pytest.mark.parametrize(
    ("format", "own"),
    [("chat", OPENAIS), ("messages", "sk-ant-made-up"), ("gemini", "AIza" + "a" * 35)],
)
def test_a_base_url_that_the_user_did_not_set_sends_on_no_other_companys_key(
    session, environment, internet, format, own
):
    environment |= {"ANTHROPIC_API_KEY": KEY, "GEMINI_API_KEY": KEY}
    command = session(*KEPT, "--no-intercept")
    assert (command.ask(format, key=DEEPSEEKS).status_code, internet.asked) == (403, [])
    command.ask(format, key=own)
    assert len(internet.asked) == 1
    stderr = command.end()[1]
    assert "its key is not for" in stderr
    assert DEEPSEEKS not in stderr


@pytest.mark.parametrize(("url", "hosts"), [("", []), ("https://llm.test/v1", ["llm.test"])])
def test_a_placeholder_for_such_a_key_goes_only_to_the_users_url(
    session, environment, internet, url, hosts
):
    environment |= {"OPENAI_API_KEY": DEEPSEEKS, "OPENAI_BASE_URL": url}
    session(*KEPT, "--no-intercept").ask()
    assert internet.asked == hosts


@pytest.mark.parametrize("url", ["https://<yours>.test", "your-url-here"])
def test_a_dotenv_line_that_is_left_from_a_template_sets_no_variable(session, tmp_path, url):
    (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={url}\nAZURE_OPENAI_ENDPOINT={url}")
    assert not {"OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT"} & session().environment.keys()


@pytest.mark.parametrize(
    ("url", "flags"), [("https://llm.test", ["--no-intercept"]), ("http://llm.test", [])]
)
def test_a_dotenv_url_that_cannot_be_intercepted_is_an_error(finish, tmp_path, url, flags):
    (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={url}")
    done = finish(*flags, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert "OPENAI_BASE_URL" in done.stderr
    assert str(tmp_path / ".env") in done.stderr


@pytest.mark.parametrize("exempt", ["*", ".openai.com,api.openai.com:443,ai.com,wiki.test"])
def test_no_proxy_takes_no_call_round_it_and_still_applies_upstream(
    session, environment, internet, tmp_path, exempt
):
    environment["NO_PROXY"] = exempt
    command = session(*KEPT)
    assert "ai.com" not in command.environment["no_proxy"]
    # Without the user's proxy, there is no way to either host.
    assert curl(command, OPENAI).returncode != 0
    assert curl(command, "https://wiki.test").returncode != 0
    assert not internet.asked
    assert "Cannot reach https://api.openai.com" in command.end()[1]
    assert [(it.outcome, it.cost) for it in read_run(tmp_path / "run").calls] == [("failed", 0)]


def test_a_model_on_loopback_that_speaks_https_is_metered_by_every_exec(
    session, internet, tmp_path, counted
):
    flags = ("--stop", "max_cost=1", "--host", internet.provider.url)
    inner = [*EXEC, *flags, "--run-dir", "inner", "--"]
    command = session(*flags, "--run-dir", "run", inside=inner)
    assert curl(command, internet.provider.url).returncode == 0
    assert (counted(), len(read_run(tmp_path / "inner").calls), internet.asked) == (1, 1, [])


def test_no_intercept_leaves_only_the_base_urls(session, environment, internet, counted):
    environment |= {"NO_PROXY": "*", "AZURE_OPENAI_API_KEY": "a" * 20}
    command = session(*KEPT, "--no-intercept")
    changed = {name for name, text in environment.items() if command.environment[name] != text}
    assert changed == {"OPENAI_API_KEY"}
    assert "https_proxy" not in command.environment
    command.end()

    del environment["NO_PROXY"]
    command = session(*KEPT, "--no-intercept")
    assert (command.ask().status_code, counted()) == (200, 1)
    assert (curl(command, OPENAI).returncode, counted()) == (0, 1)


def test_blank_lines_before_a_whole_reply_are_passed_on_as_they_come(session, internet, tmp_path):
    has_seen_them = threading.Semaphore(0)

    class Slow(BaseHTTPRequestHandler):
        def do_POST(self):
            cap = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["max_tokens"]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b"\n\n")
            has_seen_them.acquire(timeout=30)
            choice = {"message": {"content": "An answer"}}
            choice["finish_reason"] = "length" if cap == 20 else "stop"
            usage = {"prompt_tokens": 9, "completion_tokens": 20}
            self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def ask(cap):
        with asking(cap=cap).stream(client, "https://api.deepseek.com") as response:
            chunks = response.iter_bytes()
            assert next(chunks) == b"\n\n"
            has_seen_them.release()
            return json.loads(b"".join(chunks))

    internet.serve("api.deepseek.com", Slow)
    with session(*KEPT, "--max-output-tokens", 20).client() as client:
        assert ask(50)["choices"][0]["message"]["content"] == "An answer"
        cut = ask(None)
    assert ("choices" in cut, "--max-output-tokens" in cut["error"]["message"]) == (False, True)
    assert [each.outcome for each in read_run(tmp_path / "run").calls] == ["answered", "cut"]


def test_a_client_that_gives_the_proxy_a_whole_url_is_metered(session, internet, counted):
    internet.provider.script(Reply("Through."))
    command = session(*KEPT)
    sending = ["-H", f"Authorization: Bearer {KEY}", "--json", json.dumps(asking().body)]
    whole_url = ["--request-target", OPENAI + asking().path, "http://api.openai.com"]
    done = command.run("curl", "--proxy", command.environment["HTTPS_PROXY"], *sending, *whole_url)
    assert ("Through." in done.stdout, counted()) == (True, 1)
