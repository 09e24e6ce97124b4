"""A Google ADK agent, on a model in this process."""

from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types

from gepa_stoppers_bridges.adk import AgentTask
from tests.bridges.real.optimizer_hosts import ROWS, SEED, level

EXAMPLES = [{"input": row, "expected": "3"} for row in ROWS]


class Scorer:
    """One written for gepa-adk."""

    def score(self, input_text, output, expected=None):
        return min(1, int(output) / int(expected)), {"feedback": f"{input_text}: higher"}

    async def async_score(self, input_text, output, expected=None):
        return self.score(input_text, output, expected)


class Reflection(BaseLlm):
    model: str = "home-made"
    level: int = 1

    async def generate_content_async(self, llm_request, stream=False):
        self.level += 1
        yield LlmResponse(content=types.ModelContent(f"level={self.level}"))


class Model(BaseLlm):
    """Calls a tool, and then answers with the level in its instruction."""

    model: str = "home-made"
    requests: Any

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        if llm_request.contents[-1].parts[0].function_response:
            part = types.Part(text=str(level(llm_request.config.system_instruction)))
        else:
            part = types.Part.from_function_call(name="look_up", args={"word": "level"})
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=10, candidates_token_count=2, total_token_count=15
        )
        yield LlmResponse(content=types.Content(role="model", parts=[part]), usage_metadata=usage)


class Critic(BaseLlm):
    model: str = "home-made"
    reply: str
    requests: Any

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=90, candidates_token_count=10, total_token_count=100
        )
        yield LlmResponse(content=types.ModelContent(self.reply), usage_metadata=usage)


def look_up(word: str) -> dict:
    """Looks a word up."""
    return {"found": word}


class Adk:
    def __init__(self, **options):
        self.requests, self.trials = [], []
        model = Model(requests=self.requests)
        self.agent = LlmAgent(name="solver", model=model, instruction=SEED, tools=[look_up])
        options.setdefault("scorer", lambda output, example: int(output) / 10)
        self.task = AgentTask(self.agent, propose=self.propose, **options)

    def propose(self, component, candidate, trials):
        self.trials += trials
        return f"level={level(candidate[component]) + 1}"
