"""Bedrock's Invoke for Amazon's Nova, whose body is like Converse's."""

from tests.meter.wire import aws, converse

PROMPT = converse.PROMPT

choices = converse.choices
tool_ids = converse.tool_ids
tools_are_off = converse.tools_are_off
whole = converse.whole
error = aws.error
cap_too_large = aws.cap_too_large


def cap(body):
    """It has two names, and many programs use the older."""
    settings = body.get("inferenceConfig", {})
    name = "max_new_tokens" if "max_new_tokens" in settings else "maxTokens"
    return name, settings.get(name)


def chunks(turn, request):
    return aws.invoke_events(turn, [{kind: data} for kind, data in converse.events(turn)])
