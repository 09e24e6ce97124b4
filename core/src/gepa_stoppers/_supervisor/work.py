"""One piece of paid work, from its admission by every enclosing run to its settlement."""

from __future__ import annotations

from .._errors import ConfigurationError
from .._policy.tree import needing
from .._protocol import Need, Usage
from .context import Frame, Stopped, Tally, checked_usage, frame, gates_left_by
from .gate import Gate, Ticket
from .ledger import is_known

_EVALUATIONS = (Usage(0), Usage(1))


class Work(Tally):
    def __init__(
        self,
        gates: tuple[Gate, ...],
        evaluations: int,
        tokens: int | None,
        cost: float | None,
        closing: bool,
    ) -> None:
        if type(evaluations) is not int or evaluations < 0:
            raise ConfigurationError(
                f"evaluations is a whole number, 0 or more, not {evaluations!r}"
            )
        if tokens is not None or cost is not None:
            tokens, cost = checked_usage(tokens, cost)
            cost = cost if is_known(cost) else None
        super().__init__(gates)
        self._reserved_tokens, self._reserved_cost = tokens, cost
        self._evaluations = evaluations
        self._closing = closing
        self._enclosing = frame.get().works
        self._tickets: dict[Gate, Ticket] = {}

    async def __aenter__(self) -> None:
        if not self.begin_at_once():
            await self.begin()
        self._token = frame.set(self.frame)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        frame.reset(self._token)
        if self.settle(error):
            await self.leave(error)

    @property
    def frame(self) -> Frame:
        return Frame(self.gates, (*self._enclosing, self))

    def begin_at_once(self) -> bool:
        """Begin, if this is the common case, which takes no event loop. If not, `begin` has to."""
        reserves = self._reserved_tokens or self._reserved_cost
        if len(self.gates) > 1 or self._enclosing or self._evaluations > 1 or reserves:
            return False
        [gate], ticket = self.gates, Ticket(self, _EVALUATIONS[self._evaluations])
        if admitted := gate.admit_at_once(ticket):
            self._tickets[gate] = ticket
        return admitted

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

    def settle(self, error: BaseException | None) -> bool:
        """End the work, which raised `error`. If this is True, a stop has to `leave` it."""
        try:
            if self._reserved_tokens is not None or self._reserved_cost is not None:
                self._charge_what_is_unknown()
            if error is None and self.refused_by is None and self._evaluations:
                self._check_reports()
        finally:
            self._release()
        return self.refused_by is not None or (error is not None and bool(gates_left_by(error)))

    async def leave(self, error: BaseException | None) -> None:
        """Let other work have its grace, and raise a stop again if the work swallowed it."""
        left = gates_left_by(error)
        swallowed = None if left or not isinstance(error, Exception | None) else self.refused_by
        for gate in [swallowed] if swallowed else left:
            if gate in self.gates and not self._is_nested_in(gate):
                await gate.drain()
        if swallowed:
            raise Stopped(swallowed)

    def _is_nested_in(self, gate: Gate) -> bool:
        return any(gate in work.gates for work in self._enclosing)

    def _ticket(self, gate: Gate) -> Ticket:
        own = gate is self.gates[-1]
        nested = self._is_nested_in(gate)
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
            for need in gate.limited_spend:
                if not is_known(getattr(self, need)):
                    with gate.referee.failing():
                        how = f"Give it with Evaluation({need}=...) or report_usage({need}=...)"
                        self._require(need, f"an evaluation reported none. {how}")

    def _require(self, need: Need, problem: str) -> None:
        for gate in reversed(self.gates):
            if leaf := needing(gate.referee.policy, need):
                raise ConfigurationError(f"{leaf.name} needs {need}, but {problem}")

    def _release(self) -> None:
        while self._tickets:
            gate, ticket = self._tickets.popitem()
            gate.release(ticket)
