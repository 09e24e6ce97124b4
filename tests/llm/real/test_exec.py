"""`gepa-stoppers exec` counts the tokens that a real server counts."""

import os
import socket
import subprocess
import sys

import pytest

from gepa_stoppers import read_run
from tests.llm.real.server import serving

pytestmark = pytest.mark.timeout(600)

# It never asks for usage, takes for granted that each chunk has a choice, and goes on for ever.
PROGRAM = """
import itertools, sys
from openai import OpenAI

client, stream = OpenAI(), sys.argv[1] == "streamed"
for number in itertools.count():
    messages = [{"role": "user", "content": f"What is {number} squared?"}]
    reply = client.chat.completions.create(
        model="smollm2", messages=messages, max_tokens=3 + number % 4, stream=stream
    )
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    print(repr("".join(part.content or "" for part in parts)), flush=True)
"""
LIMIT = 450


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The server's count of prompt tokens leaves out those that it finds in its cache.
    with serving(port, tmp_path_factory.mktemp("llama") / "log", "--no-cache-prompt") as server:
        yield server


def tokens_served(server):
    return server.metric("prompt_tokens_total") + server.metric("tokens_predicted_total")


@pytest.mark.parametrize("style", ["whole", "streamed"])
def test_the_count_of_tokens_is_the_server_s_own(style, server, tmp_path):
    providers = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")
    environment = {
        name: text for name, text in os.environ.items() if not name.startswith(providers)
    }
    environment |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "unused"}
    environment |= dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], server.url)
    options = ["--stop", f"max_tokens={LIMIT}", "--run-dir", tmp_path]
    before = tokens_served(server)
    process = subprocess.run(
        ["gepa-stoppers", "exec", *options, "--", sys.executable, "-c", PROGRAM, style],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 124, process.stderr
    result, served = read_run(tmp_path).result, tokens_served(server) - before
    print(f"{result.total_evaluations} calls: we count {result.total_tokens}, and it {served}.")
    assert [cause.name for cause in result.stopped_by] == ["max_tokens"]
    assert result.total_evaluations == len(process.stdout.splitlines()) > 1
    assert result.total_tokens == served <= LIMIT
