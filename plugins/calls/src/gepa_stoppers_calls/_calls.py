"""Stoppers that look at the calls to models themselves."""

from __future__ import annotations

from collections import deque
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from gepa_stoppers import (
    CallRecord,
    CallRefused,
    CallRequest,
    ConfigurationError,
    Count,
    Stopper,
    StopperState,
    validated,
)

_Pattern = Annotated[str, Field(min_length=1)]


class allowed_models(Stopper):
    """Refuse each call to a model that matches none of these patterns. The run goes on."""

    reentrant = True
    replayable = False

    @validated
    def __init__(
        self,
        patterns: Annotated[
            _Pattern | Annotated[list[_Pattern], Field(min_length=1)],
            Field(description='Such as "gpt-4.1*", or "anthropic:*" for all of a provider\'s.'),
        ],
    ) -> None:
        self.patterns = [patterns] if isinstance(patterns, str) else patterns

    def __call__(self, state: StopperState) -> bool:
        return False

    def before_call(self, request: CallRequest) -> None:
        names = (request.model, f"{request.provider}:{request.model}")
        if not any(fnmatchcase(name, pattern) for name in names for pattern in self.patterns):
            allowed = ", ".join(self.patterns)
            raise CallRefused(f"the model {request.model!r} is not allowed. These are: {allowed}")


class call_errors(Stopper):
    """Stop when this many of the last calls have failed or been lost."""

    replayable = False

    @validated
    def __init__(
        self,
        n: Annotated[Count, Field(description="Failures that end the run.")] = 10,
        *,
        window: Annotated[
            Count | None, Field(description="How many of the last calls count. By default, 2 * n.")
        ] = None,
    ) -> None:
        if window is not None and window < n:
            raise ConfigurationError(f"{n} of the last {window} calls can never fail")
        self.n, self.window = n, window or 2 * n
        self.setup()

    def setup(self) -> None:
        self._last: deque[CallRecord] = deque(maxlen=self.window)

    def on_call(self, call: CallRecord) -> None:
        if call.outcome not in ("reused", "refused"):  # No provider had a part in those.
            self._last.append(call)

    def __call__(self, state: StopperState) -> bool:
        return len(self._failures()) >= self.n

    def explain(self, state: StopperState) -> str:
        failures = self._failures()
        said = f"{len(failures)} of the last {len(self._last)} calls failed (limit {self.n})"
        if not failures:
            return said
        status = failures[-1].status
        how = f"status {status}" if status and status != 200 else "no whole reply"
        return f"{said}, the last with {how}"

    def _failures(self) -> list[CallRecord]:
        return [call for call in self._last.copy() if call.outcome in ("failed", "lost")]
