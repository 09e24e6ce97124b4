from __future__ import annotations

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from gepa_stoppers import (
    Duration,
    Limit,
    NamedStopper,
    Number,
    Record,
    Result,
    Run,
    StopperState,
    expand_variables,
    validated,
)

from . import _facts as facts
from ._alerts import RUN_OUT, Alerts
from ._endpoint import Endpoint, Failure
from ._facts import Facts
from ._outbox import Delivery, Format, Outbox

_Share = Annotated[Number, Field(gt=0, le=1)]
_Event = Literal["start", "warning", "iteration", "new_best", "end"]
_USUAL_EVENTS = frozenset({"start", "new_best", "warning", "end"})
_REQUEST = "request"
"""The kind of run that a web service opens for each request. There are too many to tell of each."""
_GIVE_BACK_SECONDS = 0.9
"""With the longest `flush_timeout`, this stays within the five seconds that a run's end gets."""
_log = logging.getLogger("gepa_stoppers.telemetry")


class WebhookObserver:
    """Post JSON to a URL as a run starts, improves, nears a limit, runs out and ends."""

    _expands_variables = True

    @validated
    def __init__(
        self,
        url: Annotated[str, Field(description="Where to post. ${NAME} reads the environment.")],
        *,
        events: Annotated[
            Sequence[_Event] | None,
            Field(min_length=1, description="Any of start, iteration, new_best, warning and end."),
        ] = None,
        headers: Annotated[
            Mapping[str, str] | None,
            Field(description="Further HTTP headers. ${NAME} reads the environment."),
        ] = None,
        name: Annotated[
            str | None, Field(description="Tells this run from others, in each event.")
        ] = None,
        retries: Annotated[
            int, Field(ge=0, le=10, description="Further tries for an event, at most 10.")
        ] = 4,
        timeout: Annotated[
            Duration, Field(le=3600, description="How long one try waits on the endpoint.")
        ] = 5.0,
        flush_timeout: Annotated[
            Duration, Field(le=4, description="How long a run's end waits for delivery, up to 4 s.")
        ] = 2.0,
        warn_at: Annotated[
            _Share | Sequence[_Share],
            Field(description="The shares of a limit, such as 0.8, at which to warn."),
        ] = 0.8,
        format: Annotated[
            Format, Field(description="json, or only the text, for slack or google_chat.")
        ] = "json",
    ) -> None:
        headers = headers or {}
        if self._expands_variables:
            url = expand_variables(url, "url")
            headers = {key: expand_variables(headers[key], f"headers.{key}") for key in headers}
        self._endpoint = Endpoint(url, headers, timeout)
        self._new_outbox = partial(Outbox, self._endpoint, format, retries)
        self._shares = warn_at if isinstance(warn_at, Sequence) else [warn_at]
        self._events = events
        self._name = name
        self._flush_timeout = flush_timeout
        self._feeds: dict[Run, _Feed] = {}

    async def on_run_start(self, run: Run) -> None:
        events = self._events or ({"warning"} if run.kind == _REQUEST else _USUAL_EVENTS)
        feed = self._feeds[run] = _Feed(run, self._name, events, self._new_outbox)
        if "start" in events:
            state = run.state
            feed.post("start", "resumed" if state.total_evaluations else "started", state)

        def warn(limit: Limit, share: float) -> Delivery:
            has_run_out = share == RUN_OUT and limit.name in [each.name for each in budgets]
            what = "has run out of" if has_run_out else f"passed {share * 100:g}% of"
            news = f"{what} {limit.name}: {limit.explanation}".rstrip(": .")
            return feed.post("warning", news, run.state, limit=facts.limit(limit, share))

        leaves = [leaf for leaf in run.policy.leaves if leaf.budget_id or run.kind != _REQUEST]
        # The `end` event says that a run's own budget has run out, so no warning need do so.
        budgets = [
            leaf
            for leaf in leaves
            if leaf.budget_id or (_limits_spend(leaf) and "end" not in events)
        ]
        if leaves and "warning" in events:
            feed.alerts = Alerts(
                run,
                leaves=leaves,
                budgets=budgets,
                shares=self._shares,
                audience=self._endpoint.id,
                warn=warn,
            )

    async def on_iteration(self, run: Run, record: Record, state: StopperState) -> None:
        if (feed := self._feeds.get(run)) is None:
            return
        number, own = record.iteration_number, facts.iteration(record)
        if "iteration" in feed.events:
            feed.post("iteration", f"finished iteration {number:,}", state, iteration=own)
        if "new_best" in feed.events and record.accepted:
            feed.post("new_best", f"improved at iteration {number:,}", state, iteration=own)

    def on_run_end(self, run: Run, result: Result) -> None:
        if (feed := self._feeds.pop(run, None)) is None:
            return
        feed.logs_a_drop = False  # From here on, lost events are counted as the feed closes.
        deadline = time.monotonic() + self._flush_timeout
        if feed.alerts:
            feed.alerts.poll_last(self._flush_timeout / 4)
        if "end" in feed.events:
            # The event that matters most must not be lost behind a backlog or a request that hangs.
            feed.overtake_backlog(deadline - self._flush_timeout / 2 - time.monotonic())
            stop = facts.stop(result)
            why = ", ".join(stop["stopped_by"]) or stop["reason"]
            news = f"{'was interrupted' if result.interrupted else 'ended'} ({why})"
            feed.post("end", news, result, stop=stop)
        feed.close(deadline)
        if feed.alerts:
            feed.alerts.close(_GIVE_BACK_SECONDS)


class NamedWebhook(WebhookObserver):
    """Post JSON to a URL as a run starts, improves, nears a limit, runs out and ends.

    This is what the name `webhook` makes. Options that come with a name are already expanded.
    """

    _expands_variables = False


def _limits_spend(leaf: NamedStopper) -> bool:
    return not leaf.needs.isdisjoint({"tokens", "cost"})


class _Feed:
    """One run's events."""

    def __init__(
        self,
        run: Run,
        name: str | None,
        events: Collection[str],
        new_outbox: Callable[[Callable[[Failure], None]], Outbox],
    ) -> None:
        self.alerts: Alerts | None = None
        self.events = events
        self.logs_a_drop = True
        self._lock = threading.Lock()
        self._run: Facts = {"id": uuid.uuid4().hex, "kind": run.kind, "name": name}
        if run.labels:
            self._run["labels"] = dict(run.labels)
        self._subject = name or f"The {run.kind}"
        self._new_outbox = partial(new_outbox, self._log_the_first_drop)
        self._outboxes = [self._new_outbox()]
        self._posted = 0

    def post(
        self, event: _Event, news: str, moment: StopperState | Result, **details: Facts
    ) -> Delivery:
        totals = facts.totals(moment)
        best = "" if totals["best_score"] is None else f" Best score: {totals['best_score']:g}."
        with self._lock:  # Warnings come from another thread.
            self._posted += 1
            message = {
                "event": event,
                "text": f"{self._subject} {news}.{best}",
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "run": self._run,
                "sequence": self._posted,
                "totals": totals,
                **details,
            }
            return self._outboxes[-1].put(message)

    def overtake_backlog(self, seconds: float) -> None:
        """Give the backlog this much of a start. Later events do not queue behind it."""
        backlog = self._outboxes[-1]
        backlog.drain(seconds, or_until_throttled=True)
        if not backlog.is_throttled:  # Or else two senders would compete for one turn.
            self._outboxes.append(self._new_outbox())

    def close(self, deadline: float) -> None:
        for outbox in self._outboxes:
            outbox.drain(deadline - time.monotonic())
            outbox.abandon()
        if lost := self._posted - sum(outbox.delivered for outbox in self._outboxes):
            causes = [outbox.last_failure for outbox in self._outboxes if outbox.last_failure]
            cause = causes[-1] if causes else "the endpoint was too slow"
            _log.warning("webhook: %d of %d events were lost (%s)", lost, self._posted, cause)

    def _log_the_first_drop(self, failure: Failure) -> None:
        if self.logs_a_drop:
            self.logs_a_drop = False
            _log.warning("webhook: dropped an event (%s). The run goes on.", failure.cause)
