"""Reads a failed attempt: what to tell the user, and whether to try again."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelAuthenticationError,
    ModelConnectionError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
    UserError,
)

_WRONG_SETUP = (401, 404)
_TRANSIENT = (408, 409, 429)
_LONGEST_MESSAGE = 600

_ABOUT_CONTENT = re.compile(
    r"guardrail|moderat|flagged|content.?(polic|filter|safety)|injection|firewall", re.I
)
_ABOUT_ACCESS = re.compile(
    r"key(?!word)|credential|token|permission|auth|access|account|organi[sz]ation|billing"
    r"|country|region|not allowed",
    re.I,
)
# Google's RetryInfo, or words such as "Please try again in 1m12.5s" and "retry after 6 seconds".
_UNIT_SECONDS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "second": 1, "m": 60, "minute": 60}
_UNIT_SECONDS |= {"h": 3600, "hour": 3600}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(millisecond|second|minute|hour|ms|s|m|h)s?(?![a-z])"
_WAITS = [
    re.compile(rf"{lead}((?:{_AMOUNT} ?)+)")
    for lead in (r"retry_?delay\W+", "(?:try again|retry) (?:in|after) ")
]


@dataclass(frozen=True)
class Failure:
    message: str
    status_code: int | None
    transient: bool
    """Whether the same request may succeed later."""
    wrong_setup: bool
    unreachable: bool
    retry_after: float | None


def diagnose(error: Exception, address: str, secrets: list[str]) -> Failure:
    status = status_of(error)
    wrong_setup = _refuses_key(error) or isinstance(error, UserError) or status in _WRONG_SETUP
    unreachable = _is_unreachable(error)
    message = _describe(error, secrets)
    if address and isinstance(error, ModelConnectionError):
        what = "could not connect to" if unreachable else "got no whole reply from"
        message = f"{what} {address} ({message.rstrip('.')})"
    return Failure(
        message=message,
        status_code=status,
        transient=_is_transient(error),
        wrong_setup=wrong_setup,
        unreachable=unreachable,
        retry_after=_wait_asked_for(error),
    )


def status_of(error: Exception) -> int | None:
    return error.status_code if isinstance(error, ModelHTTPError) else None


def is_unbilled(error: Exception) -> bool:
    """Whether the provider gave an error reply, or never had the request."""
    return isinstance(error, ModelHTTPError | UserError) or _is_unreachable(error)


def _is_unreachable(error: Exception) -> bool:
    return isinstance(error, ModelConnectionError) and error.phase == "connect"


def _refuses_key(error: Exception) -> bool:
    """A gateway also answers 403 to one prompt that it dislikes, and only its words tell which."""
    if isinstance(error, ModelHTTPError) and error.status_code == 403:
        said = str(error.body)
        if _ABOUT_CONTENT.search(said) or not _ABOUT_ACCESS.search(said):
            return False
    return isinstance(error, ModelAuthenticationError)


def _wait_asked_for(error: Exception) -> float | None:
    if not isinstance(error, ModelAPIError):
        return None
    if error.retry_after is None and _is_transient(error):
        for pattern in _WAITS:
            if found := pattern.search(str(error.body).lower()):
                amounts = re.findall(_AMOUNT, found[1])
                return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in amounts)
    return error.retry_after


def _is_transient(error: Exception) -> bool:
    if isinstance(error, ModelQuotaExceededError | ModelRequestRejectedError):
        return False
    if isinstance(error, ModelHTTPError):
        if error.provider_retry_hint is not None:
            return error.provider_retry_hint
        return error.status_code in _TRANSIENT or error.status_code >= 500
    return isinstance(error, ModelAPIError)


def _describe(error: Exception, secrets: list[str]) -> str:
    if _refuses_key(error):
        # Servers quote the key, or a part of it, which no search for the whole would find.
        status = f" (HTTP {error.status_code})" if isinstance(error, ModelHTTPError) else ""
        return f"the provider refused the API key{status}. Check the key and what it may use."
    if isinstance(error, ModelHTTPError):
        message = f"HTTP {error.status_code}: {error.body}"
    elif isinstance(error, ModelAPIError | UserError):
        message = str(error)
    else:
        message = f"its client could not make the call or read the reply ({error!r})"
    for secret in secrets:
        message = message.replace(secret, "[hidden]")
    return message[:_LONGEST_MESSAGE]
