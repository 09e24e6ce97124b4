"""What the formats share: a reply that has been decided, and how JSON and events are written."""

import json
from dataclasses import dataclass

CREATED = 1_750_000_000


@dataclass
class Turn:
    """A reply as the provider has decided and billed it. All its choices are alike."""

    model: str
    words: list
    calls: list
    """Triples of an id, a tool's name and its arguments."""
    choices: int
    truncated: bool
    read: int
    written: int
    shows_usage: bool
    extra_usage: dict
    extra: dict
    stored: int = 0
    """The part of the input that was written to a cache."""

    @property
    def text(self):
        return "".join(self.words)

    def usage(self, counts, field="usage"):
        return {field: counts | self.extra_usage} if self.shows_usage else {}


def compact(data):
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)


def arguments(given):
    """A string is left as it is, so that a test can send broken JSON."""
    return given if isinstance(given, str) else compact(given)


def event(data):
    return f"data: {compact(data)}\n\n"


def named_event(data):
    return f"event: {data['type']}\n{event(data)}"
