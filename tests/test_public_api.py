"""A program that was written against a release keeps working. Never regenerate the fixture."""

import pytest

from tests.public_api import broken_since, describe, takes_every_call_of


def test_every_released_name_and_signature_is_still_there():
    assert broken_since("api-0.1.0.json", describe()) == []


A, B = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]


@pytest.mark.parametrize(
    "new", [None, [A], [B, A], [A, [*B[:2], "2"]], [A, B, ["c", "KEYWORD_ONLY", None]]]
)
def test_a_signature_that_would_break_a_call_is_noticed(new):
    assert takes_every_call_of([A, B], [A, B, ["c", "KEYWORD_ONLY", "None"]])
    assert not takes_every_call_of([A, B], new)
