"""A policy as middleware of LangChain's `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from gepa_stoppers import ToolCall, ToolResult
from gepa_stoppers_meter import Step

from ._extras import needs_extra

with needs_extra("langchain"):
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ModelRequest,
        ModelResponse,
        ToolCallRequest,
    )
    from langchain.messages import AIMessage, ToolMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool

    from ._agent import UNFINISHED, BlockBridge
    from ._meter import Part, name_of, report

__all__ = ["Bridge"]

_Reply = ModelResponse[Any]


class Bridge(BlockBridge, AgentMiddleware[AgentState[Any], Any, Any]):
    """`create_agent(model, tools, middleware=[stop])`, then `with stop: agent.invoke(...)`

    A stopped run ends with an `AIMessage` that gives the reason. `ainvoke` takes `async with`.
    """

    _kind = "LangChain run"
    _how_to_attach = "give create_agent middleware=[stop]"

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], _Reply]
    ) -> _Reply | AIMessage:
        def send(request: ModelRequest[Any]) -> _Reply:
            with self._step(request) as step:
                return _reported(step, handler(_capped(request, step)))

        self._record_results(request.state["messages"])
        admitted = self._session.admit_sync()
        return self._record_reply(self._session.perform_sync(send, request) if admitted else None)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[_Reply]]
    ) -> _Reply | AIMessage:
        async def send(request: ModelRequest[Any]) -> _Reply:
            async with self._step(request) as step:
                return _reported(step, await handler(_capped(request, step)))

        self._record_results(request.state["messages"])
        admitted = await self._session.admit()
        return self._record_reply(await self._session.perform(send, request) if admitted else None)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        done = self._session.perform_sync(handler, request)
        return done[0] if done else _unfinished(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        done = await self._session.perform(handler, request)
        return done[0] if done else _unfinished(request)

    def after_agent(self, state: AgentState[Any], runtime: Any) -> None:
        self._record_results(state["messages"])

    def _step(self, request: ModelRequest[Any]) -> Step:
        model = request.model
        functions = (convert_to_openai_tool(each).get("function") for each in request.tools)
        tools = (
            (it["name"], it.get("description"), it.get("parameters")) for it in functions if it
        )
        cap = request.model_settings.get("max_tokens") or getattr(model, "max_tokens", None)
        return self._meter.step_for(model, name_of(model), _parts(request), tools, cap)

    def _record_reply(self, done: tuple[_Reply] | None) -> _Reply | AIMessage:
        if done is None:
            return AIMessage(
                self._session.stop_message
            )  # A reply without tool calls ends the graph.
        reply = _message(done[0])
        calls = (ToolCall(it["id"] or "", it["name"], it["args"]) for it in reply.tool_calls)
        self._session.replied(reply.text, calls)
        return done[0]

    def _record_results(self, messages: Iterable[object]) -> None:
        session = self._session
        for message in messages:
            if isinstance(message, ToolMessage):
                session.answered(
                    message.tool_call_id, message.text, failed=message.status == "error"
                )


def _capped(request: ModelRequest[Any], step: Step) -> ModelRequest[Any]:
    """LangChain has no common name for a cap, so only a model that has this one is given it."""
    if not (step.cap and hasattr(request.model, "max_tokens")):
        return request
    return request.override(model_settings=request.model_settings | {"max_tokens": step.cap})


def _reported(step: Step, response: _Reply) -> _Reply:
    used: Any = _message(response).usage_metadata or {}
    if used.get("total_cost") == 0:  # The mark of LangChain's cache.
        step.report_no_call()
    cached = used.get("input_token_details", {}).get("cache_read")
    report(step, used.get("input_tokens"), used.get("output_tokens"), cached)
    return response


def _message(response: _Reply) -> AIMessage:
    return next(each for each in response.result if isinstance(each, AIMessage))


def _parts(request: ModelRequest[Any]) -> Iterator[Part]:
    yield "system", request.system_prompt
    for message in request.messages:
        role = {"ai": "assistant", "system": "system"}.get(message.type, "user")
        if isinstance(message, ToolMessage):
            yield role, ToolResult(message.tool_call_id, "", str(message.content))
            continue
        for block in message.content_blocks:
            if block["type"] == "tool_call":
                yield role, ToolCall(block["id"] or "", block["name"], block["args"])
            else:
                yield role, block.get("text", block.get("reasoning", block))


def _unfinished(request: ToolCallRequest) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(UNFINISHED, tool_call_id=call["id"], name=call["name"], status="error")
