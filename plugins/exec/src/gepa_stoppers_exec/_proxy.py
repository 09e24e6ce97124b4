"""The server on loopback, which serves only callers that have its secret.

A request comes to a base URL, or else the server is asked as an HTTPS proxy to connect to a host.
A connection to a model's host is opened here, and any other is tunnelled untouched.
"""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import logging
import secrets
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from ._address import listen
from ._certificates import Authority
from ._environment import Environment
from ._forwarding import Forwarder, Target, refusal
from ._hosts import Host, checked_url, is_among, is_loopback
from ._outbound import ESTABLISHED, UNREACHABLE, Outbound, basic, relay
from ._process import descriptors_allowed

_USER = "gepa-stoppers"
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_LONGEST_HEADER = 64 << 10
_SPARE_DESCRIPTORS = 24
_PAUSE_SECONDS = 0.05


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp's error for a malformed request quotes it, with any key that it holds."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


_log = logging.getLogger(__name__)
_log.addFilter(_is_safe_to_log)


class Proxy:
    def __init__(
        self,
        environment: Environment,
        hosts: Sequence[Host],
        authority: Authority | None,
        outbound: Outbound,
        forwarder: Forwarder,
        warn: Callable[[str], None],
    ) -> None:
        self._environment, self._hosts, self._authority = environment, hosts, authority
        self._outbound, self._forwarder, self._warn = outbound, forwarder, warn
        self._destinations = {each.provider.name: each for each in environment.destinations}
        self._listener, self._secret = listen()
        self._password = secrets.token_hex(16)
        self.port: int = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.base_url = f"http://{self.address}/{self._secret}/"
        """A provider's name is added to it."""
        self.url = f"http://{_USER}:{self._password}@{self.address}"
        self.sent_elsewhere: Counter[str] = Counter()
        """Bytes, by the host that they were passed on to unread."""
        self._servers: dict[URL | None, web.Server] = {}
        self._was_asked: dict[URL, bool] = {}
        """For each host that a connection was opened to, whether any request followed."""
        self._sockets: set[socket.socket] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Callers wait until `accept` is called."""
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._listener.close()
            for server in self._servers.values():
                server.pre_shutdown()
                await server.shutdown(0.01)
            await self._outbound.close()
            # Some clients check a certificate after the handshake, and hang up without a word.
            for origin in (each for each, was_asked in self._was_asked.items() if not was_asked):
                self._warn_of_rejection(origin)

    def accept(self) -> None:
        self._spawn(self._accept())

    async def _accept(self) -> None:
        """When descriptors run short, clients wait in the backlog. asyncio's server would spin."""
        loop = asyncio.get_running_loop()
        while True:
            with contextlib.suppress(OSError):
                while not self._is_crowded():
                    client, _ = await loop.sock_accept(self._listener)
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.add(client)
                    await loop.connect_accepted_socket(self._server(None), client)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _is_crowded(self) -> bool:
        """Each client may need a second descriptor, for its server."""
        most = max(1, (descriptors_allowed() - _SPARE_DESCRIPTORS) // 2)
        if len(self._sockets) >= most:
            self._sockets = {each for each in self._sockets if each.fileno() >= 0}
        return len(self._sockets) >= most

    def _server(self, origin: URL | None) -> web.Server:
        """For the connections that were opened to `origin`, or with None for those to us."""
        if origin not in self._servers:
            self._servers[origin] = web.Server(
                partial(self._handle, origin),
                handler_cancellation=True,
                logger=_log,
                access_log=None,  # It would hold the secret.
                max_line_size=_LONGEST_HEADER,
                max_field_size=_LONGEST_HEADER,
            )
        return self._servers[origin]

    async def _handle(self, origin: URL | None, incoming: web.BaseRequest) -> web.StreamResponse:
        if origin is not None:
            self._was_asked[origin] = True
            response = await self._to_a_host(incoming, f"{origin}{incoming.rel_url.raw_path_qs}")
        elif incoming.method != "CONNECT" and incoming.raw_path.startswith("/"):
            response = await self._to_a_base_url(incoming)
        elif not _is(incoming.headers.get("Proxy-Authorization", ""), basic(_USER, self._password)):
            response = refusal(407, "this proxy serves only the command that it was started for")
            response.headers["Proxy-Authenticate"] = f'Basic realm="{_USER}"'
            response.force_close()  # aiohttp reads no more requests after a CONNECT.
        elif incoming.method == "CONNECT":
            response = self._take_over(incoming)
        else:  # Some clients, such as axios, give a proxy the whole URL.
            response = await self._to_a_host(incoming, incoming.raw_path)
        if self._is_crowded():
            response.force_close()
        return response

    async def _to_a_base_url(self, incoming: web.BaseRequest) -> web.StreamResponse:
        _, secret, name, path = [*incoming.raw_path.split("/", 3), "", "", ""][:4]
        if not _is(secret, self._secret):
            return refusal(403, "this is not the address of this run")
        segments = unquote(path.partition("?")[0]).replace("\\", "/").split("/")
        if (to := self._destinations.get(name)) is None or ".." in segments:
            return refusal(404, "no provider has this path")
        if any(map(to.is_wrong_for, _keys_in(incoming))):
            problem = (
                f"its key is not for {to.base_url}, so it was not sent there. Export "
                f"{to.provider.url_variables[0]} with the URL of the server that the key is for."
            )
            self._warn(f"Refused a call: {problem}")
            return refusal(403, problem)
        target = Target(to.url_of(f"/{path}"), to.keys, to.provider, to.via)
        return await self._forwarder.forward(incoming, target)

    async def _to_a_host(self, incoming: web.BaseRequest, url: str) -> web.StreamResponse:
        """The program chose the host, so it would have sent it any key that it sends us."""
        try:
            parsed = checked_url(url, encoded=True)
        except ValueError:
            return refusal(400, "this URL has no usable host")
        if parsed.scheme == "https" and is_among(self._hosts, parsed.raw_host or "", parsed.port):
            target = Target(url, self._environment.keys, self._forwarder.owner_of(parsed))
            return await self._forwarder.forward(incoming, target)
        self._count(parsed, incoming.content_length or 0)
        return await self._forwarder.pass_on(incoming, url)

    def _take_over(self, incoming: web.BaseRequest) -> web.StreamResponse:
        """aiohttp cannot give a connection away, but it lives on through a copy of its socket."""
        assert incoming.transport is not None
        try:
            target = checked_url(f"https://{incoming.raw_path.lower()}").origin()
        except ValueError:
            return refusal(400, "CONNECT takes a host and a port")
        self._sockets.add(client := incoming.transport.get_extra_info("socket").dup())
        incoming.transport.abort()
        is_a_model = is_among(self._hosts, target.raw_host or "", target.port)
        self._spawn((self._open if is_a_model else self._tunnel)(client, target))
        return web.Response()

    async def _open(self, client: socket.socket, origin: URL) -> None:
        assert self._authority is not None
        loop, name = asyncio.get_running_loop(), (origin.raw_host or "").rstrip(".")
        origin = origin.with_host(name)
        self._was_asked.setdefault(origin, False)
        try:
            context = self._authority.server_context(name)
            await loop.sock_sendall(client, ESTABLISHED)
            await loop.connect_accepted_socket(self._server(origin), client, ssl=context)
        except OSError as error:
            client.close()
            if isinstance(error, ssl.SSLError):
                self._warn_of_rejection(origin)

    async def _tunnel(self, client: socket.socket, target: URL) -> None:
        from_client, to_client = await asyncio.open_connection(sock=client)
        with contextlib.closing(to_client):
            try:
                (from_server, to_server), greeting = await self._outbound.tunnel(target)
            except UNREACHABLE:
                to_client.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
                return
            with contextlib.closing(to_server):
                to_client.write(greeting)
                await asyncio.gather(
                    relay(from_client, to_server, partial(self._count, target)),
                    relay(from_server, to_client, lambda _: None),
                )

    def _count(self, target: URL, size: int) -> None:
        if not is_loopback(name := target.raw_host or ""):
            self.sent_elsewhere[name] += size

    def _warn_of_rejection(self, origin: URL) -> None:
        self._warn(
            f"A client did not accept exec's certificate for {origin.raw_host}, so it sent no "
            "call. Have it trust the file that $SSL_CERT_FILE names inside the command, or have it "
            "use its provider's base URL variable, with --no-intercept."
        )

    def _spawn(self, coroutine: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)


def _keys_in(incoming: web.BaseRequest) -> list[str]:
    found = [incoming.query.get("key", ""), *(incoming.headers.get(it, "") for it in _KEY_HEADERS)]
    return [text.removeprefix("Bearer ") for text in found]


def _is(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
