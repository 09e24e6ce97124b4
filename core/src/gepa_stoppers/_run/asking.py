"""When a run asks its stoppers, other than to admit work: as time passes, and at a boundary."""

from __future__ import annotations

from .._concurrency.loop import Alarm
from .._concurrency.tasks import concurrently
from .._policy.tree import NamedStopper, blaming, invoke, resolve, verdict
from .._protocol import StopperState
from .decision import Fired
from .state import Phase, RunState
from .stoppers import POLL_SECONDS, seconds_until_due


async def until_grace_is_over(run: RunState) -> None:
    """Ask the sync live stoppers whenever an answer may have changed. In between, sleep."""
    while True:
        with run.lock:
            state = run.ledger.state()
            run.decide(fired := run.stoppers.ask_live(state))
        # Only hooks that hang are abandoned: a quick one gets a moment more.
        left = run.deadline + POLL_SECONDS * bool(run.hooks_running) - run.ledger.seconds()
        if left <= 0:
            return
        sleep = POLL_SECONDS  # A stopper may shorten its grace without a word.
        if run.phase is Phase.RUNNING:
            with run.failing():
                sleep = seconds_until_due(run.stoppers.live, state, fired)
        await run.alarms[0].wait(min(sleep, max(left, 1e-6)))


async def keep_asking(run: RunState, leaf: NamedStopper) -> None:
    """For an async live stopper, in a task of its own so that it delays no other."""
    run.alarms.append(alarm := Alarm(run.loop))
    answers = run.stoppers.last_answers
    with run.failing():
        while True:
            state = run.ledger.state()
            with blaming(leaf):
                answer = leaf.stopper(state)
            if await resolve(leaf, answer):
                answers[leaf] = state
                run.poll()
            else:
                answers.pop(leaf, None)
            await alarm.wait(seconds_until_due([leaf], state, answers))


async def watch(run: RunState, leaf: NamedStopper) -> None:
    with run.failing():
        await resolve(leaf, invoke(leaf, "watch", run.wake))


async def ask_at_boundary(run: RunState, state: StopperState) -> None:
    stoppers = run.stoppers
    withheld: Fired = {}

    def on_yes(leaf: NamedStopper) -> None:
        at_once = leaf.live or run.postponed is None
        (stoppers.last_answers if at_once else withheld)[leaf] = state
        run.poll()

    def conclude() -> None:
        if withheld:
            stoppers.last_answers.update(withheld)
            run.poll()
        for limit in reached:
            run.finish(limit.reason, limit.ending)

    stoppers.last_boundary = state
    for leaf in stoppers.boundary:
        stoppers.last_answers.pop(leaf, None)
    pending = stoppers.ask([*stoppers.boundary, *stoppers.async_live], state, on_yes)
    run.poll()
    if pending:
        with run.stopping.cancelling():
            await concurrently(pending)
    now = run.ledger.state()  # After an outage, `state` is that of an earlier iteration.
    reached = [leaf.stopper for leaf in stoppers.loop_limits if leaf.stopper(now)]
    with run.lock:
        if reached or (withheld and verdict(run.policy, stoppers.ask_live(now) | withheld)):
            run.end(conclude)
        else:
            conclude()
