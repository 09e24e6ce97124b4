"""Pays for proposals."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import anyio

from .._concurrency.calls import call_isolated
from .._run import AsyncRun
from .failures import FailureLog, error_of_the_run, is_failure
from .lookahead import Lookahead
from .pool import Draft
from .result import SkipReason
from .task import Propose, Trial


class NoProposal(NamedTuple):
    skip_reason: SkipReason
    rejection_reason: str | None = None


class Reflector:
    """Each reflection is one piece of the run's work. A failure during a stop is not recorded."""

    def __init__(
        self, propose: Propose, timeout: float | None, run: AsyncRun, lookahead: Lookahead
    ) -> None:
        self._propose = propose
        self._timeout = timeout
        self._run = run
        self._lookahead = lookahead
        self._failures = FailureLog("propose")

    async def reflect(self, component: str, parent: Draft, trials: list[Trial]) -> str | NoProposal:
        seconds, components = self._timeout, dict(parent.components)
        try:
            async with self._lookahead.reflection(parent) as usage:
                with anyio.move_on_after(seconds) if seconds else nullcontext() as timeout:
                    text = await call_isolated(self._propose, component, components, trials)
        except BaseException as error:
            if not is_failure(error):
                raise
            if fatal := error_of_the_run(error):
                raise fatal from fatal.__cause__
            self._run.checkpoint()
            return NoProposal("reflection_error", self._failures.note(error))
        self._run.warn_if_unreported(usage, "propose")
        if timeout and timeout.cancelled_caught:
            return NoProposal("reflection_timeout", f"no proposal in {seconds:g} s")
        if not isinstance(text, str | None):
            reason = f"propose should return text, not {type(text).__name__}"
            return NoProposal("reflection_error", reason)
        return text if text and text.strip() else NoProposal("empty_proposal")
