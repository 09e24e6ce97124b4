from __future__ import annotations

import functools
import logging
import threading
import time
from collections.abc import Mapping
from typing import Annotated

from opentelemetry import metrics, trace
from pydantic import Field

from gepa_stoppers import CallRecord, Record, Result, Run, StopperState, StopReason, validated

from . import _facts as facts
from . import _genai as genai
from ._facts import Facts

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
    """Make OpenTelemetry spans and metrics of the run, its iterations and its model calls."""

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
        self._recordings: dict[Run, _Recording] = {}

    async def on_run_start(self, run: Run) -> None:
        instruments = _instruments(
            self._tracer_provider or trace.get_tracer_provider(),
            self._meter_provider or metrics.get_meter_provider(),
        )
        self._recordings[run] = _Recording(instruments, self._name, run)

    # Ending a span may export it there and then. Being sync, these three run in a thread, which a
    # stop can abandon.
    def on_call(self, run: Run, call: CallRecord) -> None:
        if recording := self._recordings.get(run):
            recording.add_call(call)

    def on_iteration(self, run: Run, record: Record, state: StopperState) -> None:
        if recording := self._recordings.get(run):
            recording.add_iteration(record, state)

    def on_run_end(self, run: Run, result: Result) -> None:
        if recording := self._recordings.pop(run, None):
            recording.end(result)


class _Instruments:
    def __init__(self, tracers: trace.TracerProvider, meters: metrics.MeterProvider) -> None:
        self.tracer = tracers.get_tracer(_SCOPE, schema_url=genai.SCHEMA_URL)
        meter = meters.get_meter(_SCOPE, schema_url=genai.SCHEMA_URL)
        self.totals = {
            name: meter.create_counter(f"{_SCOPE}.{name}", unit, description)
            for name, (unit, description) in _COUNTERS.items()
        }
        self.best_score = meter.create_gauge(f"{_SCOPE}.best_score", "", "The best score so far.")
        self.limit_used = meter.create_gauge(f"{_SCOPE}.limit.used", "1", "A limit's share used.")
        self.reserved = meter.create_gauge(
            f"{_SCOPE}.reserved_cost", "{USD}", "US dollars set aside for work in flight."
        )
        self.runs = meter.create_counter(f"{_SCOPE}.runs", "{run}", "Runs ended.")
        self.calls = meter.create_counter(f"{_SCOPE}.calls", "{call}", "Model calls ended.")
        self.call_cost = meter.create_counter(
            f"{_SCOPE}.call.cost", "{USD}", "US dollars spent on model calls."
        )
        self.histograms = genai.Histograms(meter)


@functools.lru_cache(maxsize=8)
def _instruments(tracers: trace.TracerProvider, meters: metrics.MeterProvider) -> _Instruments:
    """Runs share them. A service opens a run for each request, and providers keep all they make."""
    if isinstance(tracers, trace.ProxyTracerProvider) and meters is metrics.get_meter_provider():
        _log.warning(
            "otel: no OpenTelemetry tracer provider is set, so spans go nowhere. "
            "Set one up, or start the program with opentelemetry-instrument."
        )
    return _Instruments(tracers, meters)


class _Recording:
    """One run's spans and measurements."""

    def __init__(self, instruments: _Instruments, name: str | None, run: Run) -> None:
        self._instruments, self._run = instruments, run
        self._of_the_run = _attributes("run", {"kind": run.kind, "name": name})
        self._of_the_run |= _attributes("label", run.labels)
        self._lock = threading.Lock()
        self._has_reserved = False
        # What the earlier attempts of a resumed run spent was counted by them.
        self._at_last_boundary = facts.totals(run.state)
        self._counted = dict(self._at_last_boundary)
        self._span = instruments.tracer.start_span(f"{_SCOPE}.run", attributes=self._of_the_run)
        self._as_parent = trace.set_span_in_context(self._span)
        self._last_boundary = time.time_ns()

    def add_call(self, call: CallRecord) -> None:
        instruments, error = self._instruments, genai.error(call)
        shared = (
            self._of_the_run | _attributes("label", call.labels) | _clean(genai.operation(call))
        )
        ending = _attributes("call", {"outcome": call.outcome, "estimated": call.estimated})
        instruments.histograms.record(call, shared)
        instruments.calls.add(1, shared | ending)
        if call.cost:
            instruments.call_cost.add(call.cost, shared | ending)
        self._measure(self._run.state)

        own = _attributes("call", {"cost": call.cost, "request_id": call.request_id})
        started = int(call.at.timestamp() * 1e9)
        span = instruments.tracer.start_span(
            facts.encodable(genai.span_name(call)),
            context=self._as_parent,
            kind=trace.SpanKind.CLIENT,
            attributes=shared | ending | own | error | _clean(genai.usage(call)),
            start_time=started,
        )
        if error:
            span.set_status(trace.StatusCode.ERROR)
        span.end(started + int(call.seconds * 1e9))

    def add_iteration(self, record: Record, state: StopperState) -> None:
        self._measure(self._run.state)
        totals = facts.totals(state)
        spent, self._at_last_boundary = _growth(self._at_last_boundary, totals), totals
        spent.pop("iterations", None)
        own = {**facts.iteration(record), **spent, "best_score": totals["best_score"]}
        started, self._last_boundary = self._last_boundary, time.time_ns()
        self._instruments.tracer.start_span(
            f"{_SCOPE}.iteration",
            context=self._as_parent,
            attributes=self._of_the_run | _attributes("iteration", own),
            start_time=started,
        ).end(self._last_boundary)

    def end(self, result: Result) -> None:
        self._measure(result)
        totals, stop = facts.totals(result), facts.stop(result)
        reason = _attributes("stop", {"reason": stop["reason"]})
        self._instruments.runs.add(1, self._of_the_run | reason)
        self._span.set_attributes(_attributes("run", totals) | _attributes("stop", stop))
        if result.stop_reason is StopReason.ERROR:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()

    def _measure(self, moment: StopperState | Result) -> None:
        """Bring the run's metrics up to this moment."""
        instruments, totals = self._instruments, facts.totals(moment)
        if totals["best_score"] is not None:
            instruments.best_score.set(totals["best_score"], self._of_the_run)
        self._has_reserved |= "reserved_cost" in totals
        if self._has_reserved:  # A gauge keeps its last value, so it has to be told of a 0.
            instruments.reserved.set(totals.get("reserved_cost", 0.0), self._of_the_run)
        for limit in self._run.limits:
            if limit.used is not None:
                named = _attributes("limit", {"name": limit.name})
                instruments.limit_used.set(limit.used, self._of_the_run | named)
        with self._lock:  # Calls and iterations are told of in different threads.
            for name, amount in _growth(self._counted, totals).items():
                instruments.totals[name].add(amount, self._of_the_run)
                self._counted[name] = totals[name]


def _growth(before: Facts, after: Facts) -> Facts:
    """What each counter that has grown grew by."""
    amounts = {name: (after.get(name) or 0) - (before.get(name) or 0) for name in _COUNTERS}
    return {name: amount for name, amount in amounts.items() if amount > 0}


def _attributes(group: str, values: Mapping[str, object]) -> Facts:
    return _clean({f"{_SCOPE}.{group}.{key}": value for key, value in values.items()})


def _clean(attributes: Facts) -> Facts:
    """Without those that have no value, and with nothing that an exporter would reject."""
    return {
        facts.encodable(key): facts.encodable(value) if isinstance(value, str) else value
        for key, value in attributes.items()
        if value is not None
    }
