"""A run's model calls: the dearest, the repeated, the failed, and which of them a page lists."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from gepa_stoppers import CallRecord, RecordedRun

_MAX_LISTED = 10_000
_MAX_DEAREST = 5
_UNSENT = ("reused", "refused")


class Call(NamedTuple):
    number: int
    """Its place in the order that they ended, from 1."""
    record: CallRecord


class Group:
    """Some calls, and what they add up to."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.calls = list(calls)
        records = [call.record for call in self.calls]
        self.outcomes = Counter(each.outcome for each in records)
        self.tokens = sum(each.tokens for each in records)
        self.cost = sum(each.usage.cost for each in records)
        """The cost of the calls whose price is known."""
        self.estimated = sum(each.usage.cost for each in records if each.estimated)
        self.unpriced = sum(each.cost is None and each.tokens > 0 for each in records)

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def first(self) -> CallRecord:
        return self.calls[0].record


class Calls:
    """The calls, in lists and groups that each start with what a reader most wants to see."""

    def __init__(self, run: RecordedRun) -> None:
        self._all = [Call(number, record) for number, record in enumerate(run.calls, 1)]
        self.sent = Group(each for each in self._all if each.record.outcome not in _UNSENT)
        self.unsent = Group(each for each in self._all if each.record.outcome in _UNSENT)
        self.spans_days = len({record.at.date() for record in run.calls}) > 1

        billed = (each for each in self._all if any(_size(each)))
        self._by_cost = heapq.nlargest(_MAX_LISTED, billed, key=_size)
        self.dearest = self._by_cost[:_MAX_DEAREST]

        # A call that was cut is sent again by the meter, and not by the program.
        whole = (each for each in self.sent.calls if each.record.outcome != "cut")
        known = (each for each in whole if each.record.fingerprint)
        same_request = _grouped(known, lambda record: record.fingerprint, at_least=2)
        self.repeated = sorted(same_request, key=lambda it: (it.cost, len(it)), reverse=True)
        self.times_sent = {group.first.fingerprint: len(group) for group in self.repeated}

        failed = (each for each in self._all if each.record.outcome not in ("answered", "reused"))
        same_way = _grouped(failed, lambda record: (record.outcome, record.status, record.model))
        self.failures = sorted(same_way, key=len, reverse=True)

    def __len__(self) -> int:
        return len(self._all)

    def to_list(self) -> list[Call]:
        """As many as a page lists. The dearest, slowest, failed, repeated and latest take turns."""
        lists = (
            self._by_cost,
            heapq.nlargest(_MAX_LISTED, self._all, key=lambda each: each.record.seconds),
            _interleaved(group.calls for group in self.failures),
            [call for group in self.repeated for call in group.calls],
            self._all[::-1],
        )
        wanted = {call.number: call for call in _interleaved(each[:_MAX_LISTED] for each in lists)}
        return list(wanted.values())[:_MAX_LISTED]

    def other_than(self, numbers: Iterable[int]) -> Group:
        listed = set(numbers)
        return Group(each for each in self._all if each.number not in listed)


def _size(call: Call) -> tuple[float, int]:
    return call.record.usage.cost, call.record.tokens


def _grouped(
    calls: Iterable[Call], key: Callable[[CallRecord], Hashable], at_least: int = 1
) -> list[Group]:
    groups: dict[Hashable, list[Call]] = {}
    for call in calls:
        groups.setdefault(key(call.record), []).append(call)
    return [Group(members) for members in groups.values() if len(members) >= at_least]


def _interleaved(lists: Iterable[list[Call]]) -> list[Call]:
    """The first of each list, then the second of each, and so on."""
    placed = itertools.chain.from_iterable(map(enumerate, lists))
    return [call for _, call in sorted(placed, key=lambda each: each[0])]
