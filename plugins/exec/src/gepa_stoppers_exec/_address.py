"""Where the proxy listens, which is the same for each run from one folder, where it can be.

Programs put a base URL in their cache keys, and agents ask the user about each new key. So these
are derived from a secret in the user's state folder, and not drawn afresh.
"""

from __future__ import annotations

import contextlib
import functools
import hmac
import os
import secrets
import socket

import platformdirs

_PORTS = range(20_000, 30_000)
"""Below those that systems give to outgoing connections."""
_TRIES = 32
_SECRET_BYTES = 32


def derived(purpose: str) -> str:
    """A secret that only this user can work out, and that is the same next time."""
    return hmac.new(_users_secret(), os.fsencode(purpose), "sha256").hexdigest()[:32]


def listen() -> tuple[socket.socket, str]:
    """A socket on loopback, and the secret for the base URLs that lead to it."""
    names = [f"{attempt} {os.getcwd()}" for attempt in range(_TRIES)]
    for name in names:
        with contextlib.suppress(OSError):
            port = _PORTS[int(derived(f"port {name}"), 16) % len(_PORTS)]
            return _listening(port), derived(f"address {name}")
    return _listening(0), secrets.token_hex(16)


def _listening(port: int) -> socket.socket:
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    listener.setblocking(False)
    return listener


@functools.cache
def _users_secret() -> bytes:
    """A new one each time, if it cannot be kept."""
    path = platformdirs.user_state_path("gepa-stoppers") / "exec-secret"
    new = os.urandom(_SECRET_BYTES)
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Appending lets several first runs agree, since each then reads what was written first.
        with open(path, "a+b", opener=functools.partial(os.open, mode=0o600)) as file:
            if file.tell() < _SECRET_BYTES:
                file.write(new)
            file.seek(0)
            return file.read(_SECRET_BYTES)
    return new
