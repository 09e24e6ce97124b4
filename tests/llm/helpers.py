import itertools

import anyio
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from gepa_stoppers import Stopper
from gepa_stoppers_llm import (
    Field,
    Model,
    anthropic,
    generate_text,
    google,
    openai,
    stream_text,
    tool,
)
from tests.meter.provider import KEY, Provider
from tests.meter.wire import chat, gemini, messages

STORY = " ".join(f"word{number}" for number in range(20))
MODELS = {
    "openai": (openai, "gpt-4o-mini", chat, "/v1"),
    "anthropic": (anthropic, "claude-sonnet-4-6", messages, ""),
    "google": (google, "gemini-2.5-flash", gemini, ""),
}


class Vendor(Provider):
    """The fake provider, with a model of one vendor's that is pointed at it."""

    def __init__(self, name, port=0):
        super().__init__(port)
        self.checks_tools = True
        self._helper, self.model_name, self.wire, self._version = MODELS[name]

    @property
    def base_url(self):
        return self.url + self._version

    @property
    def bodies(self):
        """Of its calls, which a request to count tokens is not."""
        return [each.body for each in self.requests if "count" not in each.path]

    @property
    def caps(self):
        return [self.wire.cap(body)[1] for body in self.bodies]

    def model(self, name=None, **options):
        defaults = {"base_url": self.base_url, "api_key": KEY, "retry_delay": 0.001}
        return self._helper(name or self.model_name, **defaults | options)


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

    async def respond(conversation, info):
        reply = next(remaining)
        parts = [TextPart(reply)] if isinstance(reply, str) else [ToolCallPart(*c) for c in reply]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=90, output_tokens=10))

    return Model(FunctionModel(respond), prices=prices)


def results_of(step):
    return [each.result for each in step.tool_results]


class Calls:
    """An observer that keeps each call's record."""

    def __init__(self):
        self.records = []

    def on_call(self, call):
        self.records.append(call)
