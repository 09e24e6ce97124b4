from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._calls import CallRecord, CallRequest, ToolStep


def make_request(
    *,
    provider: str = "openai",
    model: str = "a-model",
    host: str = "provider.test",
    labels: Mapping[str, str] | None = None,
    body: Mapping[str, Any] | None = None,
    steps: Iterable[ToolStep] = (),
) -> CallRequest:
    """A request for `before_call`."""
    return CallRequest(
        provider=provider,
        model=model,
        host=host,
        labels=labels or {},
        body={"model": model} if body is None else body,
        read_steps=lambda _: steps,
    )


def make_record(**fields: Any) -> CallRecord:
    """A record for `on_call`. But for the fields given, its call was answered and cost nothing."""
    return replace(CallRecord(provider="openai", model="a-model", status=200), **fields)
