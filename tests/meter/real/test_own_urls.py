"""`exec` holds programs that heed none of its base URLs."""

import os
import subprocess

import pytest

from gepa_stoppers import read_run
from tests.exec.real.internet import Internet
from tests.meter.provider import KEY, Reply
from tests.meter.real.launching import LIMITED, under_exec

PROGRAMS = {
    "with_own_url.py openrouter": ("openrouter.ai", 0.001),
    "with_own_url.py dotenv": ("llm.test", 0.001),
    "with_own_url.py azure": ("acme.openai.azure.com", 0.06),
    "with_own_url.py bedrock": ("bedrock-runtime.us-east-1.amazonaws.com", 0.03),
    "with_own_url.py claude_on_bedrock": ("bedrock-runtime.us-east-1.amazonaws.com", 0.03),
    "with_own_url.py vertex": ("aiplatform.googleapis.com", 0.004),
    "with_own_url.py requests": ("api.openai.com", 0.001),
    "with_own_url.cjs openai": ("api.openai.com", 0.001),
    "with_own_url.cjs anthropic": ("api.anthropic.com", 0.03),
    "with_own_url.cjs gemini": ("generativelanguage.googleapis.com", 0.004),
    "with_own_url.sh api.openai.com": ("api.openai.com", 0.001),
}
"""The host of each, and a budget that is worth about 40 calls.

Azure's is larger: until a reply shows a deployment's model, a call reserves at the highest price.
"""


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path) as internet:
        internet.provider.deployments["prod"] = "gpt-6.1-terra"
        internet.provider.script(Reply("word " * 40))
        yield internet


@pytest.fixture
def run(internet, tmp_path):
    def run(command):
        plain = {name: os.environ[name] for name in ("PATH", "NODE_PATH")} | {"HOME": str(tmp_path)}
        plain |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
        plain |= internet.environment()
        del plain["NODE_USE_ENV_PROXY"]  # It is for `exec` to set that.
        options = {"cwd": tmp_path, "env": plain, "capture_output": True, "text": True}
        return subprocess.run(command, check=False, **options)

    return run


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_budget_holds_and_is_mostly_spent(run, internet, tmp_path, program):
    (host, budget), provider = PROGRAMS[program], internet.provider
    if "dotenv" in program:
        (tmp_path / ".env").write_text(f"OPENAI_BASE_URL=https://{host}/v1\nOPENAI_API_KEY={KEY}")
    done = run(under_exec(f"{program} {KEY}", budget))
    print(f"Billed {provider.cost / budget:.1%} of the budget, in {provider.billed_calls} calls.")
    assert done.returncode == LIMITED, done.stderr
    assert 0.9 * budget <= provider.cost <= budget, done.stderr
    assert read_run(tmp_path / "run").result.cost == pytest.approx(provider.cost)
    assert set(internet.asked) == {host}
    streamed = {bool(it.body.get("stream")) or "stream" in it.path for it in provider.requests}
    assert streamed == {False, True}


def test_node_without_our_certificate_spends_nothing_and_is_told_why(run, internet):
    command = under_exec(f"with_own_url.cjs gemini {KEY}", 1)
    node = command.index("node")
    done = run([*command[:node], "env", f"NODE_EXTRA_CA_CERTS={internet.roots}", *command[node:]])
    assert (done.returncode, internet.asked) == (1, [])
    assert "did not accept exec's certificate for generativelanguage.googleapis.com" in done.stderr
