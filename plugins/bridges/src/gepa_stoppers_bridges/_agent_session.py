"""An agent framework's run, as the steps that the tool loop's stoppers read."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gepa_stoppers import AsyncRun, ConfigurationError, StopperState, SyncRun, ToolCall, ToolResult
from gepa_stoppers_calls import StepResult

from ._session import Session

A = TypeVar("A")
T = TypeVar("T")

UNFINISHED = "Error: the run stopped before this call finished. It may have had part of its effect."


@dataclass(eq=False)
class _Step:
    text: str
    calls: tuple[ToolCall, ...]
    answers: dict[str, str] = field(default_factory=dict)

    @property
    def is_answered(self) -> bool:
        return all(call.id in self.answers for call in self.calls)

    def view(self, state: StopperState) -> StepResult:
        results = (
            ToolResult(call.id, call.name, self.answers.get(call.id, "")) for call in self.calls
        )
        return StepResult(
            **vars(state), text=self.text, tool_calls=self.calls, tool_results=tuple(results)
        )


class AgentSession(Session[SyncRun | AsyncRun]):
    """A step is a reply and its tool calls. It is recorded before the next one is admitted.

    The async methods serve both forms of the block. The `_sync` ones serve only a plain `with`.
    """

    block: Any
    """The exit stack whose closing ends this run."""

    def __init__(self) -> None:
        super().__init__()
        self.was_asked = False
        self._steps: list[_Step] = []
        self._has_runs_at_once = False
        self._lock = threading.Lock()

    def replied(self, text: str, calls: Iterable[ToolCall]) -> None:
        with self._lock:
            self._has_runs_at_once |= bool(self._steps)
            self._steps.append(_Step(text, tuple(calls)))

    def answered(self, call_id: str, result: object, *, failed: bool = False) -> None:
        text = str(result)
        if failed and not text.startswith("Error:"):
            text = f"Error: {text}"
        for step in self._steps.copy():
            if any(call.id == call_id for call in step.calls):
                step.answers[call_id] = text

    async def record(self, *, last: bool = False) -> None:
        with self.holding():
            for step in self._ended_steps(last):
                if inspect.isawaitable(recording := self.run.record(view=step.view)):
                    await recording

    def record_sync(self, *, last: bool = False) -> None:
        with self.holding():
            for step in self._ended_steps(last):
                self.run.record(view=step.view)

    async def should_stop(self) -> bool:
        """For a host that can end cleanly after a step, but not before the next."""
        await self.record()
        self.halted |= self.run.poll()
        return self.halted

    async def admit(self) -> bool:
        """Whether the host may take its next step, which is then counted."""
        if isinstance(self.run, SyncRun):
            return self.admit_sync()
        self.was_asked = True
        await self.record()
        if not self.halted:
            with self.holding():
                async with self.run.work():
                    pass
        return not self.halted

    def admit_sync(self) -> bool:
        if not isinstance(self.run, SyncRun):
            raise ConfigurationError("a blocking call goes inside `with`, not `async with`")
        self.was_asked = True
        self.record_sync()
        if not self.halted:
            with self.holding(), self.run.work():
                pass
        return not self.halted

    def step_work(self) -> Any:
        """For `with` or `async with`. A stop lets an admitted step go on, unless it overspends."""
        return self.run.work(evaluations=0, closing=True)

    async def perform(self, handler: Callable[[A], Awaitable[T]], request: A) -> tuple[T] | None:
        """A call of an admitted step. None if its grace ran out, or it would overspend."""
        if isinstance(self.run, SyncRun):  # Its `call` would move the handler to another loop.
            return await self.perform_here(handler, request)
        with self.holding(errors=()):
            async with self.step_work():
                return (await self.run.call(handler, request),)
        return None

    async def perform_here(
        self, handler: Callable[[A], Awaitable[T]], request: A
    ) -> tuple[T] | None:
        """`perform` for a call that must stay in its task, where only the meter can end it."""
        with self.holding(errors=()):
            async with self.step_work():
                return (await handler(request),)
        return None

    def perform_sync(self, handler: Callable[[A], T], request: A) -> tuple[T] | None:
        run = cast(SyncRun, self.run)
        with self.holding(errors=()), self.step_work():
            return (run.call(copy_context().run, handler, request),)
        return None

    def _ended_steps(self, last: bool) -> list[_Step]:
        """A step that was cut short has no record. Another run's may still be running its tools."""
        with self._lock:
            steps, waits = self._steps, self._has_runs_at_once and not last
            self._steps = [step for step in steps if waits and not step.is_answered]
            return [] if self.halted else [step for step in steps if step not in self._steps]
