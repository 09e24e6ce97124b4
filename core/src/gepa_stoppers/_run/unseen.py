"""Notices spend that has lost its way to a run's limits."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from .._policy.files import ways_to_count_calls
from .._policy.tree import HOUSE_PREFIX, NamedStopper
from .._protocol import NOTHING, SPEND
from .context import RunContext
from .decision import Stop
from .state import RunState

_IN_A_THREAD = (
    "usage that was reported outside its run. A thread or task that you start belongs to the run "
    "only if it has the run's context: submit contextvars.copy_context().run to a pool, or use "
    "asyncio.to_thread. If that usage is not this run's, ignore this."
)
_IN_A_CHILD = (
    "usage that was reported in a forked process. Send it back to the parent, and report it there."
)
_IF_CALLED = "That is fine if no call was billed. Otherwise the limit did not hold."

_not_yet_warned: set[RunState] = set()


def watch_for_unseen_spend(run: RunState) -> None:
    if run.limited_spend:
        _not_yet_warned.add(run)


@contextmanager
def watching_for_unseen_spend(run: RunState) -> Iterator[None]:
    watch_for_unseen_spend(run)
    try:
        yield
    finally:
        _not_yet_warned.discard(run)


def warn_if_nothing_was_seen(run: RunState) -> None:
    """For a run that has ended. Its program may have called a model that no limit knew of."""
    counters = run.ledger.counters
    if run.saw_usage or counters.priced is not None or counters.settled.tokens:
        return
    if run.setup.sees_calls and not run.setup.is_main_flow:
        return  # It is one of a server's many, and most of those have no call to make.
    if counters.reserved == NOTHING and not (run.error or (run.stop and _is_about_spend(run.stop))):
        for leaf in run.policy.leaves:
            if leaf.needs & SPEND or _limits_calls(run, leaf):
                advice = _IF_CALLED
                if not run.setup.sees_calls:
                    advice += f" Give what calls use to report_usage{ways_to_count_calls()}"
                run.warn_once(leaf, f"{leaf.name} saw no usage in this {run.kind}. {advice}")


def _limits_calls(run: RunState, leaf: NamedStopper) -> bool:
    if run.setup.counts_calls_as != "iteration" or leaf not in run.stoppers.live:
        return False
    return 0 < leaf.remaining(run.ledger.state()).evaluations < math.inf


def _is_about_spend(stop: Stop) -> bool:
    return any(leaf.needs & SPEND for leaf in stop.reasons)


def warn_if_unseen(spender: RunContext) -> None:
    """Spend that no budget covers may belong to any run in the process that has one.

    It is taken for another's own if it is on the run's event loop, where nothing strips a task of
    its context, unless it is in no run and this one is the whole program's.
    """
    if not _not_yet_warned or _is_accounted_for(spender):
        return
    runs = spender.runs
    for run in list(_not_yet_warned):
        if run.pid != os.getpid():
            run.warn_of_unseen(_IN_A_CHILD)
        elif run not in runs and (not run.loop.is_current or (run.setup.is_main_flow and not runs)):
            run.warn_of_unseen(_IN_A_THREAD)
        else:
            continue
        _not_yet_warned.discard(run)


def _is_accounted_for(spender: RunContext) -> bool:
    if spender.collector is not None:
        return True
    # A thread that has lost its context gets house limits afresh, so those prove nothing.
    leaves = (leaf for each in spender.runs for leaf in each.policy.leaves)
    return any(leaf.needs & SPEND and not leaf.name.startswith(HOUSE_PREFIX) for leaf in leaves)
