"""Stoppers for tool loops. Each class has its policy name, which a result then shows."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from gepa_stoppers import Count, StepResult, Stopper, StopperState, ToolCall, ToolResult, validated

SKIPPED = "Error: the run stopped, so this tool was not called."

_NOISE = re.compile(
    r"""
    \b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
    | \b(call|req|toolu|msg|resp|run|chatcmpl)[_-](?=[a-z]{0,40}\d)\w+
    | \b((chunk|request|call|trace|span|session|correlation)[ _-]?id|pg?id)\W{1,4}[\w-]+
    | \b0x[0-9a-f]{8,}\b
    | \b(\d{4}-\d\d-\d\d[T ])?\d{1,2}:\d\d:\d\d([.,]\d+)?
    | (?<![\w.])(\d+m\ ?)?(\d+(\.\d+)?\ ?[nuµm]s|(\d+\.|(?<=\bin\ ))\d+\ ?(s|secs?|seconds))\b
    | \b(wall[ _]?time|duration|elapsed|latency|took|timestamp)\w{0,16}\W{1,4}\d[\d.]*
    """,
    re.IGNORECASE | re.VERBOSE,
)
"""What differs each time that a tool is run: made-up ids, times of day and how long it took."""

_Exchange = tuple[str, str, int]
"""A tool's name, its arguments and the hash of its result."""


class step_count_is(Stopper):
    """Stop after this many steps."""

    @validated
    def __init__(self, n: Annotated[Count, Field(description="Steps to allow.")]) -> None:
        self.n = n

    def __call__(self, state: StopperState) -> bool:
        return state.iteration >= self.n

    def explain(self, state: StopperState) -> str:
        return f"{state.iteration:,} of {self.n:,} steps taken"

    def used(self, state: StopperState) -> float:
        return min(1.0, state.iteration / self.n)


class has_tool_call(Stopper):
    """Stop after the step in which the model calls this tool."""

    needs = ("tool_calls",)

    @validated
    def __init__(
        self,
        tool_name: Annotated[
            str, Field(min_length=1, alias="name", description="The tool's name.")
        ],
        *,
        successful: Annotated[bool, Field(description="Ignore calls that gave an error.")] = False,
    ) -> None:
        self.tool_name = tool_name
        self.successful = successful

    def __call__(self, state: StopperState) -> bool:
        if self.successful:
            names = [call.name for call, result in _calls_made(state) if not result.is_error]
        else:
            names = [call.name for call in getattr(state, "tool_calls", ())]
        return self.tool_name in names

    def explain(self, state: StopperState) -> str:
        return f"{self.tool_name} {'was' if self(state) else 'has not been'} called"


class repeated_tool_call(Stopper):
    """Stop when a tool has given the same result for the same arguments this many times."""

    needs = ("tool_calls",)

    @validated
    def __init__(
        self, n: Annotated[Count, Field(ge=2, description="Identical calls that end the run.")] = 3
    ) -> None:
        self.n = n
        self.setup()

    def setup(self) -> None:
        self._last_results: dict[object, int] = {}
        self._repeats: Counter[object] = Counter()
        self._most_repeats = 0
        self._most_repeated = "a tool"

    def __call__(self, state: StopperState) -> bool:
        for call, result in _calls_made(state):
            key = _conversation(state), _call_key(call)
            if self._last_results.get(key) != (answer := _result_hash(result)):
                self._last_results[key] = answer
                self._repeats[key] = 0
            self._repeats[key] += 1
            if self._repeats[key] > self._most_repeats:
                self._most_repeats, self._most_repeated = self._repeats[key], call.name
        return self._most_repeats >= self.n

    def explain(self, state: StopperState) -> str:
        return (
            f"{self._most_repeated} had the same arguments and result "
            f"{self._most_repeats} of {self.n} times"
        )


class stuck(Stopper):
    """Stop when a call and its result have come this many times, with nothing new in between."""

    needs = ("tool_calls",)

    @validated
    def __init__(
        self, n: Annotated[Count, Field(ge=2, description="Identical calls that end the run.")] = 3
    ) -> None:
        self.n = n
        self.setup()

    def setup(self) -> None:
        self._seen: defaultdict[object, set[_Exchange]] = defaultdict(set)
        self._repeats: defaultdict[object, Counter[_Exchange]] = defaultdict(Counter)

    def __call__(self, state: StopperState) -> bool:
        seen, repeats = self._seen[_conversation(state)], self._repeats[_conversation(state)]
        for call, result in _calls_made(state):
            if (exchange := (*_call_key(call), _result_hash(result))) not in seen:
                seen.add(exchange)
                repeats.clear()
            repeats[exchange] += 1
        return max(repeats.values(), default=0) >= self.n

    def explain(self, state: StopperState) -> str:
        repeats = self._repeats[_conversation(state)]
        [((name, *_), count)] = repeats.most_common(1) or [(("a tool", "", 0), 0)]
        return (
            f"{name} had the same arguments and result {count} of {self.n} times, "
            "with nothing new in between"
        )


class tool_errors(Stopper):
    """Stop when this many tool calls in a row have failed."""

    needs = ("tool_calls",)

    @validated
    def __init__(
        self, n: Annotated[Count, Field(description="Failures in a row that end the run.")] = 3
    ) -> None:
        self.n = n
        self.setup()

    def setup(self) -> None:
        self._in_a_row: Counter[object] = Counter()

    def __call__(self, state: StopperState) -> bool:
        key = _conversation(state)
        for _, result in _calls_made(state):
            self._in_a_row[key] = self._in_a_row[key] + 1 if result.is_error else 0
        return self._in_a_row[key] >= self.n

    def explain(self, state: StopperState) -> str:
        return f"{self._in_a_row[_conversation(state)]} of {self.n} tool calls in a row failed"


def _conversation(state: StopperState) -> object:
    """A loop that mixes the steps of several conversations marks each step with its own."""
    return getattr(state, "conversation", None)


def _call_key(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(call.arguments, sort_keys=True, default=repr)


def _result_hash(result: ToolResult) -> int:
    return hash(_NOISE.sub("", result.result))


def _calls_made(state: StopperState) -> Iterator[tuple[ToolCall, ToolResult]]:
    """A step's calls with their results, but for those that a stop skipped."""
    if isinstance(state, StepResult):
        for call, result in zip(state.tool_calls, state.tool_results, strict=False):
            if result.result != SKIPPED:
                yield call, result
