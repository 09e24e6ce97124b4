"""An agent framework's run, as the steps that the tool loop's stoppers read."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gepa_stoppers import AsyncRun, ConfigurationError, StopperState, SyncRun, report_usage
from gepa_stoppers_llm import StepResult, ToolCall, ToolResult

from ._prices import ModelName, Prices, Tokens
from ._session import Session

A = TypeVar("A")
T = TypeVar("T")

UNFINISHED = "Error: the run stopped before this call finished. It may have had part of its effect."


@dataclass
class _Step:
    text: str
    calls: tuple[ToolCall, ...]
    answers: dict[str, str] = field(default_factory=dict)

    def view(self, state: StopperState) -> StepResult:
        results = (
            ToolResult(call.id, call.name, self.answers.get(call.id, "")) for call in self.calls
        )
        return StepResult(
            **vars(state), text=self.text, tool_calls=self.calls, tool_results=tuple(results)
        )


class ToolLoop(Session[SyncRun | AsyncRun]):
    """A step is a reply and its tool calls. It is recorded before the next one is admitted.

    The async methods serve both forms of the block. The `_sync` ones serve only a plain `with`.
    """

    block: Any
    """The exit stack whose closing ends this run."""

    def __init__(self, prices: Prices) -> None:
        super().__init__()
        self._step: _Step | None = None
        self._prices = prices

    def spent(self, model: ModelName, tokens: Tokens | None) -> None:
        # Hosts give zeros where a provider gave nothing.
        if tokens is None or not tokens.total:
            self.charge(model.name, None, None)
        else:
            tokens = tokens.with_cache_included()
            self.charge(model.name, tokens.total, self._prices.cost(model, tokens))

    def replied(self, text: str, calls: Iterable[ToolCall]) -> None:
        with self.holding():
            if self._step is not None:
                raise ConfigurationError("two runs at once share a bridge's block. Give each one.")
            self._step = _Step(text, tuple(calls))

    def answered(self, call_id: str, result: object, *, failed: bool = False) -> None:
        if self._step is not None and any(call.id == call_id for call in self._step.calls):
            text = str(result)
            unmarked = failed and not text.startswith("Error:")
            self._step.answers[call_id] = f"Error: {text}" if unmarked else text

    async def record(self) -> None:
        with self.holding():
            if inspect.isawaitable(recording := self._record()):
                await recording

    def record_sync(self) -> None:
        with self.holding():
            self._record()

    async def should_stop(self) -> bool:
        """For a host that can end cleanly after a step, but not before the next."""
        await self.record()
        self.halted |= self.run.poll()
        return self.halted

    async def admit(self, model: ModelName) -> bool:
        """Whether the host may make its next model call, which is then counted."""
        if isinstance(self.run, SyncRun):
            return self.admit_sync(model)
        await self.record()
        if not self.halted:
            with self.holding():
                self._require_price(model)
                async with self.run.work():
                    self._defer_usage()
        return not self.halted

    def admit_sync(self, model: ModelName) -> bool:
        if not isinstance(self.run, SyncRun):
            raise ConfigurationError("a blocking call goes inside `with`, not `async with`")
        self.record_sync()
        if not self.halted:
            with self.holding():
                self._require_price(model)
                with self.run.work():
                    self._defer_usage()
        return not self.halted

    async def perform(self, handler: Callable[[A], Awaitable[T]], request: A) -> tuple[T] | None:
        """A call of an admitted step. None if its grace ran out, or it would overspend."""
        if isinstance(self.run, SyncRun):  # Its `call` would move the handler to another loop.
            return (await handler(request),)
        with self.holding(errors=()):
            async with self.run.work(evaluations=0, closing=True):
                return (await self.run.call(handler, request),)
        return None

    def perform_sync(self, handler: Callable[[A], T], request: A) -> tuple[T] | None:
        run = cast(SyncRun, self.run)
        with self.holding(errors=()), run.work(evaluations=0, closing=True):
            return (run.call(copy_context().run, handler, request),)
        return None

    def _record(self) -> object:
        """A step that was cut short has no record."""
        step, self._step = self._step, None
        return None if step is None or self.halted else self.run.record(view=step.view)

    def _require_price(self, model: ModelName) -> None:
        if "cost" in self.run.needs:
            self._prices.require(model)

    def _defer_usage(self) -> None:
        """Work must report what it spent, but the host has yet to make the call."""
        report_usage(tokens=0, cost=0.0 if "cost" in self.run.needs else None)
