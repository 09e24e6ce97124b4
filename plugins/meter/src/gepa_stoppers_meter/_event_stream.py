"""Amazon's binary framing of a stream, `application/vnd.amazon.eventstream`.

A message is its length and its headers' length, a checksum of those, the headers, the payload and
a checksum of it all. The client verifies the checksums, since it is given the same bytes.
"""

from __future__ import annotations

import base64
import json
import re
import struct
import zlib

_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
_TEXT = 7
"""The type of a header whose value is text."""
_KIND = re.compile(rb"\x0b:event-type\x07..([A-Za-z]+)", re.DOTALL)


def end_of_message(unread: bytes | bytearray) -> int | None:
    """The length of the first message, once all of it has come."""
    length = max(_PRELUDE_BYTES + _CHECKSUM_BYTES, int.from_bytes(unread[:4]))
    return length if len(unread) >= length else None


def data_of(message: bytes) -> str:
    """As JSON: an event under its type's name, a model's own chunk, or an error."""
    start = _PRELUDE_BYTES + int.from_bytes(message[4:8])
    found, payload = _KIND.search(message, 0, start), message[start:-_CHECKSUM_BYTES]
    try:
        if found and found[1] == b"chunk":
            return base64.b64decode(json.loads(payload)["bytes"]).decode()
        return f'{{"{found[1].decode() if found else "error"}": {payload.decode() or "{}"}}}'
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""


def exception(kind: str, message: str) -> bytes:
    named = {
        ":exception-type": kind,
        ":content-type": "application/json",
        ":message-type": "exception",
    }
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _TEXT, len(text)) + text.encode()
        for name, text in named.items()
    )
    payload = json.dumps({"message": message}).encode()
    length = _PRELUDE_BYTES + len(headers) + len(payload) + _CHECKSUM_BYTES
    return _checked(_checked(struct.pack(">II", length, len(headers))) + headers + payload)


def _checked(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
