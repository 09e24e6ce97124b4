"""Bedrock's Invoke for Claude, whose body is that of Anthropic's Messages."""

import re
from dataclasses import replace

from tests.meter.wire import aws, messages

PROMPT = messages.PROMPT

cap = messages.cap
choices = messages.choices
tool_ids = messages.tool_ids
tools_are_off = messages.tools_are_off
error = aws.error
cap_too_large = aws.cap_too_large


def whole(turn, request):
    """The reply has Anthropic's name for the model, which does not show Bedrock's price."""
    return messages.whole(replace(turn, model=re.sub(r".*anthropic\.", "", turn.model)), request)


def chunks(turn, request):
    events = messages.events(turn, whole(turn, request))
    return aws.invoke_events(turn, [each for each in events if each["type"] != "ping"])
