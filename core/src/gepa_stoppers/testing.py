"""For a plugin's tests: states and calls, a dry run on a fake clock, and a conformance check."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ._calls import CallRecord, CallRequest, ToolStep
from ._errors import ConfigurationError, EvolutionError
from ._policy.builder import build_policy
from ._policy.registry import list_plugins
from ._policy.tree import NamedStopper, blaming, invoke, resolve
from ._protocol import UNSTARTED, StopperState
from ._results import Result
from ._run.ending import result_at
from ._run.simulation import Moment, simulate
from ._run_sync import run_sync

__all__ = ["check_stopper", "drive", "make_record", "make_request", "make_state"]

# A rise, a plateau and a fall, which between them make most stoppers fire.
_SCORES = [step / 20 for step in range(20)] + [1.0] * 60 + [step / 20 for step in range(19, 0, -1)]
_THREAD_EXIT_SECONDS = 0.5


def make_state(**fields: Any) -> StopperState:
    """The state of a run that has done nothing, but for the fields given."""
    return replace(UNSTARTED, **fields)


def drive(
    policy: object,
    scores: Iterable[float],
    *,
    seconds: float = 1.0,
    evaluations: int = 1,
    tokens: int = 0,
    cost: float = 0.0,
    plugins: Iterable[object] = (),
) -> Result:
    """Take a stopper or a policy through a series of scores, with no work and no waiting.

    The first score is the baseline, and each later one is an iteration. Every score takes the
    given `seconds` of a fake clock, and spends the given amounts.
    """
    tree = build_policy(policy, plugins=plugins)
    states = list(_series(scores, seconds, evaluations, tokens, cost))
    ending = run_sync(simulate(tree, tree.leaves, (Moment("boundary", each) for each in states)))
    if ending is not None:
        return ending.result(cost_is_known=True)
    state = states[-1] if states else UNSTARTED
    return replace(result_at(state, cost=state.cost), explanation="the scores ran out")


def _series(
    scores: Iterable[float], seconds: float, evaluations: int, tokens: int, cost: float
) -> Iterator[StopperState]:
    best, last_gain = -math.inf, 0
    for iteration, score in enumerate(scores):
        if score > best:
            best, last_gain = score, iteration
        steps = iteration + 1
        yield StopperState(
            iteration,
            best,
            iteration - last_gain,
            steps * evaluations,
            steps,
            steps * seconds,
            score if iteration else None,
            total_tokens=steps * tokens,
            cost=steps * cost,
        )


def make_request(
    *,
    provider: str = "openai",
    model: str = "a-model",
    host: str = "provider.test",
    labels: Mapping[str, str] | None = None,
    body: Mapping[str, Any] | None = None,
    steps: Iterable[ToolStep] = (),
) -> CallRequest:
    """A request for `before_call`."""
    return CallRequest(
        provider=provider,
        model=model,
        host=host,
        labels=labels or {},
        body={"model": model} if body is None else body,
        read_steps=lambda _: steps,
    )


def make_record(**fields: Any) -> CallRecord:
    """A record for `on_call`. But for the fields given, its call was answered and cost nothing."""
    return replace(CallRecord(provider="openai", model="a-model", status=200), **fields)


def check_stopper(
    name: str,
    options: object = True,
    *,
    states: Sequence[StopperState] | None = None,
    plugins: Iterable[object] = (),
) -> None:
    """Raise AssertionError, naming each rule that the stopper `{name: options}` breaks.

    It is shown `states`, by default a hundred iterations that rise, level off and fall. Choose
    options or states that make it fire, as the check of a stopper that never does shows little.
    """
    plugins = list(plugins)
    found = [each for each in list_plugins(plugins) if (each.kind, each.name) == ("stopper", name)]
    try:
        leaves = build_policy({name: options}, plugins=plugins).leaves
    except ConfigurationError as error:
        raise AssertionError(
            f"{name} fails the conformance check:\n- registered: {error}"
        ) from None
    shown = list(_series(_SCORES, 60.0, 10, 1000, 0.1) if states is None else states)
    problems = [
        f"options described: {option.name} has no Field(description=...)"
        for option in found[0].options()
        if not option.description
    ]
    for leaf in leaves:
        try:
            problems += run_sync(_check_behaviour(leaf, shown))
        except EvolutionError as error:
            problems.append(f"does not raise: {error}")
    if problems:
        raise AssertionError("\n- ".join([f"{name} fails the conformance check:", *problems]))


async def _check_behaviour(leaf: NamedStopper, states: list[StopperState]) -> list[str]:
    problems = []
    handlers, threads = _signal_handlers(), set(threading.enumerate())
    first = await _answers(leaf, states)
    if None in first:
        problems.append("answers: it returned None. Return True to stop, and False to go on.")
    doubled = [answer for answer in first for _ in range(2)]
    if changed := [each.name for each, now in _signal_handlers().items() if now != handlers[each]]:
        problems.append(f"cleaned up: the handler of {', '.join(changed)} was not put back")
    if left := _threads_left(threads):
        problems.append(f"cleaned up: the thread {left[0].name!r} is still running")
    if await _answers(leaf, states) != first:
        problems.append("fresh on reuse: a second run got other answers. Reset state in setup().")
    elif leaf.live and await _answers(leaf, states, asks=2) != doubled:
        problems.append("safe to ask twice: it is live, yet being asked more changed its answers")
    return problems


async def _answers(
    leaf: NamedStopper, states: list[StopperState], asks: int = 1
) -> list[bool | None]:
    await resolve(leaf, invoke(leaf, "setup"))
    try:
        answers = []
        for state in (each for each in states for _ in range(asks)):
            with blaming(leaf):
                answer = leaf.stopper(state)
            answer = await resolve(leaf, answer)
            answers.append(None if answer is None else bool(answer))
            leaf.explain(state)
            leaf.used(state)
            leaf.remaining(state)
        return answers
    finally:
        await resolve(leaf, invoke(leaf, "cleanup"))


def _signal_handlers() -> dict[signal.Signals, Any]:
    return {number: signal.getsignal(number) for number in signal.Signals}


def _threads_left(before: set[threading.Thread]) -> list[threading.Thread]:
    """Idle threads of the pools that stoppers are meant to use do not count."""
    pools = ("gepa-stoppers", "AnyIO worker")
    new = [t for t in threading.enumerate() if t not in before and not t.name.startswith(pools)]
    for thread in new:
        thread.join(_THREAD_EXIT_SECONDS)
    return [thread for thread in new if thread.is_alive()]
