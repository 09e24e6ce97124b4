"""Makes each request of Google ADK to a model a step of the meter."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse

from gepa_stoppers import ToolCall, ToolResult

from .._meter import HostMeter, Part, Patch, name_of, report


async def _generate(
    meter: HostMeter, generate: Any, model: BaseLlm, llm_request: LlmRequest, *args: Any, **kw: Any
) -> AsyncIterator[LlmResponse]:
    config = llm_request.config
    declared = (
        it
        for tool in config.tools or ()
        for it in getattr(tool, "function_declarations", None) or ()
    )
    tools = (
        (it.name, it.description, it.parameters_json_schema or str(it.parameters))
        for it in declared
    )
    parts, cap = _parts(llm_request), config.max_output_tokens
    with ADK_CALLS.using(None):
        async with meter.step_for(model, name_of(model), parts, tools, cap) as step:
            config.max_output_tokens = step.cap or cap
            # ADK runs a reply's tools while this waits at a `yield`, and they are not this step.
            replies = [each async for each in generate(llm_request, *args, **kw)]
            if used := replies and replies[-1].usage_metadata:
                # Only some models count their reasoning among the candidates, so go by the total.
                read = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
                written = max(
                    used.candidates_token_count or 0, (used.total_token_count or 0) - read
                )
                report(step, read, written, used.cached_content_token_count)
    for reply in replies:
        yield reply


def _parts(request: LlmRequest) -> Iterator[Part]:
    yield "system", request.config.system_instruction
    for content in request.contents:
        role = "assistant" if content.role == "model" else "user"
        for part in content.parts or ():
            if call := part.function_call:
                yield role, ToolCall(call.id or "", call.name or "", call.args or {})
            elif result := part.function_response:
                yield role, ToolResult(result.id or "", result.name or "", str(result.response))
            else:
                yield role, part if part.text is None else part.text


ADK_CALLS = Patch(BaseLlm, generate_content_async=_generate)
