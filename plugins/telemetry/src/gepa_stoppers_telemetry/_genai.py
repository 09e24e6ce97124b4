"""A model call, as version 1.41 of OpenTelemetry's conventions for generative AI has it."""

from __future__ import annotations

from opentelemetry import metrics

from gepa_stoppers import CallRecord

from ._facts import Facts

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"

# Any other provider's name is the one that the conventions give it, or they give it none.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "x-ai": "x_ai",
}


def span_name(call: CallRecord) -> str:
    return f"{call.operation} {call.model}".strip()


def operation(call: CallRecord) -> Facts:
    """The attributes that spans and metrics share."""
    return {
        "gen_ai.operation.name": call.operation,
        "gen_ai.provider.name": _PROVIDERS.get(call.provider, call.provider) or None,
        "gen_ai.request.model": call.model or None,
    }


def error(call: CallRecord) -> Facts:
    """Empty for a call that got a reply."""
    if call.outcome == "failed" and call.status and call.status >= 400:
        return {"error.type": str(call.status)}
    return {"error.type": call.outcome} if call.outcome in ("failed", "lost", "refused") else {}


def usage(call: CallRecord) -> Facts:
    if not _has_reported_usage(call):
        return {}
    return {
        "gen_ai.usage.input_tokens": call.input_tokens,
        "gen_ai.usage.output_tokens": call.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": call.reasoning_tokens or None,
    }


class Histograms:
    """The conventions' two metrics for a client, with the buckets that they ask for."""

    def __init__(self, meter: metrics.Meter) -> None:
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "How long a model call took.",
            explicit_bucket_boundaries_advisory=[0.01 * 2**power for power in range(14)],
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "The input or output tokens of a model call.",
            explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
        )

    def record(self, call: CallRecord, attributes: Facts) -> None:
        if call.outcome not in ("reused", "refused"):  # Those never reached a provider.
            self._duration.record(call.seconds, attributes | error(call))
        if _has_reported_usage(call):
            for kind, tokens in ("input", call.input_tokens), ("output", call.output_tokens):
                self._tokens.record(tokens, attributes | {"gen_ai.token.type": kind})


def _has_reported_usage(call: CallRecord) -> bool:
    """The conventions allow only counts that are known, so an estimate has none."""
    return call.tokens > 0 and not call.estimated
