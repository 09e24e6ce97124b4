"""Requests to a running `exec`: at a base URL, as a proxy, and inside a connection that it opens.

Its way out is the stand-in for the internet, so whatever host a request names is on loopback.
"""

import atexit
import base64
import contextlib
import functools
import json
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from tests.exec.real.conftest import EXEC
from tests.exec.real.internet import Internet
from tests.meter.asking import asking
from tests.meter.provider import KEY

from .mutating import mutated_bytes
from .running import Crash

_WAITING = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"
_HOST = "api.openai.com"
_SILENCE_SECONDS = 0.1
"""A request that was cut short has no reply."""


class _Exec:
    def __init__(self, folder: Path) -> None:
        stack = contextlib.ExitStack()
        atexit.register(stack.close)
        internet = stack.enter_context(Internet(folder))
        outside = internet.environment() | {"HTTP_PROXY": internet.proxies["http"]}
        log = stack.enter_context((folder / "stderr").open("w"))
        self.stderr = stack.enter_context((folder / "stderr").open(errors="replace"))
        flags = ["--stop=max_cost=1e9", "--prices=1,4", "--allow-unbounded", "--host=*.llm.test"]
        self.process = subprocess.Popen(
            [*EXEC, *flags, "--", sys.executable, "-c", _WAITING],
            env=outside | {"HOME": str(folder), "OPENAI_API_KEY": KEY},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        stack.enter_context(self.process)
        variables = json.loads(self.process.stdout.readline())
        self.key, self.base_path = (
            variables["OPENAI_API_KEY"],
            urlsplit(variables["OPENAI_BASE_URL"]).path,
        )
        self.tls = ssl.create_default_context(cafile=variables["SSL_CERT_FILE"])
        proxy = urlsplit(variables["HTTPS_PROXY"])
        self.address = proxy.hostname, proxy.port
        self._login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()

    def connect(self, authority: bytes) -> bytes:
        login = f"Proxy-Authorization: Basic {self._login}".encode()
        return b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n" % (authority, authority, login)

    def post(self, target: bytes) -> bytes:
        body = json.dumps(asking().body)
        rest = (
            f"Host: {_HOST}\r\nProxy-Authorization: Basic {self._login}\r\n"
            f"Authorization: Bearer {self.key}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        return b"POST %s HTTP/1.1\r\n%s" % (target, rest.encode())


_started = functools.cache(_Exec)


def try_one(rng: Random, folder: Path) -> None:
    running, path = _started(folder), asking().path
    host = rng.choice([_HOST, "a.llm.test", "elsewhere.test"])
    way, write, target = rng.choice(
        [
            ("base URL", running.post, f"{running.base_path}{path}?a=1"),
            ("whole URL", running.post, f"{rng.choice(['http', 'https'])}://{host}:443{path}"),
            ("connect", running.connect, f"{host}:443"),
            ("opened", running.post, path),
        ]
    )
    if rng.random() < 0.6:
        request = write(mutated_bytes(rng, target.encode()))
    else:
        request = mutated_bytes(rng, write(target.encode()))

    reply = b""
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.create_connection(running.address, 60))
        if way == "opened":
            connection.sendall(running.connect(f"{_HOST}:443".encode()))
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
            secure = running.tls.wrap_socket(connection, server_hostname=_HOST)
            connection = stack.enter_context(secure)
        connection.settimeout(_SILENCE_SECONDS)
        with contextlib.suppress(OSError):
            connection.sendall(request)
            reply = connection.recv(1 << 16)

    said = running.stderr.read()
    if "Traceback" in said or running.process.poll() is not None:
        raise Crash(f"{request[:200]!r}\n{said}")
    assert not reply.startswith(b"HTTP/1.1 500"), request
    assert KEY not in said + reply.decode(errors="replace"), "the real key was shown"
