"""One request to a model, as a piece of work of the runs around it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import anyio

from .._calls import CallRecord, CallRefused, CallRequest
from .._concurrency.loop import Latch
from .._policy.tree import combine
from .._protocol import Need, Remaining
from .call_work import CallWork, Demand, FixedDemand, Shrink, Told, charge_call
from .context import Stopped, current
from .payer import labels, who_pays
from .plan import rules_being_checked
from .setup import Rules
from .state import RunState
from .unseen import warn_if_unseen
from .work import checked_usage

_STOPPING_SECONDS = 5.0


class ModelCall:
    """How a request to `url` is shown to the runs around it, reserved, and charged.

    It belongs where it is made, and may then be used in another thread or task. With `blocking`,
    the thread that made it waits for it, and its coroutines block where they would await.
    """

    def __init__(self, url: str | None = None, *, blocking: bool = False) -> None:
        self.url = url
        self._payer = who_pays()
        self._runs = self._payer.context.runs
        self._caller = threading.get_ident()
        self._blocking = blocking
        self._rules = [*(each.setup.rules for each in self._runs), *rules_being_checked.get()]
        self._work: CallWork | None = None
        self._closing = False
        self._told: Told = {}
        self._around = current.get().works
        self.labels: Mapping[str, str] = {
            **(self._runs[-1].setup.labels if self._runs else {}),
            **(labels.get() or {}),
        }

    @property
    def needs(self) -> frozenset[Need]:
        """Which of `"tokens"` and `"cost"` the runs around it limit."""
        return frozenset(need for run in self._runs for need in run.limited_spend)

    @property
    def has_payer(self) -> bool:
        """False outside any run, where a call is nobody's business."""
        return bool(self._runs or self._payer.refusal)

    @property
    def is_guess(self) -> bool:
        """Whether its thread has no run of its own, and pays into the main flow's."""
        return self._payer.has_no_context

    @property
    def reports_back(self) -> bool:
        """Whether it is made in an executor's worker, which sends its usage back to the run."""
        return self._payer.context.collector is not None

    @property
    def is_inside_a_call(self) -> bool:
        """Whether it is sent inside another call's reservation, which then answers for it."""
        return any(isinstance(work, CallWork) and work.is_open for work in self._around)

    @property
    def was_stopped(self) -> bool:
        """Whether a run has refused its reservation."""
        return self._work is not None and self._work.refused_by is not None

    def settings(self, name: str) -> tuple[list[Any], list[Any]]:
        """A plugin's table in its runs' policy files, outermost first, and in the house file."""
        return (
            [each.settings[name] for each in self._rules if name in each.settings],
            [each.house_settings[name] for each in self._rules if name in each.house_settings],
        )

    async def price(self, provider: str, model: str) -> Any:
        """The first answer of the `model_price` hooks that is not None."""
        for index, rules in enumerate(self._rules):
            if not rules.knows_price(provider, model) and index < len(self._runs):
                await self._run_hooks(index, Rules.price, rules, provider, model)
            if (price := rules.price(provider, model)) is not None:
                return price
        return None

    def whole_room(self) -> Remaining:
        """What its runs' limits would allow it if no other work were in flight."""
        return combine(min, [each.whole_room() for each in self._runs])

    async def check(self, request: CallRequest, *, closing: bool = False) -> None:
        """Put the request to the `before_call` hooks. Raises `CallRefused` if one refuses it."""
        if self._payer.refusal:
            raise self._payer.refusal
        self._closing = closing
        for index, run in enumerate(self._runs):
            if run.hooks.has_rules and not self._payer.context.is_in_a_call_hook:
                is_blocked = self._blocks(run)
                await self._run_hooks(index, run.hooks.check, request, is_blocked)

    def reserve(
        self,
        demand: Demand | None = None,
        *,
        tokens: int | None = None,
        cost: float | None = None,
        evaluations: int | None = 0,
        closing: bool = False,
        shrink: Shrink | None = None,
    ) -> CallWork:
        """As `run.work`, under `with` or `async with`. Give a `demand`, or `tokens` and `cost`.

        If those do not fit, and no call in flight can make room, `shrink` is told what the limits
        still allow. It gives the tokens and cost of a smaller request that fits, or None.

        With `evaluations` of None, a call that is inside no piece of work counts as one. A second
        reservation is for sending the same call again, which only a spend limit can refuse.
        """
        if self._payer.refusal:
            raise self._payer.refusal
        demand = demand or FixedDemand(*checked_usage(tokens, cost), shrink)
        self._work = CallWork(
            self._payer,
            demand,
            evaluations,
            closing=closing,
            is_repeat=self._work is not None,
            url=self.url,
            labels=self.labels,
            caller=self._caller if self._blocking else None,
        )
        return self._work

    def charge(self, *, tokens: int, cost: float | None, model: str | None = None) -> None:
        """Inside `reserve`: what the call used. A cost of None makes the runs' totals unknown."""
        _, cost = checked_usage(tokens, cost)
        known = None if cost is None or math.isnan(cost) else cost
        self._open_work().add(tokens, known, model or "")

    def settle(self, record: CallRecord, *, is_last: bool = True) -> None:
        """Inside `reserve`: how the call ended. Give `is_last=False` if it is to be sent again."""
        self._open_work().settle(record, is_last=is_last)

    def if_lost(self) -> CallRecord:
        """Inside `reserve`: what the call counts as if it is not charged or settled."""
        return self._open_work().lost()

    def withdraw(self) -> None:
        """Inside `reserve`: give the reservation back, since no call is made under it after all."""
        self._open_work().withdraw()

    def note(self, record: CallRecord) -> None:
        """Record a call that had no reservation, as one that was refused or reused has none."""
        if record.tokens:
            warn_if_unseen(self._payer.context)
        labelled = replace(record, labels={**self.labels, **record.labels})
        self._told = charge_call(self._payer.context, labelled, self.url)

    async def until_told(self) -> None:
        """Wait for `on_call` and the stoppers to hear of it, so that they can stop the next call.

        Once a run is stopping, they get five seconds at most.
        """
        cut_off = [run.cut_off for run in self._runs]
        for run, told in ((self._work.told if self._work else {}) | self._told).items():
            ends = [told, *cut_off, *[run.hooks.needs_loop] * self._blocks(run)]
            await self._wait([*ends, *(run.stopping for run in self._runs)])
            await self._wait(ends, _STOPPING_SECONDS)

    async def wait_for(self, future: Future[Any]) -> None:
        """Wait until the future is done. Raises `Stopped` once the call could not be admitted."""
        ends = {
            each: each.cut_off if self._may_follow_a_stop(each) else each.stopping
            for each in self._runs
        }
        done = Latch()
        future.add_done_callback(lambda _: done.open())
        await self._wait([done, *ends.values()])
        if not future.done():
            raise Stopped(next(run for run, latch in ends.items() if latch.is_open))

    def warn_if_unseen(self) -> None:
        """For a call with no payer: tell the runs whose limits it may have been meant for."""
        warn_if_unseen(self._payer.context)

    def fail(self, error: Exception) -> NoReturn:
        """End the innermost run with `error`, in a way that no client library will retry."""
        self._fail(len(self._runs) - 1, error)

    @contextmanager
    def on_cut_off(self, abandon: Callable[[Stopped], object]) -> Iterator[None]:
        """If a stop's grace ends in the block, `abandon` is called, in any thread.

        It is given the exception to raise in whoever is waiting for the call.
        """

        def tell(run: RunState) -> None:
            if run.stop or run.error or run.finished:  # A reply may outlast a run that completed.
                abandon(Stopped(run))

        with ExitStack() as stack:
            for run in self._runs:
                stack.enter_context(run.cut_off.calling(partial(tell, run)))
            yield

    @contextmanager
    def on_room_wanted(self, give_way: Callable[[], object]) -> Iterator[None]:
        """During the block, `give_way` is called in any thread when a call waits for room."""
        with ExitStack() as stack:
            for run in self._runs:
                stack.enter_context(run.on_room_wanted(give_way))
            yield

    def _open_work(self) -> CallWork:
        if self._work is None or not self._work.has_begun:
            raise RuntimeError("a model call is charged inside its reservation")
        return self._work

    def _fail(self, index: int, error: Exception) -> NoReturn:
        if not self._runs:
            raise error
        run = self._runs[index]
        run.fail(error)
        for work in self._payer.context.works:
            if run in work.runs:
                work.refused_by = run
        raise Stopped(run)

    def _may_follow_a_stop(self, run: RunState) -> bool:
        is_closing = self._closing and run is self._runs[-1]
        return is_closing or self._payer.is_in_work_of(run)

    async def _run_hooks(self, index: int, function: Callable[..., object], *args: object) -> None:
        await self.wait_for(future := self._runs[index].hooks.start(function, *args))
        if (error := future.exception()) is not None:
            if isinstance(error, CallRefused) or not isinstance(error, Exception):
                raise error
            self._fail(index, error)

    def _blocks(self, run: RunState) -> bool:
        return self._blocking and self._caller == run.loop.thread

    async def _wait(self, latches: list[Latch], seconds: float = math.inf) -> None:
        """Until any of them opens."""
        either = Latch()
        with ExitStack() as stack:
            for latch in latches:
                stack.enter_context(latch.calling(partial(either.open)))
            if self._blocking:
                either.block(seconds)
            else:
                with anyio.move_on_after(seconds):
                    await either.wait()
