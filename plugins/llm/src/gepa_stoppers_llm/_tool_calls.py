"""Runs the tool calls of one reply, so that each has a result whatever happens."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import anyio
from pydantic import ValidationError
from pydantic_ai.messages import ModelResponse, ToolCallPart

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    JournalError,
    StopperError,
    ToolCall,
    ToolResult,
)
from gepa_stoppers_calls import SKIPPED

from ._checkpoints import Checkpoints
from ._results import CANCELLED
from ._text import as_text
from ._tools import Tool

_CUT_OFF = "Error: the reply reached its length limit in this call, so the tool was not called."


class ToolCalls:
    def __init__(
        self,
        reply: ModelResponse,
        tools: Mapping[str, Tool],
        step: int,
        checkpoints: Checkpoints | None,
        clip: Callable[[str], str],
    ) -> None:
        self._step = step
        self._clip = clip
        self._checkpoints = checkpoints
        self._parts = reply.tool_calls
        self._tools = tools
        self._texts = [SKIPPED] * len(self._parts)
        self._runnable = len(self._parts)
        self._errors: list[BaseException] = []
        if reply.finish_reason == "length" and self._parts:
            # What is left of its arguments may be valid, and yet not what the model meant.
            self._texts[-1] = _CUT_OFF
            self._runnable -= 1

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(part.tool_call_id, part.tool_name, part.args_as_dict()) for part in self._parts
        )

    @property
    def results(self) -> tuple[ToolResult, ...]:
        return tuple(
            ToolResult(part.tool_call_id, part.tool_name, text)
            for part, text in zip(self._parts, self._texts, strict=True)
        )

    async def perform(self, run: AsyncRun) -> None:
        """Run them all at once. Only a stop, or an error that is about the run, is raised."""
        async with anyio.create_task_group() as group:
            for index in range(self._runnable):
                group.start_soon(self._perform_one, run, index, group.cancel_scope)
        if self._errors:
            raise self._errors[0]

    async def _perform_one(self, run: AsyncRun, index: int, others: anyio.CancelScope) -> None:
        try:
            if not run.poll():
                async with run.work(evaluations=0):
                    await self._call(run, index)
            elif self._checkpoints:
                # Unless an earlier attempt made the call, this leaves the step for a later one.
                await self._call(run, index)
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:  # The task group would wrap it in an ExceptionGroup.
            self._errors.append(error)
            others.cancel()

    async def _call(self, run: AsyncRun, index: int) -> None:
        answer, place = partial(self._answer, run, self._parts[index]), [self._step, index]
        if checkpoints := self._checkpoints:
            is_new = await checkpoints.begin(place)
            answer = partial(checkpoints.result, place, answer if is_new else None)
        self._texts[index] = CANCELLED
        self._texts[index] = await answer()

    async def _answer(self, run: AsyncRun, call: ToolCallPart) -> str:
        tool = self._tools.get(call.tool_name)
        if tool is None:
            known = ", ".join(self._tools) or "none"
            return f"Error: there is no tool named {call.tool_name!r}. The tools are: {known}."
        try:
            try:
                arguments = tool.parse(as_text(call.args or {}))
            except ValidationError as error:
                return f"Error: invalid arguments. {_problems(error)}"
            return self._clip(as_text(await run.call(tool.function, **arguments)))
        except (ConfigurationError, JournalError, StopperError):
            raise
        except Exception as error:
            return self._clip(f"Error: {type(error).__name__}: {error}")


def _problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        for problem in error.errors()
    )
