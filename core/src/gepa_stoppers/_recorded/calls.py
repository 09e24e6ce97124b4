"""The calls in a journal."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import datetime, timedelta

from .._calls import CallRecord
from .._journal import lines
from .._journal.folder import RunFolder
from .._journal.lines import Fact
from .._run.counters import Counters, read_record
from . import shapes


class Calls:
    """A fold, which is shown each fact before the counters are."""

    def __init__(self) -> None:
        self.records: list[CallRecord] = []
        self._start: Fact = {}

    def apply(self, fact: Fact, before: Counters) -> None:
        if fact["type"] == "usage" and "call" in fact:
            self.records.append(read_record(fact["call"]))
        elif fact["type"] == "start":
            self._start = fact
        elif fact["type"] == "usage" and "model" in fact:
            self.records.append(self._from_totals(fact, before))

    def _from_totals(self, fact: Fact, before: Counters) -> CallRecord:
        """Before version 4, a journal had only a call's model, and the totals after it."""
        since_start = timedelta(seconds=fact["t"] - self._start["t"])
        cost = fact["cost"] - before.settled.cost
        return CallRecord(
            at=datetime.fromisoformat(self._start["at"]) + since_start,
            model=fact["model"],
            input_tokens=fact["tokens"] - before.settled.tokens,
            cost=cost if cost or fact["priced"] else None,
        )


def read_calls(run_dir: str | os.PathLike[str]) -> Iterator[CallRecord]:
    """What `read_run(run_dir).calls` has, one at a time, in memory that does not grow."""
    folder = RunFolder(run_dir)
    folder.require_journal()
    return _calls_in(folder, folder.is_running())


def _calls_in(folder: RunFolder, running: bool) -> Iterator[CallRecord]:
    calls, counters = Calls(), Counters()

    def apply(fact: Fact, _: int) -> None:
        shapes.check_fields(fact, is_evolution=False)
        calls.apply(fact, counters)
        counters.apply(fact)

    for _ in lines.scan(folder.journal, apply):
        yield from calls.records
        calls.records.clear()
    if not running:
        yield from counters.lost_calls().values()
