"""A run's counters, and their record in the journal."""

from __future__ import annotations

import math
import threading
from dataclasses import replace

from .._journal.progress import Progress, known_cost
from .._journal.writer import Journal
from .._protocol import StopperState, Usage
from .._results import Record
from .loop import HomeLoop

NOTHING = Usage()
_WORK = b'{"type":"work","t":%.6f,"evaluations":%d}'


def is_known(amount: float | None) -> bool:
    return amount is not None and not math.isnan(amount)


class Ledger:
    def __init__(self, loop: HomeLoop, journal: Journal | None, past: Progress) -> None:
        self.lock = threading.RLock()
        """Makes asking and counting one step, whichever thread the work is in."""
        self.journal = journal
        self.reservations: dict[object, Usage] = {}
        self._loop = loop
        self._boundary = start = past.state()
        self.priced = False if known_cost(start, past.priced) is None else past.priced
        self._earlier_seconds = start.elapsed_seconds
        self._evaluations = start.total_evaluations
        self._tokens = start.total_tokens
        self._cost = start.cost

    def elapsed(self) -> float:
        """In whole microseconds, which keeps the journal's lines short."""
        return int((self._earlier_seconds + self._loop.seconds()) * 1e6) / 1e6

    def state(self, plus: Usage = NOTHING) -> StopperState:
        # One is made for each piece of work, and a frozen dataclass's __init__ is slow.
        state = object.__new__(StopperState)
        state.__dict__.update(
            self._boundary.__dict__,
            total_evaluations=self._evaluations + plus.evaluations,
            elapsed_seconds=self.elapsed(),
            total_tokens=self._tokens + plus.tokens,
            cost=self._cost + plus.cost,
        )
        return state

    def reserved(self) -> Usage:
        with self.lock:
            return sum(self.reservations.values(), NOTHING)

    def begin(self, evaluations: int) -> None:
        with self.lock:
            if self.journal is not None:  # First: unrecorded work must not start.
                self.journal.append_json(_WORK % (self.elapsed(), evaluations))
            self._evaluations += evaluations

    def reserve(self, holder: object, usage: Usage) -> None:
        with self.lock:
            self.reservations[holder] = Usage(0, usage.tokens, usage.cost)
            if usage.cost and self.priced is None:
                self.priced = True
            self._note_usage()

    def release(self, holder: object) -> None:
        with self.lock:
            del self.reservations[holder]
            self._note_usage()

    def charge(self, tokens: int | None, cost: float | None) -> None:
        with self.lock:
            self._tokens += tokens or 0
            self._cost += cost or 0.0
            if cost is not None and self.priced is None:
                self.priced = True
            self._note_usage()

    def mark_unpriced(self) -> None:
        with self.lock:
            self.priced = False
            self._note_usage()

    def baseline(self, score: float) -> StopperState:
        with self.lock:
            self._boundary = state = replace(self.state(), best_score=score, candidates_count=1)
            self.note("baseline", state=vars(state))
        return state

    def iteration(self, record: Record, candidates_count: int | None) -> StopperState:
        with self.lock:
            last = self._boundary
            best = record.score if record.accepted else None
            self._boundary = state = StopperState(
                last.iteration + 1,
                last.best_score if best is None else best,
                0 if record.accepted else last.stagnation_counter + 1,
                self._evaluations,
                last.candidates_count if candidates_count is None else candidates_count,
                self.elapsed(),
                record.score,
                total_tokens=self._tokens,
                cost=self._cost,
            )
            self.note("iteration", record=vars(record), state=vars(state))
        return state

    def note(self, kind: str, **fields: object) -> None:
        with self.lock:
            if self.journal is not None:
                self.journal.append({"type": kind, "t": self.elapsed(), **fields})

    def _note_usage(self) -> None:
        if self.journal is not None:
            reserved = self.reserved()
            self.note(
                "usage",
                tokens=self._tokens,
                cost=self._cost,
                reserved_tokens=reserved.tokens,
                reserved_cost=reserved.cost,
                priced=self.priced,
            )
