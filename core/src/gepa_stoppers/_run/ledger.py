"""Turns what happens in a run into facts, for its counters and its journal."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .._calls import CallRecord
from .._journal.lines import Fact
from .._journal.writer import Journal
from .._json import nearest_json
from .._protocol import NOTHING, UNSTARTED, StopperState, Usage
from .._results import Record
from .counters import Counters, record_as_json, state_as_json


class Ledger:
    """Each fact goes to the journal and to the counters, in one order. Hold the run's lock."""

    def __init__(self, counters: Counters, journal: Journal | None, now: Callable[[], float]):
        self.counters = counters
        self.journal = journal
        self.call_ids = itertools.count()
        self._now = now
        self._origin = now() - counters.seconds

    def seconds(self) -> float:
        """Active time, in whole microseconds, which keeps the journal's lines short."""
        return int((self._now() - self._origin) * 1e6) / 1e6

    def stop_clock(self) -> None:
        stopped_at = self._now()
        self._now = lambda: stopped_at

    def state(self, plus: Usage = NOTHING) -> StopperState:
        return self.counters.state(self.seconds(), plus)

    def write(self, kind: str, **fields: object) -> None:
        fact = {"type": kind, "t": self.seconds(), **fields}
        is_to_come = kind in ("work", "sent")
        if not is_to_come:  # It has happened, whether or not it can be recorded.
            self.counters.apply(fact)
        if self.journal is not None:
            self.journal.append(fact)
        if is_to_come:  # Work that could not be recorded does not start.
            self.counters.apply(fact)

    def write_usage(
        self,
        *,
        spent: Usage = NOTHING,
        reserved: Usage | None = None,
        priced: bool | None = None,
        estimated: bool = False,
        **details: object,
    ) -> None:
        """Add `spent`, and replace what is `reserved`. Once a price is unknown, it stays so."""
        counters = self.counters
        settled, reserved = counters.settled + spent, reserved or counters.reserved
        self.write(
            "usage",
            tokens=settled.tokens,
            cost=settled.cost,
            reserved_tokens=reserved.tokens,
            reserved_cost=reserved.cost,
            priced=counters.priced if priced is None or counters.priced is False else priced,
            estimated_cost=counters.estimated_cost + spent.cost * estimated,
            **details,
        )

    def write_call(self, record: CallRecord, call_id: int | None, reserved: Usage | None) -> None:
        """In one line with the totals, so that after a kill the records still add up to those."""
        self.write_usage(
            spent=record.usage,
            reserved=reserved,
            priced=False if record.cost is None else True if record.tokens else None,
            estimated=record.estimated,
            id=call_id,
            call=record_as_json(record),
        )

    def write_baseline(self, score: float) -> StopperState:
        state = replace(self.state(), best_score=score, candidates_count=1)
        self.write("baseline", state=state_as_json(state))
        return state

    def write_iteration(
        self,
        record: Record,
        candidates_count: int | None,
        view: View | None,
        *,
        deferred: bool,
        closing: bool,
    ) -> StopperState:
        """Gives the new state, as `view` shows it. `closing` follows a boundary stopper's stop."""
        last = self.state()
        state = StopperState(
            last.iteration + 1,
            record.score if record.accepted and record.score is not None else last.best_score,
            0 if record.accepted else last.stagnation_counter + (not deferred),
            last.total_evaluations,
            last.candidates_count if candidates_count is None else candidates_count,
            last.elapsed_seconds,
            record.score,
            total_tokens=last.total_tokens,
            cost=last.cost,
            deferred=deferred,
            estimated_cost=last.estimated_cost,
            reserved_cost=last.reserved_cost,
        )
        shown = view(state) if view else state
        details: dict[str, object] = {}
        if self.journal is not None:
            fields = {name: nearest_json(value) for name, value in vars(record).items()}
            details = {"record": fields, **view_as_json(shown)}
        if closing:
            details["closing"] = True
        self.write("iteration", state=state_as_json(state), **details)
        return shown


View = Callable[[StopperState], StopperState]
_log = logging.getLogger("gepa_stoppers")


def view_as_json(shown: StopperState) -> Fact:
    """A loop's own kind of state is kept, so that a resumed run's stoppers see it again."""
    if type(shown) is StopperState or not isinstance(shown, StopperState):
        return {}
    own = {k: nearest_json(v) for k, v in vars(shown).items() if k not in vars(UNSTARTED)}
    return {"view": {"class": _name(type(shown)), "fields": own}}


def read_view(state: StopperState, view: Fact) -> StopperState:
    """A journal never makes us import anything, so a class that is not loaded gives `state`."""
    loaded: list[type] = list(_subclasses(StopperState))
    matches = [each for each in loaded if _name(each) == view["class"]]
    # The class may have moved to another module since.
    matches = matches or [
        each for each in loaded if view["class"].endswith(f".{each.__qualname__}")
    ]
    return _builder(matches[-1])(state, view["fields"]) if matches else state


@functools.lru_cache(maxsize=16)
def _builder(kind: type) -> Callable[[StopperState, Fact], StopperState]:
    from pydantic import TypeAdapter

    adapter = functools.cache(lambda: TypeAdapter[Any](kind))
    warn = functools.cache(lambda: _log.warning("%s cannot be rebuilt from JSON", _name(kind)))

    def build(state: StopperState, fields: Fact) -> StopperState:
        try:
            view: StopperState = adapter().validate_python(vars(state) | fields)
        except Exception:
            warn()
            return state
        return view

    return build


def _subclasses(base: type[StopperState]) -> Iterator[type[StopperState]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
