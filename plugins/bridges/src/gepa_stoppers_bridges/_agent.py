"""The bases for agent frameworks. One bridge serves any number of runs at once."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Self

from ._aside import aside
from ._bridge import BaseBridge
from ._prices import Prices, Rate
from ._tool_loop import ToolLoop


class AgentBridge(BaseBridge):
    _supplies = ("tokens", "cost", "tool_calls")
    _stop_error: type[Exception] | tuple[()] = ()
    """What the host is made to raise, where it cannot be made to return."""

    def __init__(
        self,
        policy: object,
        *,
        prices: Mapping[Rate, float] | None = None,
        observers: object = None,
        plugins: Iterable[object] = (),
    ) -> None:
        super().__init__(policy, observers=observers, plugins=plugins)
        self._prices = Prices(prices)
        self._current: ContextVar[ToolLoop] = ContextVar("gepa_stoppers_bridges.loop")

    @property
    def _loop(self) -> ToolLoop:
        if (loop := self._current.get(None)) is None or loop.run.result is not None:
            raise self._outside_block()
        return loop

    async def _open(self) -> ToolLoop:
        stack = AsyncExitStack()
        loop = await stack.enter_async_context(self._supervised())
        loop.block = stack
        return loop

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[ToolLoop]:
        loop = ToolLoop(self._prices)
        async with aside(self._supervisor(loop)) as loop.run:
            with self._hosting(loop) as raised:
                yield loop
            await loop.record()
            loop.conclude()
        if raised:
            raise raised[0]

    @contextmanager
    def _supervised_sync(self) -> Iterator[ToolLoop]:
        loop = ToolLoop(self._prices)
        with self._supervisor(loop) as loop.run:
            with self._hosting(loop) as raised:
                yield loop
            loop.record_sync()
            loop.conclude()
        if raised:
            raise raised[0]

    @contextmanager
    def _hosting(self, loop: ToolLoop) -> Iterator[list[Exception]]:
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
