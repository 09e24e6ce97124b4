"""How a fact becomes a line, and a file of lines becomes facts again."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import ConfigurationError, JournalError

FORMAT = "gepa-stoppers-journal"
VERSION = 1

Fact = dict[str, Any]

_CRC_KEY = b',"crc":"'
_LINE = b"%s" + _CRC_KEY + b'%08x"}\n'
_HEADER_START = f'{{"type":"header","format":"{FORMAT}"'.encode()
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Position(NamedTuple):
    """The end of the whole lines, and the checksum that the next line continues."""

    offset: int = 0
    crc: int = 0


def to_json(fact: Fact) -> bytes:
    return _to_json(fact).encode("ascii")


def encode(fact_as_json: bytes, crc: int) -> tuple[bytes, int]:
    """Each checksum continues the last, so that a lost or moved line shows as well."""
    body = fact_as_json[:-1]
    crc = zlib.crc32(body, crc)
    return _LINE % (body, crc), crc


def read(path: Path, apply: Callable[[Fact], None]) -> Position:
    """Pass each fact to `apply`. A last line with no line break was torn, and is left out."""
    offset = crc = 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if number == 1 and not _HEADER_START.startswith(line[: len(_HEADER_START)]):
                    raise JournalError(f"{path}, line 1: this is not a journal's header")
                if not line.endswith(b"\n"):
                    break
                crc = _apply_line(line, crc, apply, path, number)
                offset += len(line)
    except OSError as error:
        raise JournalError(f"cannot read {path}: {error.strerror}") from error
    return Position(offset, crc)


def _apply_line(
    line: bytes, crc: int, apply: Callable[[Fact], None], path: Path, number: int
) -> int:
    body, _, written = line.rstrip(b"\r\n").rpartition(_CRC_KEY)
    crc = zlib.crc32(body, crc)
    try:
        fact = json.loads(line)
        if number == 1 and fact["version"] > VERSION:
            raise JournalError(
                f"{path} has format version {fact['version']}, and this release reads up to "
                f"{VERSION}. Upgrade gepa-stoppers to open it."
            )
        if written != b'%08x"}' % crc:
            raise ValueError("checksum")
        apply(fact)
    except ConfigurationError:  # A sound line, which `apply` refuses.
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise JournalError(
            f"{path}, line {number} is damaged. Nothing was changed. To carry on from before it, "
            f"copy the first {number - 1} lines to a new run_dir."
        ) from error
    return crc
