"""The bases for agent frameworks. One bridge serves any number of runs at once."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from ._agent_session import AgentSession
from ._bridge import BaseBridge
from ._meter import Prices
from ._without_cancelling import without_cancelling

_log = logging.getLogger("gepa_stoppers.bridges")


class AgentBridge(BaseBridge):
    _supplies = ("tokens", "cost", "tool_calls")
    _loop_type = AgentSession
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
        self._current: ContextVar[AgentSession] = ContextVar("gepa_stoppers_bridges.loop")

    @property
    def _loop(self) -> AgentSession:
        if (loop := self._current.get(None)) is None or loop.run.result is not None:
            raise self._outside_block()
        return loop

    async def _open(self) -> AgentSession:
        stack = AsyncExitStack()
        loop = await stack.enter_async_context(self._supervised())
        loop.block = stack
        return loop

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[AgentSession]:
        loop = self._loop_type()
        with self._meter:
            async with (
                without_cancelling(self._supervisor()) as loop.run,
                AsyncExitStack() as stack,
            ):
                if not self._wraps_tools:
                    with loop.holding(errors=()):
                        await stack.enter_async_context(loop.step_work())
                with self._hosting(loop) as raised:
                    yield loop
                await loop.record(last=True)
                loop.conclude()
        if raised:
            raise raised[0]

    @contextmanager
    def _supervised_sync(self) -> Iterator[AgentSession]:
        loop = self._loop_type()
        with self._meter, self._supervisor() as loop.run, ExitStack() as stack:
            if not self._wraps_tools:
                with loop.holding(errors=()):
                    stack.enter_context(loop.step_work())
            with self._hosting(loop) as raised:
                yield loop
            loop.record_sync(last=True)
            loop.conclude()
        if raised:
            raise raised[0]

    @contextmanager
    def _hosting(self, loop: AgentSession) -> Iterator[list[Exception]]:
        """Keeps the host's way of stopping from the supervisor, which would call it a failure."""
        raised: list[Exception] = []
        token = self._current.set(loop)
        try:
            yield raised
        except self._stop_error as error:
            if not loop.halted:
                raise
            raised.append(error)
        finally:
            self._current.reset(token)


class BlockBridge(AgentBridge):
    """For a host that may end, or fail, without a word: the user's block marks the run."""

    _how_to_attach: ClassVar[str]

    def __enter__(self) -> Self:
        stack = ExitStack()
        stack.enter_context(self._supervised_sync()).block = stack
        return self

    def __exit__(self, *error: Any) -> Any:
        return self._loop.block.__exit__(*error)

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *error: Any) -> Any:
        return await self._loop.block.__aexit__(*error)

    @contextmanager
    def _hosting(self, loop: AgentSession) -> Iterator[list[Exception]]:
        with super()._hosting(loop) as raised:
            yield raised
        if not loop.was_asked:  # No error, since the block may have had nothing to run.
            _log.warning(
                "The policy was never asked in this %s. If an agent ran, the bridge did not "
                "govern it: %s.",
                self._kind,
                self._how_to_attach,
            )
