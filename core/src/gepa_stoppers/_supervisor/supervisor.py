"""The way in: checks a loop's policy and observers, then supervises its block."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import anyio
from anyio.from_thread import start_blocking_portal

from .._policy.builder import PolicyBuilder
from .._policy.observers import collect_hooks
from .._policy.registry import Registry
from .._policy.tree import NamedStopper, Policy
from .._protocol import Need, StopperState
from .._results import Result
from .attempt import Attempt, Plan
from .context import Frame, enclosing_frame, inside, refuse_to_block_a_run
from .run import AsyncRun, until_cut
from .sync_run import SyncRun


class Supervisor(anyio.AsyncContextManagerMixin, anyio.ContextManagerMixin):
    """Governs any loop with a policy, as `async with` or as plain `with`.

    A stop leaves the block, as a cancel scope does. Afterwards `run.result` says why.

    `supplies` is what the loop can show its stoppers, and `kind` names the loop to hooks and in
    errors. `summarize` turns the result into the loop's own subclass, which `run.result`,
    `on_run_end` and `EvolutionError.partial_result` then hold.
    """

    def __init__(
        self,
        policy: object = None,
        *,
        observers: object = None,
        plugins: Iterable[object] = (),
        supplies: Collection[Need] = ("score", "tokens", "cost"),
        kind: str = "loop",
        summarize: Callable[[Result], Result] = lambda result: result,
    ) -> None:
        plugins = [plugins] if isinstance(plugins, str) else list(plugins)
        self._make_plan = partial(make_plan, policy, observers, plugins, supplies, kind, summarize)

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[AsyncRun]:
        async with supervise(Attempt(self._make_plan())) as run:
            yield run

    @contextmanager
    def __contextmanager__(self) -> Iterator[SyncRun]:
        refuse_to_block_a_run("`with Supervisor(...)`")
        plan = self._make_plan()
        with start_blocking_portal(name="gepa-stoppers") as portal:
            attempt = portal.call(Attempt, plan)
            with attempt.accounted_for():
                try:
                    attempt.set_up()
                    supervised = portal.wrap_async_context_manager(attempt.supervised())
                    with supervised, inside(attempt.frame):
                        yield SyncRun(attempt.run, portal)
                finally:
                    attempt.roster.clean_up()
                    portal.call(attempt.roster.finish_cleanup)


@asynccontextmanager
async def supervise(attempt: Attempt) -> AsyncIterator[AsyncRun]:
    with attempt.accounted_for():
        try:
            attempt.set_up()
            async with attempt.supervised():
                with inside(attempt.frame), until_cut(attempt.frame.gates):
                    yield attempt.run
        finally:
            attempt.roster.clean_up()
            await attempt.roster.finish_cleanup()


def make_plan(
    policy: object,
    observers: object,
    plugins: Iterable[object],
    supplies: Collection[Need],
    kind: str,
    summarize: Callable[[Result], Result],
) -> Plan:
    outside = enclosing_frame()
    outermost = outside == Frame()
    registry = Registry(plugins)
    rules = registry.implementations("should_stop", outermost=outermost)
    tree = PolicyBuilder(registry).build(policy)
    tree = Policy("any", (*tree.children, *(_house_rule(*rule) for rule in rules)))
    tree.require(supplies, f"this {kind}")
    return Plan(
        kind, tree, collect_hooks(observers, registry, outermost=outermost), summarize, outside
    )


def _house_rule(plugin: str, should_stop: Callable[..., object]) -> NamedStopper:
    wants_state = "state" in inspect.signature(should_stop).parameters

    def ask(state: StopperState) -> object:
        return should_stop(state=state) if wants_state else should_stop()

    return NamedStopper(plugin, ask)
