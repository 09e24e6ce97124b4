"""ai-query's tool loop, on a model that calls one tool for ever."""

import asyncio
import contextlib
import signal
from collections.abc import Callable

import ai_query
from ai_query.model import LanguageModel
from ai_query.providers.base import BaseProvider
from ai_query.types import AbortController, AbortError, GenerateTextResult, ToolCall, Usage


async def run_steps(function: Callable[[], object], steps: int, **options: object) -> None:
    await ai_query.generate_text(
        model=LanguageModel(_Provider(), "fake"),
        prompt="Go on.",
        tools={"work": ai_query.tool(description="Works.")(function)},
        stop_when=ai_query.step_count_is(steps),
        **options,
    )


def run_until_sigterm(function: Callable[[], object]) -> None:
    async def main() -> None:
        controller = AbortController()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, controller.abort)
        with contextlib.suppress(AbortError):
            await run_steps(function, 1, signal=controller.signal)

    asyncio.run(main())


class _Provider(BaseProvider):
    name = "fake"

    async def generate(self, *, messages, **options):
        call = ToolCall(id=f"call-{len(messages)}", name="work", arguments={})
        usage = Usage(input_tokens=10, output_tokens=5, total_tokens=15)
        return GenerateTextResult(text="", usage=usage, response={"tool_calls": [call]})

    async def stream(self, **options):
        raise NotImplementedError
