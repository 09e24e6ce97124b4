"""Asks an agent one question, and reads what it did."""

from __future__ import annotations

from contextlib import aclosing
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part

_NAME = "gepa_stoppers"


async def ask(agent: BaseAgent, text: str, state: dict[str, Any] | None = None) -> list[Event]:
    """In a new session."""
    # The runner is not closed, as that would close toolsets which other evaluations are using.
    runner = InMemoryRunner(agent, app_name=_NAME)
    session = await runner.session_service.create_session(
        app_name=_NAME, user_id=_NAME, state=state
    )
    message = Content(role="user", parts=[Part(text=text)])
    events = runner.run_async(user_id=_NAME, session_id=session.id, new_message=message)
    async with aclosing(events):
        return [event async for event in events]


def answer_in(events: list[Event]) -> str:
    """ADK reports a model's failure as an event, which must not be scored as an empty answer."""
    last = next((each for each in reversed(events) if each.content or each.error_code), None)
    if last is not None and last.content is None:
        raise RuntimeError(f"the agent failed: {last.error_code}: {last.error_message}")
    parts = (last and last.content and last.content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def tool_calls_in(events: list[Event]) -> list[dict[str, object]] | None:
    results = {each.id: each.response for e in events for each in e.get_function_responses()}
    return [
        {"tool": call.name, "arguments": call.args, "result": results.get(call.id)}
        for event in events
        for call in event.get_function_calls()
    ] or None
