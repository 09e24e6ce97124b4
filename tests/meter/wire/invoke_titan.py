"""Bedrock's Invoke for Amazon's Titan Text."""

from tests.meter.wire import aws

PROMPT = ("inputText",)

error = aws.error
cap_too_large = aws.cap_too_large


def cap(body):
    return "maxTokenCount", body.get("textGenerationConfig", {}).get("maxTokenCount")


def choices(body):
    return 1


def whole(turn, request):
    result = {
        "tokenCount": turn.written,
        "outputText": turn.text,
        "completionReason": _ending(turn),
    }
    return {"inputTextTokenCount": turn.read, "results": [result]} | turn.extra


def chunks(turn, request):
    documents = [
        _piece(word, turn.read if count == 1 else None, None, None)
        for count, word in enumerate(turn.words, 1)
    ]
    return aws.invoke_events(turn, [*documents, _piece("", None, turn.written, _ending(turn))])


def _piece(text, read, written, ending):
    counts = {"inputTextTokenCount": read, "totalOutputTextTokenCount": written}
    return {"outputText": text, "index": 0, **counts, "completionReason": ending}


def _ending(turn):
    return "LENGTH" if turn.truncated else "FINISH"
