"""One piece of paid work, from its admission by every enclosing run to its settlement."""

from __future__ import annotations

from types import TracebackType

from .._errors import ConfigurationError
from .._protocol import SPEND, Need, Usage
from .context import Frame, Stopped, Tally, checked_usage, frame, gates_left_by
from .gate import Gate, Ticket
from .ledger import is_known


class Work(Tally):
    def __init__(
        self,
        gates: tuple[Gate, ...],
        evaluations: int,
        tokens: int | None,
        cost: float | None,
        closing: bool,
    ) -> None:
        super().__init__(gates)
        if type(evaluations) is not int or evaluations < 0:
            raise ConfigurationError(
                f"evaluations is a whole number, 0 or more, not {evaluations!r}"
            )
        self._reserved_tokens, cost = checked_usage(tokens, cost)
        self._reserved_cost = cost if is_known(cost) else None
        self._evaluations = evaluations
        self._closing = closing
        self._enclosing = frame.get().works
        self._tickets: dict[Gate, Ticket] = {}
        self.frame = Frame(gates, (*self._enclosing, self))

    async def __aenter__(self) -> None:
        await self.begin()
        self._token = frame.set(self.frame)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        frame.reset(self._token)
        await self.end(error)

    async def begin(self) -> None:
        unpriced = bool(self._reserved_tokens) and self._reserved_cost is None
        if unpriced:
            self._require("cost", "this call has no known price")
        for gate in self.gates:
            ticket = self._ticket(gate)
            admitted = False
            try:
                admitted = await gate.admit(ticket)
            finally:
                if not admitted:
                    self._release()
            if not admitted:
                # Marked, so that work which swallows the exception still doesn't count as done.
                for work in self._enclosing:
                    if gate in work.gates:
                        work.refused_by = gate
                if not ticket.nested:
                    await gate.drain()
                raise Stopped(gate)
            self._tickets[gate] = ticket
        if unpriced:
            for gate in self.gates:
                gate.ledger.mark_unpriced()

    async def end(self, error: BaseException | None) -> None:
        try:
            self._charge_what_is_unknown()
            if error is None and self.refused_by is None and self._evaluations:
                self._check_reports()
        finally:
            self._release()
        left = gates_left_by(error)
        swallowed = None if left or not isinstance(error, Exception | None) else self.refused_by
        for gate in [swallowed] if swallowed else left:
            if gate in self._tickets and not self._tickets[gate].nested:
                await gate.drain()
        if swallowed:
            raise Stopped(swallowed)

    def _ticket(self, gate: Gate) -> Ticket:
        own = gate is self.gates[-1]
        nested = bool(self._enclosing) and any(gate in work.gates for work in self._enclosing)
        evaluations = self._evaluations if own else 0
        usage = Usage(evaluations, self._reserved_tokens or 0, self._reserved_cost or 0.0)
        # A run's own evaluations always count, so they are always asked for.
        privileged = (nested and not evaluations) or (own and self._closing)
        return Ticket(self, usage, self._enclosing, nested, privileged)

    def _charge_what_is_unknown(self) -> None:
        tokens = self._reserved_tokens if self.tokens is None else None
        cost = None if is_known(self.cost) else self._reserved_cost
        if tokens is not None or cost is not None:
            self.frame.charge(tokens, cost)

    def _check_reports(self) -> None:
        for gate, ticket in self._tickets.items():
            # Inside an enclosing run's own work, it is that work which has to report.
            if ticket.nested and not ticket.usage.evaluations:
                continue
            for need in gate.referee.policy.needs & SPEND:
                if not is_known(getattr(self, need)):
                    with gate.referee.failing():
                        how = f"Give it with Evaluation({need}=...) or report_usage({need}=...)"
                        self._require(need, f"an evaluation reported none. {how}")

    def _require(self, need: Need, problem: str) -> None:
        for gate in reversed(self.gates):
            for leaf in gate.referee.policy.leaves:
                if need in leaf.needs:
                    raise ConfigurationError(f"{leaf.name} needs {need}, but {problem}")

    def _release(self) -> None:
        for gate, ticket in self._tickets.items():
            gate.release(ticket)
