"""A policy as middleware of LangChain's `create_agent`."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from typing import Annotated, Any, NotRequired

from gepa_stoppers import Stopped, ToolCall, ToolResult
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
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain.messages import AIMessage, ToolMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.pregel import Pregel

    from ._agent import UNFINISHED, AgentSession, BlockBridge
    from ._meter import Part, Patch, name_of, report

__all__ = ["Bridge"]

_Reply = ModelResponse[Any]
_RUN = "gepa_stoppers_run"


class _State(AgentState[Any]):
    gepa_stoppers_run: NotRequired[Annotated[str, PrivateStateAttr]]
    """Tells the runs in one block apart. A run that is resumed after an interrupt keeps it."""


class Bridge(BlockBridge, AgentMiddleware[_State, Any, Any]):
    """`create_agent(model, tools, middleware=[stop])`, then `with stop: agent.invoke(...)`

    A stopped run ends with an `AIMessage` that gives the reason. `ainvoke` takes `async with`.
    """

    _kind = "LangChain run"
    _how_to_attach = "give create_agent middleware=[stop]"
    state_schema = _State

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return {_RUN: uuid.uuid4().hex}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], _Reply]
    ) -> _Reply | AIMessage:
        def send(request: ModelRequest[Any]) -> _Reply:
            with self._step(request) as step:
                return _reported(step, handler(_capped(request, step)))

        self._end_step(request.state)
        admitted = self._session.admit_sync()
        done = self._session.perform_sync(send, request) if admitted else None
        return self._record_reply(request, done)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[_Reply]]
    ) -> _Reply | AIMessage:
        async def send(request: ModelRequest[Any]) -> _Reply:
            async with self._step(request) as step:
                return _reported(step, await handler(_capped(request, step)))

        self._end_step(request.state)
        admitted = await self._session.admit()
        done = await self._session.perform(send, request) if admitted else None
        return self._record_reply(request, done)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        done = self._session.perform_sync(handler, request)
        return done[0] if done else _unfinished(request.tool_call)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        done = await self._session.perform(handler, request)
        return done[0] if done else _unfinished(request.tool_call)

    def after_agent(self, state: _State, runtime: Any) -> None:
        self._end_step(state)

    @contextmanager
    def _hosting(self, session: AgentSession) -> Iterator[None]:
        with super()._hosting(session), _GRAPHS.using(self):
            yield

    def _step(self, request: ModelRequest[Any]) -> Step:
        model = request.model
        functions = (convert_to_openai_tool(each).get("function") for each in request.tools)
        tools = (
            (it["name"], it.get("description"), it.get("parameters")) for it in functions if it
        )
        cap = request.model_settings.get("max_tokens") or getattr(model, "max_tokens", None)
        return self._meter.step_for(model, name_of(model), _parts(request), tools, cap)

    def _record_reply(
        self, request: ModelRequest[Any], done: tuple[_Reply] | None
    ) -> _Reply | AIMessage:
        if done is None:  # A reply without tool calls ends the graph.
            return AIMessage(self._session.stop_message)
        reply = _message(done[0])
        calls = (ToolCall(it["id"] or "", it["name"], it["args"]) for it in reply.tool_calls)
        self._session.replied(request.state.get(_RUN), reply.text, calls)
        return done[0]

    def _end_step(self, state: Mapping[str, Any]) -> None:
        self._record_results(state)
        self._session.end_step(state.get(_RUN))

    def _record_results(self, state: Mapping[str, Any]) -> None:
        _, answers = _last_step(state["messages"])
        for message in answers:
            failed = message.status == "error"
            self._session.answered(
                state.get(_RUN), message.tool_call_id, _text(message), failed=failed
            )

    def _end_graph(self, graph: Any, chunk: object, stop: Stopped) -> None:
        """Makes a chunk of the graph's state its last, or else lets the stop leave the block."""
        state = _state_in(chunk)
        if state is None or f"{self.name}.after_agent" not in graph.nodes:
            raise stop
        with self._session.holding():
            raise stop
        self._record_results(state)
        calls, answers = _last_step(messages := state["messages"])
        answered = {each.tool_call_id for each in answers}
        unfinished = (_unfinished(call) for call in calls if call["id"] not in answered)
        state["messages"] = [*messages, *unfinished, AIMessage(self._session.stop_message)]


def _stream(bridge: Bridge, stream: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    last = None
    try:
        with closing(stream(*args, **kwargs)) as chunks:
            for chunk in chunks:
                last = chunk if _state_in(chunk) else last
                yield chunk
    except Stopped as stop:
        bridge._end_graph(graph, last, stop)
        yield last


async def _astream(
    bridge: Bridge, stream: Any, graph: Any, /, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    last = None
    try:
        async with aclosing(stream(*args, **kwargs)) as chunks:
            async for chunk in chunks:
                last = chunk if _state_in(chunk) else last
                yield chunk
    except Stopped as stop:
        bridge._end_graph(graph, last, stop)
        yield last


def _state_in(chunk: object) -> dict[str, Any] | None:
    """The forms in which a graph streams its own state."""
    match chunk:
        case ("values", state) | {"type": "values", "ns": (), "data": state} | state:
            return state if isinstance(state, dict) and "messages" in state else None


def _last_step(messages: list[object]) -> tuple[list[Any], list[ToolMessage]]:
    """The last tool calls, and the answers that they have."""
    answers: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage) and message.tool_calls:
            return message.tool_calls, answers
        if isinstance(message, ToolMessage):
            answers.append(message)
    return [], answers


def _text(message: ToolMessage) -> str:
    """With a digest of each image or file, so that different ones are different results."""
    text = str(message.text)
    for block in message.content_blocks:
        if block["type"] != "text":
            content = repr({**block, "id": None})  # LangChain makes up a new id for each block.
            text += f"[{block['type']} {hashlib.sha256(content.encode()).hexdigest()[:16]}]"
    return text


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


def _unfinished(call: Mapping[str, Any]) -> ToolMessage:
    return ToolMessage(UNFINISHED, tool_call_id=call["id"], name=call["name"], status="error")


# Other middleware may call a model too, as to summarize. No hook is around those calls, so a stop
# that refuses one is caught in the graph's stream, which `invoke` also reads.
_GRAPHS = Patch(Pregel, stream=_stream, astream=_astream)
