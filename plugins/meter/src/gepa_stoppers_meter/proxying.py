"""For a proxy, such as `exec`, which brings the meter the calls of another process."""

from ._clients.aiohttp import unsent_errors as aiohttp_unsent_errors
from ._exchange import Exchange
from ._http import (
    GIVE_WAY_SECONDS,
    MAX_BODY_BYTES,
    READ_ON_SECONDS,
    Head,
    Part,
    Refusal,
    Request,
    Upstream,
    too_large,
)
from ._kept import KeptReplies
from ._replies import error_reply
from ._routes import Route
from ._scope import Account, Scope

__all__ = [
    "GIVE_WAY_SECONDS",
    "MAX_BODY_BYTES",
    "READ_ON_SECONDS",
    "Account",
    "Exchange",
    "Head",
    "KeptReplies",
    "Part",
    "Refusal",
    "Request",
    "Route",
    "Scope",
    "Upstream",
    "aiohttp_unsent_errors",
    "error_reply",
    "too_large",
]
