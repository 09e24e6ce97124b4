"""The bases for agent frameworks. One bridge serves any number of runs at once."""

from __future__ import annotations

import inspect
import itertools
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar, cast

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    Stopped,
    StopperState,
    SyncRun,
    ToolCall,
    ToolResult,
)
from gepa_stoppers_calls import StepResult

from ._bridge import BaseBridge, Session
from ._meter import Prices
from ._without_cancelling import without_cancelling

A = TypeVar("A")
T = TypeVar("T")

UNFINISHED = "Error: the run stopped before this call finished. It may have had part of its effect."
_log = logging.getLogger("gepa_stoppers.bridges")


@dataclass(frozen=True, kw_only=True)
class _StepResult(StepResult):
    conversation: int
    """By this, `stuck` and its like judge each conversation in a block by itself."""


@dataclass(eq=False)
class _Step:
    agent_run: object
    conversation: int
    text: str
    calls: tuple[ToolCall, ...]
    answers: dict[str, str] = field(default_factory=dict)

    @property
    def is_answered(self) -> bool:
        return all(call.id in self.answers for call in self.calls)

    def end(self, missing: str) -> None:
        for call in self.calls:
            self.answers.setdefault(call.id, missing)

    def view(self, state: StopperState) -> StepResult:
        results = (ToolResult(call.id, call.name, self.answers[call.id]) for call in self.calls)
        return _StepResult(
            **vars(state),
            conversation=self.conversation,
            text=self.text,
            tool_calls=self.calls,
            tool_results=tuple(results),
        )


class AgentSession(Session[SyncRun | AsyncRun]):
    """An agent framework's run, as the steps that the tool loop's stoppers read.

    A step is a reply and its tool calls. Once they all have answers, it is recorded before another
    step is admitted. A block may hold many runs of agents, at once or inside each other's tools.
    An `agent_run` is any key that tells them apart.

    The async methods serve both forms of the block. The `_sync` ones serve only a plain `with`.
    """

    block: Any
    """The exit stack whose closing ends this run."""
    stop_error: Exception | None = None
    """What the host raised because it was told to stop."""

    def __init__(self) -> None:
        super().__init__()
        self.was_asked = False
        self._steps: list[_Step] = []
        self._conversations: dict[object, int] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def replied(self, agent_run: object, text: str, calls: Iterable[ToolCall]) -> None:
        with self._lock:
            conversation = self._conversations.pop(agent_run, None) or next(self._numbers)
            self._steps.append(step := _Step(agent_run, conversation, text, tuple(calls)))
            if step.calls:  # A reply without any is an answer, which ends its conversation.
                self._conversations[agent_run] = conversation

    def answered(
        self, agent_run: object, call_id: str, result: object, *, failed: bool = False
    ) -> None:
        """A call keeps its first answer. Give None for a run that is not known."""
        for step in self._steps.copy():
            if agent_run in (None, step.agent_run) and any(it.id == call_id for it in step.calls):
                text = str(result)
                is_unmarked = failed and not text.startswith("Error:")
                step.answers.setdefault(call_id, f"Error: {text}" if is_unmarked else text)

    def end_step(self, agent_run: object) -> None:
        """The run has gone on, so its step must not wait for an answer that the host left out."""
        for step in self._steps.copy():
            if step.agent_run == agent_run:
                step.end("")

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
        """Work inside an admitted step, which may go on after a stop unless it overspends."""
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
        """The steps to record now. One that a stop cut short is dropped."""
        with self._lock:
            for step in self._steps if last else ():
                step.end(UNFINISHED if self.halted else "")
            ended = [step for step in self._steps if step.is_answered]
            self._steps = [step for step in self._steps if step not in ended]
        return [step for step in ended if UNFINISHED not in step.answers.values()]


class AgentBridge(BaseBridge):
    _supplies = ("tokens", "cost", "tool_calls")
    _session_type = AgentSession
    _stop_error: type[Exception] | tuple[()] = ()
    """What the host is made to raise, where it cannot be made to return."""
    _wraps_tools: ClassVar[bool] = True
    """Whether the host lets each tool call be wrapped. If not, the whole block is one piece of
    work, so that a stop does not refuse the calls of a step that has begun."""

    def __init__(
        self,
        policy: object,
        *,
        prices: Prices | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
    ) -> None:
        super().__init__(policy, prices=prices, observers=observers, plugins=plugins)
        self._current: ContextVar[AgentSession] = ContextVar("gepa_stoppers_bridges.session")

    @property
    def _session(self) -> AgentSession:
        if (session := self._current.get(None)) is None or session.run.result is not None:
            raise self._outside_block()
        return session

    async def _open(self) -> AgentSession:
        stack = AsyncExitStack()
        session = await stack.enter_async_context(self._supervised())
        session.block = stack
        return session

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[AgentSession]:
        session = self._session_type()
        with _raising_stop_error(session), self._meter:
            async with (
                without_cancelling(self._supervisor()) as session.run,
                AsyncExitStack() as stack,
            ):
                if not self._wraps_tools:
                    with session.holding(errors=()):
                        await stack.enter_async_context(session.step_work())
                with self._hosting(session):
                    yield session
                await session.record(last=True)
                session.conclude()

    @contextmanager
    def _supervised_sync(self) -> Iterator[AgentSession]:
        session = self._session_type()
        with (
            _raising_stop_error(session),
            self._meter,
            self._supervisor() as session.run,
            ExitStack() as stack,
        ):
            if not self._wraps_tools:
                with session.holding(errors=()):
                    stack.enter_context(session.step_work())
            with self._hosting(session):
                yield session
            session.record_sync(last=True)
            session.conclude()

    @contextmanager
    def _hosting(self, session: AgentSession) -> Iterator[None]:
        """Keeps the host's way of stopping from the supervisor, which would call it a failure."""
        token = self._current.set(session)
        try:
            with session.holding(errors=()):
                yield
        except self._stop_error as error:
            if not session.halted:
                raise
            session.stop_error = error
        finally:
            self._current.reset(token)


@contextmanager
def _raising_stop_error(session: AgentSession) -> Iterator[None]:
    """Raises the host's error, which has the paid work, once the supervisor's block has ended.

    If an enclosing run has stopped, the error is that run's `Stopped` too. So the caller may catch
    it, and if not, it leaves the enclosing block as any stop does. A run that paid for nothing
    raises the plain `Stopped`, or a loop that catches the error would never be left.
    """
    try:
        yield
    except Stopped as stop:
        if (error := session.stop_error) is None or not session.run.state.total_tokens:
            raise
        both = type(type(error).__name__, (type(error), Stopped), {})(*error.args)
        vars(both).update(vars(error) | vars(stop))
        raise both from None
    if session.stop_error:
        raise session.stop_error


class BlockBridge(AgentBridge):
    """For a host that may end, or fail, without a word: the user's block marks the run."""

    _how_to_attach: ClassVar[str]

    def __enter__(self) -> Self:
        stack = ExitStack()
        stack.enter_context(self._supervised_sync()).block = stack
        return self

    def __exit__(self, *error: Any) -> Any:
        return self._session.block.__exit__(*error)

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *error: Any) -> Any:
        return await self._session.block.__aexit__(*error)

    @contextmanager
    def _hosting(self, session: AgentSession) -> Iterator[None]:
        with super()._hosting(session):
            yield
        if not (session.was_asked or session.halted):
            # No error, since the block may have had nothing to run.
            _log.warning(
                "The policy was never asked in this %s. If an agent ran, the bridge did not "
                "govern it: %s.",
                self._kind,
                self._how_to_attach,
            )
