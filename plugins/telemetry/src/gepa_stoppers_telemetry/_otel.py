from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Annotated

from opentelemetry import metrics, trace
from pydantic import Field

from gepa_stoppers import Record, Result, Run, StopperState, StopReason, validated

from . import _facts as facts
from ._facts import Facts
from ._slot import Slot

_SCOPE = "gepa_stoppers"
_COUNTERS = {
    "iterations": ("{iteration}", "Iterations finished."),
    "evaluations": ("{evaluation}", "Evaluations started."),
    "tokens": ("{token}", "Input and output tokens used."),
    "cost": ("{USD}", "US dollars spent, where the price is known."),
    "estimated_cost": ("{USD}", "The part of the cost that no provider reported."),
}

_log = logging.getLogger("gepa_stoppers.telemetry")


class OtelObserver:
    """Make OpenTelemetry spans for the run and its iterations, and metrics of score and spend."""

    @validated
    def __init__(
        self,
        name: Annotated[
            str | None, Field(description="Tells this run from others, on spans and metrics.")
        ] = None,
        *,
        tracer_provider: Annotated[
            trace.TracerProvider | None, Field(description="By default, the global one.")
        ] = None,
        meter_provider: Annotated[
            metrics.MeterProvider | None, Field(description="By default, the global one.")
        ] = None,
    ) -> None:
        self._name = name
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._slot: Slot[_Recording] = Slot("otel")

    async def on_run_start(self, run: Run) -> None:
        tracers = self._tracer_provider or trace.get_tracer_provider()
        if isinstance(tracers, trace.ProxyTracerProvider) and self._meter_provider is None:
            _log.warning(
                "otel: no OpenTelemetry tracer provider is set, so spans go nowhere. "
                "Set one up, or start the program with opentelemetry-instrument."
            )
        tracer = tracers.get_tracer(_SCOPE)
        meter = metrics.get_meter(_SCOPE, meter_provider=self._meter_provider)
        labels = _attributes("run", {"kind": run.kind, "name": self._name})
        self._slot.fill(run, lambda: _Recording(tracer, meter, labels, run))

    # Ending a span may export it there and then. Being sync, these two run in a thread, which a
    # stop can abandon.
    def on_iteration(self, record: Record, state: StopperState) -> None:
        if recording := self._slot.current:
            recording.add_iteration(record, state)

    def on_run_end(self, result: Result) -> None:
        if recording := self._slot.empty(result):
            recording.end(result)


class _Recording:
    """One run's spans and measurements."""

    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter, labels: Facts, run: Run) -> None:
        self._tracer = tracer
        self._labels = labels
        self._run = run
        self._counters = {
            name: meter.create_counter(f"{_SCOPE}.{name}", unit, description)
            for name, (unit, description) in _COUNTERS.items()
        }
        self._best_score = meter.create_gauge(f"{_SCOPE}.best_score", "", "The best score so far.")
        self._limit_used = meter.create_gauge(f"{_SCOPE}.limit.used", "1", "A limit's share used.")
        self._reserved = meter.create_gauge(
            f"{_SCOPE}.reserved_cost", "{USD}", "US dollars set aside for work in flight."
        )
        self._has_reserved = False
        self._runs = meter.create_counter(f"{_SCOPE}.runs", "{run}", "Runs ended.")
        # What the earlier attempts of a resumed run spent was counted by them.
        self._counted = {name: facts.totals(run.state).get(name) or 0 for name in _COUNTERS}
        self._span = tracer.start_span(f"{_SCOPE}.run", attributes=labels)
        self._last_boundary = time.time_ns()

    def add_iteration(self, record: Record, state: StopperState) -> None:
        totals = facts.totals(state)
        spent = self._measure(totals)
        spent.pop("iterations", None)
        own = {**facts.iteration(record), **spent, "best_score": totals["best_score"]}
        started, self._last_boundary = self._last_boundary, time.time_ns()
        self._tracer.start_span(
            f"{_SCOPE}.iteration",
            context=trace.set_span_in_context(self._span),
            attributes=self._labels | _attributes("iteration", own),
            start_time=started,
        ).end(self._last_boundary)

    def end(self, result: Result) -> None:
        totals, stop = facts.totals(result), facts.stop(result)
        self._measure(totals)
        self._runs.add(1, self._labels | _attributes("stop", {"reason": stop["reason"]}))
        self._span.set_attributes(_attributes("run", totals) | _attributes("stop", stop))
        if result.stop_reason is StopReason.ERROR:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()

    def _measure(self, totals: Facts) -> Facts:
        """Bring the metrics up to these totals. Gives what each counter grew by."""
        if totals["best_score"] is not None:
            self._best_score.set(totals["best_score"], self._labels)
        self._has_reserved |= "reserved_cost" in totals
        if self._has_reserved:  # A gauge keeps its last value, so it has to be told of a 0.
            self._reserved.set(totals.get("reserved_cost", 0.0), self._labels)
        for limit in self._run.limits:
            if limit.used is not None:
                named = _attributes("limit", {"name": limit.name})
                self._limit_used.set(limit.used, self._labels | named)
        growth = {}
        for name, counter in self._counters.items():
            if (amount := (totals.get(name) or 0) - self._counted[name]) > 0:
                counter.add(amount, self._labels)
                growth[name], self._counted[name] = amount, totals[name]
        return growth


def _attributes(group: str, values: Mapping[str, object]) -> Facts:
    return {f"{_SCOPE}.{group}.{key}": value for key, value in values.items() if value is not None}
