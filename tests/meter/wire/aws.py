"""What Bedrock's formats share: its errors, its binary event streams, and its signatures."""

import base64
import hashlib
import hmac
import re
import zlib
from urllib.parse import quote

from tests.meter.wire.turn import compact

ACCESS_KEY_ID = "AKIDLOOPBACK"
EVENT_STREAM = "application/vnd.amazon.eventstream"

_ERRORS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential={ACCESS_KEY_ID}/(\d+/[\w-]+/bedrock/aws4_request), ?"
    r"SignedHeaders=(\S+), ?Signature=(\w+)"
)
_STRING = b"\x07"


def error(status, message, param=None):
    return {"message": message}


def headers(status, turn=None):
    """An error's kind is in a header. So are the counts of a whole reply to Invoke."""
    named = {"x-amzn-RequestId": "request-loopback"}
    if status != 200:
        named["x-amzn-ErrorType"] = _ERRORS.get(status, "InternalServerException")
    elif turn and turn.shows_usage:
        named["X-Amzn-Bedrock-Input-Token-Count"] = turn.read
        named["X-Amzn-Bedrock-Output-Token-Count"] = turn.written
    return named


def cap_too_large(field, asked, most, model):
    return (
        f"The maximum tokens you requested exceeds the model limit of {most}. Try again with a "
        f"maximum tokens value that is lower than {most}."
    )


def event(kind, data, sort="event"):
    """An error in mid-stream is of the sort `exception`."""
    named = {f":{sort}-type": kind, ":content-type": "application/json", ":message-type": sort}
    head = b""
    for name, value in named.items():
        head += len(name).to_bytes(1) + name.encode()
        head += _STRING + len(value).to_bytes(2) + value.encode()
    payload = compact(data | {"p": "abcdefgh"}).encode()  # Bedrock pads each event.
    message = (16 + len(head) + len(payload)).to_bytes(4) + len(head).to_bytes(4)
    message += zlib.crc32(message).to_bytes(4) + head + payload
    return message + zlib.crc32(message).to_bytes(4)


def invoke_events(turn, documents):
    """The model's own events, each wrapped in a chunk. Bedrock adds its counts to the last."""
    *others, last = documents
    counts = {"inputTokenCount": turn.read, "outputTokenCount": turn.written}
    counts |= {"invocationLatency": 1, "firstByteLatency": 1}
    for document in (*others, last | turn.usage(counts, "amazon-bedrock-invocationMetrics")):
        yield event("chunk", {"bytes": base64.b64encode(compact(document).encode()).decode()})


def is_signed(request, secret):
    """Signature Version 4, over the method, the path, the headers that it names and the body."""
    if not (found := _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))):
        return False
    scope, names, signature = found.groups()
    path, _, query = request.path.partition("?")
    signed = "".join(
        f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in names.split(";")
    )
    canonical = [request.method, quote(path), query, signed, names, _digest(request.raw)]
    when = request.headers.get("X-Amz-Date", "")
    text = "\n".join(["AWS4-HMAC-SHA256", when, scope, _digest("\n".join(canonical).encode())])
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def _digest(content):
    return hashlib.sha256(content).hexdigest()
