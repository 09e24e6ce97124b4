"""`meter()`: governs the model calls that this process makes."""

from __future__ import annotations

import threading
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self

from gepa_stoppers import (
    AsyncRun,
    ConfigurationError,
    Count,
    ModelCall,
    Result,
    Supervisor,
    SyncRun,
    Usage,
    counting_calls,
    validated,
)

from . import _scope
from ._clients import patches
from ._kept import KeptReplies
from ._options import LostCalls, OptionNames, Options
from ._prices import Price
from ._scope import Account, Scope, Terms
from ._step import ModelName, Step, described_call, without_a_loop


class Meter:
    """What `meter()` gives."""

    def __init__(
        self,
        options: Options | None = None,
        names: OptionNames | None = None,
        labels: Mapping[str, str] | None = None,
        supervisor: Supervisor | None = None,
        *,
        keeps_replies: bool = False,
    ) -> None:
        self._account = Account(options or Options(), names or OptionNames())
        self._labels, self._supervisor, self._keeps_replies = labels, supervisor, keeps_replies
        self._blocks: dict[Scope | None, Any] = {}
        """Several threads or tasks may be inside it at once."""
        self.run: AsyncRun | SyncRun | None = None
        """The one that it opened, if it was given a policy or a run_dir."""

    @property
    def spend(self) -> dict[str, Usage]:
        """By model, the calls that it has charged to runs, with each call as one evaluation."""
        return dict(self._account.spend)

    @property
    def result(self) -> Result | None:
        """How the run that it opened has ended."""
        return self.run.result if self.run else None

    @staticmethod
    def is_active() -> bool:
        """Whether the present code is inside any meter."""
        return _scope.current.get() is not None

    def step(
        self,
        model: ModelName,
        *,
        request: Mapping[str, Any] | None = None,
        cap: int | None = None,
        evaluations: int = 0,
        closing: bool = False,
        leaves_room: bool = False,
    ) -> Step:
        """For a framework's request to its model. The meter need not have been entered.

        Give the `request`, as Chat Completions would have it, for a model that is not on HTTP.
        `cap` is the user's own. `leaves_room` keeps back enough for a final answer.
        """
        terms = Terms(evaluations=evaluations, closing=closing, leaves_room=leaves_room, cap=cap)
        return Step(self._entered, model, request, terms)

    def prices_of(self, model: ModelName) -> list[Price]:
        """Each that a call from here may be billed at. This blocks while a hook is asked."""
        scope = Scope(self._account, _scope.current.get())
        call = described_call(ModelCall(blocking=True), scope, model, {"model": model.name})
        without_a_loop(call.pricing.ask_hooks())
        return call.pricing.possible()

    def require_price(self, model: ModelName) -> None:
        """For a check before a run with a cost limit, which such a model would end."""
        if not self.prices_of(model):
            raise ConfigurationError(
                f"a cost limit needs a price, and none is known for {model.name}. Give "
                f"{self._account.names.prices}, in US dollars per million tokens, or limit tokens "
                "instead."
            )

    def __enter__(self) -> Self:
        (block := self._block()).__enter__()
        self._blocks[_scope.current.get()] = block
        return self

    def __exit__(self, *error: Any) -> Any:
        return self._block_to_leave().__exit__(*error)

    async def __aenter__(self) -> Self:
        await (block := self._async_block()).__aenter__()
        self._blocks[_scope.current.get()] = block
        return self

    async def __aexit__(self, *error: Any) -> Any:
        return await self._block_to_leave().__aexit__(*error)

    def _block_to_leave(self) -> Any:
        """A generator, or a server's lifespan, may leave it in another context than it entered."""
        return self._blocks.pop(_scope.current.get(), None) or self._blocks.popitem()[1]

    @contextmanager
    def _block(self) -> Iterator[None]:
        with self._entered(None) as scope:
            if (supervisor := self._supervisor or _for_a_worker()) is None:
                yield
            else:
                with supervisor as run:
                    self._keep_in(scope, run)
                    yield

    @asynccontextmanager
    async def _async_block(self) -> AsyncIterator[None]:
        with self._entered(None) as scope:
            if (supervisor := self._supervisor or _for_a_worker()) is None:
                yield
            else:
                async with supervisor as run:
                    self._keep_in(scope, run)
                    yield

    def _keep_in(self, scope: Scope, run: AsyncRun | SyncRun) -> None:
        self.run = run
        if self._keeps_replies:
            scope.kept = KeptReplies(run)

    @contextmanager
    def _entered(self, step: Step | None) -> Iterator[Scope]:
        """The patches stay until the last thread or task that was started here has gone.

        So work that outlives the block is still counted, or refused.
        """
        outside = _scope.current.get()
        scope = Scope(self._account, outside, outside and outside.kept, step)
        patches.install()
        weakref.finalize(scope, patches.uninstall).atexit = False
        if is_listed := step is None and threading.current_thread() is threading.main_thread():
            _scope.of_the_main_thread.append(scope)
        _scope.current.set(scope)
        try:
            with counting_calls(self._labels):
                yield scope
        finally:
            if _scope.current.get() is scope:  # A generator may be closed in another context.
                _scope.current.set(outside)
            scope.step = None
            if is_listed:
                _scope.of_the_main_thread.remove(scope)


def _for_a_worker() -> Supervisor | None:
    """An executor's worker is outside its run, so it needs one to count what it sends back."""
    call = ModelCall()
    return Supervisor(counts_calls_as=None) if call.reports_back and not call.has_payer else None


@validated
def meter(
    policy: object = None,
    *,
    run_dir: str | Path | None = None,
    labels: Any = None,
    observers: object = None,
    plugins: Any = (),
    prices: Mapping[str, Any] | None = None,
    max_output_tokens: Count | None = None,
    allow_unbounded: bool | None = None,
    lost_calls: LostCalls | None = None,
) -> Meter:
    """Inside this block, each model call is checked against the runs around it, whoever makes it.

    With a `policy` or a `run_dir` it opens a run of its own, in which each call is an evaluation
    and an iteration, and a rerun gets the replies that were paid for. docs/meter.md describes the
    options. Those that are not given are an enclosing meter's, or a policy file's.
    """
    options = Options(
        prices=prices,
        max_output_tokens=max_output_tokens,
        allow_unbounded=allow_unbounded,
        lost_calls=lost_calls,
    )
    if policy is None and run_dir is None:
        if observers is not None or plugins:
            raise ConfigurationError("meter: observers and plugins need a policy or a run_dir")
        return Meter(options, labels=labels)
    supervisor = Supervisor(
        policy,
        run_dir=run_dir,
        observers=observers,
        plugins=plugins,
        supplies=("tokens", "cost"),
        kind="command",
        counts_calls_as="iteration",
    )
    return Meter(options, None, labels, supervisor, keeps_replies=run_dir is not None)
