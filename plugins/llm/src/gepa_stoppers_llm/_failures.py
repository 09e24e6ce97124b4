"""Reads a failed attempt: whether it may have been billed, and whether to try again."""

from __future__ import annotations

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
_TURNED_AWAY = (503, 529)
_LONGEST_MESSAGE = 600


@dataclass(frozen=True)
class Failure:
    message: str
    status_code: int | None
    maybe_billed: bool
    transient: bool
    """Whether the same request may succeed later."""
    wrong_setup: bool
    unreachable: bool
    retry_after: float | None


def diagnose(error: Exception, address: str, secrets: list[str]) -> Failure:
    status = error.status_code if isinstance(error, ModelHTTPError) else None
    wrong_setup = isinstance(error, ModelAuthenticationError | UserError) or status in _WRONG_SETUP
    unreachable = isinstance(error, ModelConnectionError) and error.phase == "connect"
    message = _describe(error, secrets)
    if address and isinstance(error, ModelConnectionError):
        what = "could not connect to" if unreachable else "got no whole reply from"
        message = f"{what} {address} ({message.rstrip('.')})"
    return Failure(
        message=message,
        status_code=status,
        maybe_billed=_maybe_billed(error),
        transient=_is_transient(error),
        wrong_setup=wrong_setup,
        unreachable=unreachable,
        retry_after=error.retry_after if isinstance(error, ModelAPIError) else None,
    )


def _maybe_billed(error: Exception) -> bool:
    """A 500, or a gateway's 502 or 504, may come after the model has done its work."""
    if isinstance(error, ModelHTTPError):
        status = error.status_code
        return error.in_stream or status == 408 or (status >= 500 and status not in _TURNED_AWAY)
    if isinstance(error, ModelConnectionError):
        return error.phase not in ("pool", "connect")
    return not isinstance(error, UserError)


def _is_transient(error: Exception) -> bool:
    if isinstance(error, ModelQuotaExceededError | ModelRequestRejectedError):
        return False
    if isinstance(error, ModelHTTPError):
        if error.provider_retry_hint is not None:
            return error.provider_retry_hint
        return error.status_code in _TRANSIENT or error.status_code >= 500
    return isinstance(error, ModelAPIError)


def _describe(error: Exception, secrets: list[str]) -> str:
    if isinstance(error, ModelAuthenticationError):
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
