import os

from tests.samples import ROOT, run_samples

ENV = {**os.environ, "PYTHONPATH": str(ROOT)}

BRIDGES = """
import agents, dspy
from tests.bridges.real import agent_hosts, optimizer_hosts as hosts
from tests.bridges.real.adk_agent import EXAMPLES as labelled, Adk, Reflection, Scorer

seed, trainset = {"instruction": hosts.SEED}, hosts.ROWS
adapter = hosts.Adapter(hosts.Problem())
program, metric, examples = hosts.dspy_parts(hosts.Problem())
dspy.configure(lm=(lm := hosts.dspy_lm(hosts.Engine(0.01))))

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
        "MaxEvaluationsStopper: 10 of 10 evaluations used",
        "has_tool_call: finish was called",
    ]
