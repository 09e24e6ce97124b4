"""Shows the tool calls in a run's traffic to the stoppers that read them.

Such a stopper is written for one loop, and is told of each step once. A run may carry many
conversations at once, so each gets copies of its own. A request does not say which conversation it
belongs to, but it repeats the earlier steps, and the copies are found by those.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from .._calls import StepResult, ToolStep
from .._errors import ConfigurationError, describe
from .._policy.tree import NamedStopper, blaming
from .state import RunState

_REMEMBERED = 1000

_Copies = dict[NamedStopper, Any]


class Conversations:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._by_last_step: OrderedDict[int, _Copies] = OrderedDict()

    def judge(self, steps: Sequence[ToolStep], resolve: Callable[[object], object]) -> None:
        """Before a request is paid for. Blocks while the stoppers think."""
        # A model that has given its answer was not going in circles.
        answered = [place for place, step in enumerate(steps, 1) if step.followed_by == "answer"]
        if not (steps := steps[max(answered, default=0) :]):
            return
        keys = _keys(steps)
        with self._run.lock:
            seen = next(
                (n for n in range(len(keys), 0, -1) if keys[n - 1] in self._by_last_step), 0
            )
            copies = self._by_last_step.pop(keys[seen - 1]) if seen else None
        if copies is None:
            copies = {leaf: copy_of(leaf) for leaf in self._run.stoppers.of_conversations}
            # A person who resumes a conversation has seen how it went, and has redirected it.
            seen = len(steps) if steps[-1].followed_by == "user" else 0
        run, answers = self._run, {}
        for number, step in enumerate(steps[seen:], seen + 1):
            totals: dict[str, Any] = vars(run.ledger.state()) | {"iteration": number}
            state = StepResult(**totals, tool_calls=step.tool_calls, tool_results=step.tool_results)
            for leaf, stopper in copies.items():
                with blaming(leaf):
                    answers[leaf] = bool(resolve(stopper(state)))
        with run.lock:
            self._by_last_step[keys[-1]] = copies
            if len(self._by_last_step) > _REMEMBERED:
                self._by_last_step.popitem(last=False)
            if not run.is_ending:
                for leaf, is_yes in answers.items():
                    run.stoppers.heard(leaf, copies[leaf], state, is_yes=is_yes)
                run.poll()


def copy_of(leaf: NamedStopper) -> object:
    """The original is set up and never asked, so a copy of it starts fresh."""
    try:
        return leaf.stopper if leaf.reentrant else copy.deepcopy(leaf.stopper)
    except Exception as error:
        raise ConfigurationError(
            f"{leaf.name} has to be copied for each conversation, which raised {describe(error)}. "
            "Give it a __deepcopy__ that shares what cannot be copied."
        ) from error


def _keys(steps: Sequence[ToolStep]) -> list[int]:
    """For each step: all the calls so far, but only its own results, as agents clear old ones."""
    keys, calls = [], 0
    for step in steps:
        calls = hash((calls, repr(step.tool_calls)))
        keys.append(hash((calls, step.tool_results)))
    return keys
