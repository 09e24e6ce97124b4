"""The llm plugin's tool loop, on a model that calls one tool for ever."""

from collections.abc import Callable

from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from gepa_stoppers_llm import generate_text, step_count_is, tool


async def run_steps(function: Callable[[], object], steps: int) -> None:
    await generate_text(
        _Model(),
        "Go on.",
        tools={"work": tool(description="Works.")(function)},
        stop_when=step_count_is(steps),
    )


class _Model(Model):
    """Unlike pydantic-ai's own fakes, and any real client, it never reads the conversation."""

    model_name = system = "fake"

    async def request(self, messages, model_settings, model_request_parameters):
        call = ToolCallPart("work", {}, f"call-{len(messages)}")
        return ModelResponse([call], usage=RequestUsage(input_tokens=10, output_tokens=5))
