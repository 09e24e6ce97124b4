import itertools
import threading
from contextlib import ExitStack

import anyio
import httpx2
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.trace import ProxyTracerProvider, SpanKind, StatusCode

from gepa_stoppers import ModelCall, StopReason, Supervisor
from gepa_stoppers.testing import make_record
from gepa_stoppers_meter import meter
from gepa_stoppers_telemetry import OtelObserver
from tests.meter.asking import asking
from tests.meter.provider import Provider, Reply
from tests.telemetry.helpers import SECRET, evolution, loop, loop_that_loses_a_call

pytestmark = pytest.mark.anyio


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self._collected = {}
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.observer = OtelObserver("router", tracer_provider=self.tracers, meter_provider=meters)

    def spans(self, name):
        finished = self.exporter.get_finished_spans()
        return [span for span in finished if span.name == f"gepa_stoppers.{name}"]

    def calls(self):
        return [span for span in self.exporter.get_finished_spans() if span.kind is SpanKind.CLIENT]

    def metrics(self):
        """The counters and gauges."""
        last = {name: points[-1] for name, points in self._series().items()}
        return {name: point.value for name, point in last.items() if hasattr(point, "value")}

    def points(self, name):
        return self._series().get(name, [])

    def _series(self):
        """A gauge is collected only once for each time that it is set."""
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        for metric in scope.metrics:
            self._collected[metric.name.removeprefix("gepa_stoppers.")] = metric.data.data_points
        return self._collected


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


async def test_one_object_serves_runs_at_once_and_keeps_their_labels_apart(sdk):
    async def request(tenant, cost):
        policy, labels = {"max_cost": 10}, {"tenant": tenant}
        async with Supervisor(policy, observers=sdk.observer, labels=labels):
            await anyio.sleep(0.01)
            ModelCall().note(make_record(input_tokens=1, cost=cost))

    async with anyio.create_task_group() as requests:
        for tenant, cost in ("acme", 1), ("zenith", 4):
            requests.start_soon(request, tenant, cost)
    for name, scale in ("cost", 1), ("call.cost", 1), ("limit.used", 10):
        found = {attributes(it)["label.tenant"]: it.value * scale for it in sdk.points(name)}
        assert found == {"acme": 1, "zenith": 4}


def test_with_no_sdk_it_warns_once_and_runs_go_on(caplog, monkeypatch):
    nothing = ProxyTracerProvider()
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: nothing)
    for _ in range(2):
        assert anyio.run(loop, "otel").total_iterations == 3
    assert caplog.text.count("spans go nowhere") == 1


@pytest.mark.parametrize("own_run", [True, False])
def test_a_metered_call_is_reported_as_it_ends(sdk, own_run):
    policy, options = {"max_cost": 1}, {"observers": sdk.observer, "labels": {"tenant": "acme"}}
    with Provider() as provider, httpx2.Client(trust_env=False) as client, ExitStack() as stack:
        stack.enter_context(meter(policy, **options) if own_run else meter())
        if not own_run:
            stack.enter_context(Supervisor(policy, **options))
        provider.script(Reply(SECRET))
        (question := asking()).post(client, provider.url)

        model, metrics = question.body["model"], sdk.metrics()
        assert metrics["cost"] == metrics["call.cost"] == pytest.approx(provider.cost)
        assert metrics["limit.used"] == pytest.approx(provider.cost)
        [span] = sdk.calls()
    assert (span.name, span.kind) == (f"chat {model}", SpanKind.CLIENT)
    assert span.parent.span_id == sdk.spans("run")[0].context.span_id
    expected = {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_PROVIDER_NAME: "openai",
        gen_ai.GEN_AI_REQUEST_MODEL: model,
        "gepa_stoppers.label.tenant": "acme",
    }
    [duration] = sdk.points(gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION)
    tokens = sdk.points(gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE)
    assert all(expected.items() <= dict(it.attributes).items() for it in (span, duration, *tokens))
    assert {each.attributes[gen_ai.GEN_AI_TOKEN_TYPE]: each.sum for each in tokens} == {
        "input": span.attributes[gen_ai.GEN_AI_USAGE_INPUT_TOKENS],
        "output": 1,
    }
    assert duration.sum == pytest.approx((span.end_time - span.start_time) / 1e9, abs=1e-6)
    assert (duration.explicit_bounds[-1], tokens[0].explicit_bounds[-1]) == (81.92, 67_108_864)
    assert SECRET not in span.to_json()


def test_the_names_are_those_of_the_conventions(sdk):
    providers = ["anthropic", "azure", "bedrock", "gemini", "mistral", "vertex", "x-ai"]
    usage = {"input_tokens": 9, "cached_tokens": 4, "output_tokens": 5, "reasoning_tokens": 2}
    with Supervisor(observers=sdk.observer):
        for provider in providers:
            ModelCall().note(make_record(provider=provider, **usage))
    named = {span.attributes[gen_ai.GEN_AI_PROVIDER_NAME] for span in sdk.calls()}
    assert len(named & {each.value for each in gen_ai.GenAiProviderNameValues}) == len(providers)
    keys = {key for key in sdk.calls()[0].attributes if key.startswith("gen_ai.")}
    assert len(keys & {each for each in vars(gen_ai).values() if isinstance(each, str)}) == 7


@pytest.mark.parametrize(
    ("record", "error", "was_sent"),
    [
        (make_record(outcome="failed", status=429), "429", True),
        (make_record(outcome="lost", input_tokens=9, cost=1, estimated=True), "lost", True),
        (make_record(outcome="refused", status=403), "refused", False),
        (make_record(outcome="reused", model="caf\udce9"), None, False),
    ],
)
def test_a_call_with_no_reported_usage_has_none_made_up(sdk, record, error, was_sent):
    with Supervisor(observers=sdk.observer):
        ModelCall().note(record)
    [span], [counted] = sdk.calls(), sdk.points("calls")
    assert (span.attributes.get("error.type"), span.status.is_ok) == (error, error is None)
    assert attributes(counted)["call.outcome"] == record.outcome
    assert bool(sdk.points("gen_ai.client.operation.duration")) == was_sent
    assert not sdk.points("gen_ai.client.token.usage")
    assert b"gen_ai.usage" not in f"{span.name} {dict(span.attributes)}".encode()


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
