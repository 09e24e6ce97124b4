"""Makes any facts into a journal whose checksums are right."""

import json
import zlib
from typing import Any


def with_checksums(facts: list[dict[str, Any]]) -> bytes:
    """Not by the journal's own writer, which refuses NaN."""
    lines, crc = [], 0
    for fact in facts:
        fields = {name: value for name, value in fact.items() if name != "crc"}
        body = json.dumps(fields, separators=(",", ":")).encode()[:-1]
        crc = zlib.crc32(body, crc)
        lines.append(b'%s,"crc":"%08x"}\n' % (body, crc))
    return b"".join(lines)
