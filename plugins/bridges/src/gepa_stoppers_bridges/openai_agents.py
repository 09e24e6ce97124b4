"""A policy as the run hooks and the tool use behaviour of the OpenAI Agents SDK."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, cast

from gepa_stoppers import ConfigurationError, Stopped, ToolCall, ToolResult
from gepa_stoppers_meter import Step

from ._extras import needs_extra

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        FunctionToolResult,
        ItemHelpers,
        MaxTurnsExceeded,
        Model,
        ModelResponse,
        RunContextWrapper,
        RunErrorDetails,
        Tool,
        ToolsToFinalOutputResult,
        default_tool_error_function,
    )
    from agents.lifecycle import RunHooksBase
    from agents.tool_context import ToolContext

    from ._agent import AgentSession, BlockBridge
    from ._meter import HostMeter, Part, Patch, name_of, report

__all__ = ["Bridge"]

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools")


class _Session(AgentSession):
    so_far: RunErrorDetails | None = None
    """The SDK attaches this only to its own errors, which the meter's refusal is not."""


class Bridge(BlockBridge, RunHooksBase[Any, Agent[Any]]):
    """`Agent(..., tool_use_behavior=stop)`, then `async with stop: Runner.run(..., hooks=stop)`

    The SDK can return early only after function tools, with the reason as its `final_output`.
    A stop anywhere else raises `MaxTurnsExceeded`, whose `run_data` has the run so far.
    """

    _kind = "OpenAI Agents run"
    _how_to_attach = "give the Runner hooks=stop"
    _session_type = _Session
    _stop_error = MaxTurnsExceeded
    _wraps_tools = False

    async def __call__(
        self, context: RunContextWrapper[Any], results: list[FunctionToolResult]
    ) -> ToolsToFinalOutputResult:
        session = self._session
        if not session.run.state.total_evaluations:
            raise ConfigurationError("the policy sees no model calls: give the Runner hooks=stop")
        _end_step(session, context, [it.run_item.to_input_item() for it in results if it.run_item])
        if await session.should_stop():
            return ToolsToFinalOutputResult(True, session.stop_message)
        return ToolsToFinalOutputResult(False)

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        session = self._session
        if not isinstance(context, ToolContext):
            same_run = session.so_far and session.so_far.context_wrapper is context
            replies = session.so_far.raw_responses if session.so_far and same_run else []
            session.so_far = RunErrorDetails(list(input_items), [], replies, agent, context, [], [])
        _end_step(session, context, input_items)
        if not await session.admit():
            raise MaxTurnsExceeded(session.stop_message)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        session = self._session
        if session.so_far and session.so_far.context_wrapper is context:
            session.so_far.raw_responses.append(response)
        text = "".join(ItemHelpers.extract_last_text(item) or "" for item in response.output)
        calls = (
            _tool_call(item.call_id, item.name, item.arguments)
            for item in response.output
            if item.type == "function_call"
        )
        session.replied(context, text, calls)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if isinstance(context, ToolContext):
            # The SDK turns a tool's exception into this text, and marks it in no other way.
            failure = default_tool_error_function(context, Exception())
            failed = isinstance(result, str) and result.startswith(failure)
            self._session.answered(None, context.tool_call_id, result, failed=failed)

    @property
    def _session(self) -> _Session:
        return cast(_Session, super()._session)

    @contextmanager
    def _hosting(self, session: AgentSession) -> Iterator[None]:
        run = cast(_Session, session)
        with super()._hosting(run), _OPENAI_CALLS.using(self._meter):
            try:
                yield
            except Stopped:
                if run.so_far is None:
                    raise
                with run.holding():
                    raise
                error = MaxTurnsExceeded(run.stop_message)
                error.run_data = run.so_far
                raise error from None


def _end_step(session: AgentSession, context: object, items: list[Any]) -> None:
    """Some calls never reach `on_tool_end`, such as a handoff. Their answers are in the items."""
    for item in reversed(items):
        if item.get("type") == "function_call_output":
            session.answered(context, item["call_id"], item["output"])
    session.end_step(context)


def _tool_call(id: str, name: str, arguments: str) -> ToolCall:
    """A model may write anything as the arguments."""
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError:
        parsed = None
    return ToolCall(id, name, parsed if isinstance(parsed, dict) else {"INVALID_JSON": arguments})


async def _get(meter: HostMeter, get: Any, model: Model, /, *args: Any, **kwargs: Any) -> Any:
    async with _sending(meter, get, model, args, kwargs) as (step, sent):
        response = await sent
        _report(step, response.usage)
    return response


async def _stream(
    meter: HostMeter, stream: Any, model: Model, /, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    async with _sending(meter, stream, model, args, kwargs) as (step, events), aclosing(events):
        async for event in events:
            if used := getattr(getattr(event, "response", None), "usage", None):
                _report(step, used)
            yield event


@asynccontextmanager
async def _sending(
    meter: HostMeter, send: Any, model: Model, args: Any, kwargs: Any
) -> AsyncIterator[tuple[Step, Any]]:
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    system, items, settings, tools = (given[name] for name in _PARAMETERS)
    functions = (it for it in tools if isinstance(it, FunctionTool))
    tools = ((it.name, it.description, it.params_json_schema) for it in functions)
    step = meter.step_for(model, name_of(model), _parts(system, items), tools, settings.max_tokens)
    with _OPENAI_CALLS.using(None):
        async with step:
            capped = replace(settings, max_tokens=step.cap) if step.cap else settings
            if "model_settings" in kwargs:
                yield step, send(*args, **kwargs | {"model_settings": capped})
            else:
                yield step, send(system, items, capped, *args[3:], **kwargs)


def _report(step: Step, used: Any) -> None:
    report(step, used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens)


def _parts(system: str | None, given: Any) -> Iterator[Part]:
    yield "system", system
    items: Any = ItemHelpers.input_to_new_input_list(given)
    for item in items:
        if item.get("type") == "function_call":
            yield "assistant", _tool_call(item["call_id"], item["name"], item["arguments"])
        elif item.get("type") == "function_call_output":
            yield "tool", ToolResult(item["call_id"], "", str(item["output"]))
        elif isinstance(content := item.get("content") or str(item), str):
            yield item.get("role", "assistant"), content
        else:
            yield from ((item.get("role", "assistant"), it.get("text", it)) for it in content)


# The SDK runs each hook in a task of its own, so no hook can be around a request to the model.
_OPENAI_CALLS = Patch(Model, get_response=_get, stream_response=_stream)
