"""Bedrock's Invoke for Meta's Llama, which has a format of its own and no tools."""

from tests.meter.wire import aws

PROMPT = ("prompt",)

error = aws.error
cap_too_large = aws.cap_too_large


def cap(body):
    return "max_gen_len", body.get("max_gen_len")


def choices(body):
    return 1


def whole(turn, request):
    return _generation(turn.text, turn.read, turn.written, _ending(turn)) | turn.extra


def chunks(turn, request):
    documents = [
        _generation(word, turn.read if count == 1 else None, count, None)
        for count, word in enumerate(turn.words, 1)
    ]
    return aws.invoke_events(turn, [*documents, _generation("", None, turn.written, _ending(turn))])


def _generation(text, read, written, ending):
    counts = {"prompt_token_count": read, "generation_token_count": written}
    return {"generation": text, **counts, "stop_reason": ending}


def _ending(turn):
    return "length" if turn.truncated else "stop"
