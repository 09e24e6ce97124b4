import json
import os
import subprocess
import sys
from pathlib import Path

from tests.meter.provider import Reply
from tests.samples import ROOT, run_samples, samples

ENV = {**os.environ, "PYTHONPATH": str(ROOT)}

BRIDGES = """
import agents
from tests.bridges.real import agent_hosts, optimizer_hosts as hosts
from tests.bridges.real.adk_agent import EXAMPLES as labelled, Adk, Reflection, Scorer

seed, trainset = {"instruction": hosts.SEED}, hosts.ROWS
adapter = hosts.Adapter(hosts.Problem())

def work(step: int) -> str:
    "Works."
    return "worked"

Script = agent_hosts.Script
model, _, tools = agent_hosts.ai_query_arguments(Script()).values()
pydantic_model = agent_hosts.pydantic_model(Script())
openai_model, openai_tools = agent_hosts.OpenAIModel(Script()), [agents.function_tool(work)]
chat_model = agent_hosts.ChatModel(script=Script())
llm_agent, propose = (adk := Adk()).agent, adk.propose
reflection_model, scorer = Reflection(), Scorer()
"""

MIGRATION = """
import itertools
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from tests.bridges.real.adk_agent import EXAMPLES as trainset, Adk

agent, scorer = Adk().agent, lambda output, example: 0.5
model, levels = TestModel(), itertools.count(2)
reflection_model = FunctionModel(lambda *_: ModelResponse([TextPart(f"level={next(levels)}")]))
"""


def test_the_bridges_page(tmp_path):
    output = run_samples("docs/bridges.md", tmp_path, prelude=BRIDGES, env=ENV)

    stopped = [line for line in output.splitlines() if "12 of 12 evaluations used" in line]
    assert len(stopped) == 5  # The samples that print the reason.


def test_the_migration_page(tmp_path):
    output = run_samples("docs/migration.md", tmp_path, prelude=MIGRATION, env=ENV)

    assert output.splitlines()[-2:] == [
        "MaxEvaluationsStopper: 9 of 9 evaluations used",
        "has_tool_call: finish was called",
    ]


def routing(request):
    """Knows the teams only once a reflection has named them."""
    text, rule = request.raw.decode(), "Choose billing or shipping."
    if request.body["model"] == "gpt-6.1-terra":
        if "<new_instruction>" in text:
            return Reply(f"<new_instruction>{rule}</new_instruction>")
        is_dspys = "new_instruction" in text
        return Reply(json.dumps({"new_instruction": rule}) if is_dspys else f"```\n{rule}\n```")
    team = "sales" if rule not in text else "billing" if "charged" in text else "shipping"
    thoughts = "".join(f"<{tag}>Hm.</{tag}>" for tag in ("plan", "reasoning") if f"<{tag}>" in text)
    return Reply(f"{thoughts}<team>{team}</team>" if "<team>" in text else team)


def test_the_dspy_page(tmp_path, provider):
    provider.respond = routing
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "DSPY_CACHEDIR": str(tmp_path / "cache")}

    output = run_samples("docs/guides/limit-dspy-or-gepa.md", tmp_path, env=env)
    commands = "".join(
        each.text for each in samples("docs/guides/limit-dspy-or-gepa.md") if each.language == "sh"
    )
    env["DSPY_CACHEDIR"] = str(tmp_path / "another cache")
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stderr
    assert output.count("score_threshold: ") == output.count("perfect") == 1
    assert {"Choose billing or shipping.", "0% to 100% on the test"} <= set(output.splitlines())
    assert "Choose billing or shipping." in done.stdout
    for saved in ("optimized.json", "best.json", "evolved.json"):
        assert "Choose billing or shipping." in (tmp_path / saved).read_text(encoding="utf-8")
