"""Keeps a tool loop's replies and tool results in its run_dir, for later attempts."""

from __future__ import annotations

import os
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import astuple
from typing import Any, NamedTuple

import anyio.to_thread
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse

from gepa_stoppers import AsyncRun, read_run
from gepa_stoppers_calls import StepResult

from ._results import CANCELLED, TokenUsage


class Reply(NamedTuple):
    response: ModelResponse
    usage: TokenUsage
    """Failed attempts included."""
    reused: bool = False


class Checkpoints:
    """A later attempt goes through the same steps, and is given each finished call's result.

    A tool may have effects, so it is marked as begun before it is called, and never begun twice.
    """

    def __init__(self, run: AsyncRun, recorded: list[StepResult]) -> None:
        self._run = run
        self._recorded = deque(recorded)
        self._attempt = uuid.uuid4().hex

    @classmethod
    async def of(cls, run: AsyncRun, run_dir: str | os.PathLike[str]) -> Checkpoints:
        if not run.state.iteration:
            return cls(run, [])
        with anyio.CancelScope(shield=True):  # A run whose time is up still gets what it paid for.
            states = (await anyio.to_thread.run_sync(read_run, run_dir)).states
        return cls(run, [each for each in states if isinstance(each, StepResult)])

    async def reply(self, step: int, ask: Callable[[], Awaitable[Reply]], closing: bool) -> Reply:
        fresh: list[Reply] = []

        async def ask_and_keep() -> Any:
            fresh.append(reply := await ask())
            messages = ModelMessagesTypeAdapter.dump_python([reply.response], mode="json")
            return {"messages": messages, "usage": astuple(reply.usage)}

        key = ["final answer" if closing else "reply", step]
        kept = await self._run.once(key, ask_and_keep, evaluations=0, closing=closing)
        if fresh:
            return fresh[0]
        [response] = ModelMessagesTypeAdapter.validate_python(kept["messages"])
        assert isinstance(response, ModelResponse)
        return Reply(response, TokenUsage(*kept["usage"]), reused=True)

    async def begin(self, place: object) -> bool:
        """Mark a tool call as begun. False if an earlier attempt has begun it."""

        async def this_attempt() -> str:
            return self._attempt

        began_in = await self._run.once(["began", place], this_attempt, evaluations=0)
        return bool(began_in == self._attempt)

    async def result(self, place: object, call: Callable[[], Awaitable[str]] | None) -> str:
        """Make `call`, or reuse its result. With None, an earlier attempt began the call."""

        async def cut_off() -> str:
            return CANCELLED

        return str(await self._run.once(["result", place], call or cut_off, evaluations=0))

    def recorded(self, step: StepResult) -> StepResult | None:
        """The step as an earlier attempt recorded it, if one did."""
        while self._recorded:  # Passes over the final answers of attempts that were stopped.
            earlier = self._recorded.popleft()
            if _identity(earlier) == _identity(step):
                return earlier
        return None


def _identity(step: StepResult) -> object:
    return step.text, [call.id for call in step.tool_calls]
