"""What a meter has learned of servers and of conversations."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_log = logging.getLogger("gepa_stoppers.meter")


@dataclass
class ServerQuirks:
    """What one model on one server has shown of itself."""

    largest_cap: int | None = None
    """Of ours that it takes, once it has rejected one."""
    accepted_cap: int = 0
    rejected_fields: set[tuple[str, ...]] = field(default_factory=set)
    rejects_stream_options: bool = False
    counts_tokens: bool = True
    longest_reply: int = 0
    served: set[tuple[str, tuple[tuple[str, str], ...]]] = field(default_factory=set)
    """The models and tiers that its replies have named, which a request may not show."""
    extra_input: int = 0
    extra_output: int = 0
    tool_factor: float = 1.0
    markup: float = 1.0
    """What it has been seen to need above the bounds on input, output, its tools and its price."""


class Recent(Generic[K, V]):
    """A mapping that forgets its oldest entries. Any thread may use it."""

    def __init__(self, size: int = 10_000) -> None:
        self._size = size
        self._values: OrderedDict[K, V] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)


class Memory:
    """Calls in any thread may use it."""

    def __init__(self) -> None:
        self.reply_sizes: Recent[str, int] = Recent()
        """The tokens of each reply and reasoning item, by its id."""
        self.conversations: Recent[bytes, tuple[int, int, int, int]] = Recent()
        """By a request's hash: its input, the earlier reasoning, and its output and reasoning."""
        self.transcripts: Recent[str, list[object]] = Recent(1000)
        """What servers store of conversations, by the ids that later requests give instead."""
        self.containers: Recent[str, bool] = Recent()
        """Those whose fee has been charged."""
        self.page_counts: Recent[int, int] = Recent()
        self._quirks: dict[object, ServerQuirks] = {}
        self._warned: dict[object, object] = {}

    def quirks(self, origin: str, model: str) -> ServerQuirks:
        return self._quirks.setdefault((origin, model), ServerQuirks())

    def warn_once(self, topic: object, message: str) -> None:
        if self._warned.setdefault(topic, first := object()) is first:
            _log.warning("%s", message)
