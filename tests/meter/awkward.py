"""Replies that are easy to bill wrongly. Every way in must make the same record of each.

They are for Chat Completions and `MODEL`, with no output cap or one of at least 50 tokens.
"""

from typing import NamedTuple

import pytest

from tests.meter.provider import Reply

MODEL = "gpt-4o-mini"
_INPUT, _CACHED, _OUTPUT = 0.15e-6, 0.075e-6, 0.6e-6
_STORY = "Once upon a time there was a budget, and it held."


class Awkward(NamedTuple):
    reply: Reply
    expected: dict
    """Fields of its `CallRecord`. An estimate depends on the request, so it has no amounts here."""
    must_stream: bool = False

    def check(self, record):
        found = {name: getattr(record, name) for name in self.expected}
        assert found == pytest.approx(self.expected)
        assert (record.provider, record.model, record.status) == ("openai", MODEL, 200)
        assert min(record.input_tokens, record.output_tokens, record.cost) > 0


def _usage(prompt, completion, total, cached=0):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def _billed(usage, *, read, written, cached=0, **how):
    cost = (read - cached) * _INPUT + cached * _CACHED + written * _OUTPUT
    tokens = {"input_tokens": read, "cached_tokens": cached, "output_tokens": written}
    expected = {"outcome": "answered", "estimated": False, **tokens, "cost": cost}
    return Awkward(Reply(extra_usage=usage, cost=cost, **how), expected)


AWKWARD = {
    "cached tokens outside the input": _billed(
        _usage(4, 2, 22, cached=16), read=20, cached=16, written=2
    ),
    "reasoning only in the total": _billed(_usage(10, 2, 42), read=10, written=32),
    "a server's own maximum": _billed(
        _usage(10, 3, 13), read=10, written=3, text=_STORY, longest=3
    ),
    "no usage": Awkward(Reply(usage=False), {"outcome": "answered", "estimated": True}),
    "a broken stream": Awkward(
        Reply(_STORY, fault="cut"), {"outcome": "lost", "estimated": True}, must_stream=True
    ),
}
