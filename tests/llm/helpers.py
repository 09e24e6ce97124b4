import itertools

import anyio
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from gepa_stoppers import Stopper
from gepa_stoppers_llm import Field, Model, generate_text, stream_text, tool

STORY = " ".join(f"word{number}" for number in range(20))


@tool(description="Add two numbers")
async def add(a: int = Field(description="The first"), b: int = Field(1, description="The other")):
    return a + b


async def streamed(*args, **options):
    """`generate_text` by way of `stream_text`."""
    stream = stream_text(*args, **options)
    text = "".join([each async for each in stream])
    result = await stream.result()
    assert text == "".join(step.text for step in result.steps)
    return result


BOTH_WAYS = [generate_text, streamed]


def fired(result):
    return [cause.name for cause in result.stopped_by]


class Switch(Stopper):
    """A live stopper that a test turns on."""

    live = True

    def __init__(self, grace=0):
        self.grace = grace
        self.on = False

    def __call__(self, state):
        return self.on

    async def hang(self):
        self.on = True
        await anyio.sleep_forever()


def scripted(*replies, prices=None):
    """A model in this process. A reply is text or (tool, arguments) pairs. The last repeats."""
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))

    async def respond(messages, info):
        reply = next(remaining)
        parts = [TextPart(reply)] if isinstance(reply, str) else [ToolCallPart(*c) for c in reply]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=90, output_tokens=10))

    return Model(FunctionModel(respond), prices=prices)


def results_of(step):
    return [each.result for each in step.tool_results]
