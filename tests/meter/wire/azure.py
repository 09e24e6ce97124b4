"""Chat Completions on Azure, where a content filter has its say in each reply."""

from tests.meter.wire import chat
from tests.meter.wire.turn import event

PROMPT = chat.PROMPT
FILTERED = {
    "error": {
        "message": "The response was filtered due to the prompt triggering a content policy.",
        "type": None,
        "param": "prompt",
        "code": "content_filter",
        "status": 400,
        "innererror": {"code": "ResponsibleAIPolicyViolation"},
    }
}
"""The `error` of a 400 whose input is billed."""

_SAFE = {"hate": {"filtered": False, "severity": "safe"}}
_VERDICT = {"prompt_filter_results": [{"prompt_index": 0, "content_filter_results": _SAFE}]}

cap = chat.cap
choices = chat.choices
tool_ids = chat.tool_ids
tools_are_off = chat.tools_are_off
error = chat.error
cap_too_large = chat.cap_too_large


def whole(turn, request):
    return chat.whole(turn, request) | _VERDICT


def chunks(turn, request):
    yield event({"choices": [], "created": 0, "id": "", "model": "", "object": "", **_VERDICT})
    yield from chat.chunks(turn, request)
