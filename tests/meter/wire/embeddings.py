"""OpenAI's embeddings."""

import base64
import struct

from tests.meter.wire import chat

PROMPT = ("input",)
VECTOR = (0.5, -0.5, 0.5, -0.5)

error = chat.error


def cap(body):
    return None, None


def choices(body):
    """Nothing is written, so there is no output to bill."""
    return 0


def whole(turn, request):
    given = request.body["input"]
    # A flat list of numbers is one input, already cut into tokens.
    count = 1 if isinstance(given, str) or all(isinstance(n, int) for n in given) else len(given)
    vector = VECTOR
    if request.body.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack(f"<{len(VECTOR)}f", *VECTOR)).decode()
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)]
    usage = turn.usage({"prompt_tokens": turn.read, "total_tokens": turn.read})
    return {"object": "list", "data": data, "model": turn.model} | usage | turn.extra
