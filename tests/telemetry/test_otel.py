import itertools
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import ProxyTracerProvider, StatusCode

from gepa_stoppers import ConfigurationError, StopReason, Supervisor
from gepa_stoppers_telemetry import OtelObserver
from tests.telemetry.helpers import SECRET, evolution, loop, loop_that_loses_a_call

pytestmark = pytest.mark.anyio


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.observer = OtelObserver("router", tracer_provider=self.tracers, meter_provider=meters)

    def spans(self, name):
        finished = self.exporter.get_finished_spans()
        return [span for span in finished if span.name == f"gepa_stoppers.{name}"]

    def metrics(self):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {
            metric.name.removeprefix("gepa_stoppers."): point.value
            for metric in scope.metrics
            for point in metric.data.data_points
        }


def attributes(span):
    return {key.removeprefix("gepa_stoppers."): value for key, value in span.attributes.items()}


@pytest.fixture
def sdk(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)  # It exports to memory alone.
    return Sdk()


async def test_a_span_for_the_run_holds_one_for_each_iteration(sdk, caplog):
    with sdk.tracers.get_tracer("mine").start_as_current_span("job") as job:
        await loop(sdk.observer, (0.2, 0.1, 0.5, 0.9), {"max_evaluations": 3})

    [run], iterations = sdk.spans("run"), sdk.spans("iteration")
    assert run.parent.span_id == job.context.span_id
    assert [span.parent.span_id for span in iterations] == [run.context.span_id] * 3
    assert run.start_time <= iterations[0].start_time < iterations[-1].end_time <= run.end_time
    assert all(a.end_time == b.start_time for a, b in itertools.pairwise(iterations))
    assert attributes(iterations[1]) == {
        "run.kind": "loop",
        "run.name": "router",
        "iteration.number": 2,
        "iteration.score": 0.1,
        "iteration.accepted": False,
        "iteration.best_score": 0.2,
        "iteration.evaluations": 1,
        "iteration.tokens": 10,
        "iteration.cost": 0.25,
    }
    ended = attributes(run)
    assert ended["stop.stopped_by"] == ("max_evaluations",)
    assert ended["stop.explanation"] == "max_evaluations: 3 of 3 evaluations used"
    assert (ended["run.best_score"], ended["run.cost"]) == (0.5, 0.75)
    assert run.status.status_code is StatusCode.UNSET
    assert not caplog.messages


async def test_metrics_follow_the_run_and_include_an_iteration_cut_short(sdk):
    async with Supervisor(observers=sdk.observer) as run:
        run.report(evaluations=2, tokens=10, cost=0.5)
        await run.record(score=-3)
        during = sdk.metrics()
        run.report(evaluations=1, tokens=5, cost=0.25)
    alike = {"best_score": -3, "iterations": 1}
    assert during == alike | {"evaluations": 2, "tokens": 10, "cost": 0.5}
    assert sdk.metrics() == alike | {"evaluations": 3, "tokens": 15, "cost": 0.75, "runs": 1}


async def test_a_resumed_evolution_counts_nothing_twice_and_sends_no_text(sdk, tmp_path):
    await evolution(sdk.observer, max_iterations=2, run_dir=tmp_path)
    result = await evolution(sdk.observer, max_iterations=5, run_dir=tmp_path)

    assert sdk.metrics() == {
        "best_score": result.final_score,
        "iterations": 5,
        "evaluations": result.total_evaluations,
        "tokens": result.total_tokens,
        "cost": result.cost,
        "runs": 2,
        "limit.used": 1,
    }
    first, second = (span.context.span_id for span in sdk.spans("run"))
    assert [span.parent.span_id for span in sdk.spans("iteration")] == [first] * 2 + [second] * 3
    assert all(SECRET not in span.to_json() for span in sdk.exporter.get_finished_spans())


def test_a_synchronous_loop_with_no_score_and_no_price_reports_neither(sdk):
    with Supervisor(observers=sdk.observer) as run:
        run.report(tokens=10)
        run.record()
    assert sdk.metrics() == {"iterations": 1, "tokens": 10, "runs": 1}
    assert not {"run.cost", "run.best_score"} & set(attributes(*sdk.spans("run")))


async def test_a_failure_marks_the_span_without_its_text(sdk):
    with pytest.raises(RuntimeError):
        async with Supervisor(observers=sdk.observer):
            raise RuntimeError(f"bad key {SECRET}")
    [run] = sdk.spans("run")
    assert run.status.status_code is StatusCode.ERROR
    assert SECRET not in run.to_json()


async def test_a_lone_surrogate_is_spelled_out(sdk):
    async with Supervisor(observers=sdk.observer) as run:
        run.finish(StopReason.COMPLETED, "found caf\udce9")
    assert attributes(*sdk.spans("run"))["stop.explanation"] == r"found caf\udce9"


async def test_a_stop_does_not_wait_for_an_exporter_that_hangs(sdk):
    hung, released = threading.Event(), threading.Event()

    class Hanging(InMemorySpanExporter):
        def export(self, spans):
            if spans[0].name == "gepa_stoppers.iteration":
                hung.set()
                released.wait()

    class OnceHung:
        live, grace = True, 0

        def __call__(self, state):
            return hung.is_set()

    sdk.tracers.add_span_processor(SimpleSpanProcessor(Hanging()))
    result = await loop(sdk.observer, policy=OnceHung())
    released.set()
    assert result.total_iterations == 1
    assert attributes(*sdk.spans("run"))["stop.stopped_by"] == ("OnceHung",)


async def test_a_second_run_at_once_is_refused(sdk):
    async with Supervisor(observers=sdk.observer):
        with pytest.raises(ConfigurationError, match="in use by another run"):
            await loop(sdk.observer)
    assert attributes(*sdk.spans("run"))["stop.reason"] == "completed"


async def test_with_no_sdk_it_warns_and_the_run_goes_on(caplog, monkeypatch):
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", ProxyTracerProvider)
    assert (await loop("otel")).total_iterations == 3
    assert "spans go nowhere" in caplog.text


async def test_estimated_and_reserved_money_have_their_own_figures(sdk):
    await loop_that_loses_a_call(sdk.observer)
    metrics, ended = sdk.metrics(), attributes(sdk.spans("run")[0])
    assert [metrics[name] for name in ("cost", "estimated_cost", "reserved_cost")] == [
        0.75,
        0.25,
        0,
    ]
    assert (ended["run.estimated_cost"], "run.reserved_cost" in ended) == (0.25, False)
    assert attributes(sdk.spans("iteration")[0])["iteration.estimated_cost"] == 0.25
