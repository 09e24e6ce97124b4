"""Observers that tell other systems how a run is going."""

from ._otel import OtelObserver
from ._webhook import WebhookObserver

__all__ = ["OtelObserver", "WebhookObserver"]
