"""A stand-in for the internet: the user's proxies, behind which the fake provider is every host.

All of it is on loopback, and it forwards nothing.
"""

import asyncio
import base64
import functools
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from http.server import ThreadingHTTPServer

import trustme

from tests.meter.provider import Provider

ISSUER = "The outside"
_USER, _PASSWORD = "me", "made-up@proxy"
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class Internet:
    def __init__(self, folder):
        self.authority = trustme.CA(organization_name=ISSUER)
        self.roots = folder / "outside.pem"
        self.authority.cert_pem.write_to_path(self.roots)
        self.asked = []
        """The host of each tunnel that a proxy has opened."""
        self.proxies = {}
        """The URL of each, by its scheme: http, https and socks5. Each wants its password."""
        self._ports = {}
        self._stack = ExitStack()

    def __enter__(self):
        context_for = functools.cache(self.context)

        def choose_certificate(connection, host, _):
            connection.context = context_for(host or "127.0.0.1")

        any_host = self.context("127.0.0.1")
        any_host.sni_callback = choose_certificate
        self.provider = self._stack.enter_context(Provider(tls=any_host))
        ready = threading.Event()
        thread = threading.Thread(target=asyncio.run, args=[self._run(ready)], daemon=True)
        thread.start()
        ready.wait()
        self._stack.callback(thread.join)
        self._stack.callback(self._loop.call_soon_threadsafe, self._closing.set)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def environment(self, proxy="http"):
        """That of a user who is behind one of the proxies, and trusts the outside's authority."""
        trust = dict.fromkeys(_TRUST_VARIABLES, str(self.roots))
        return {"HTTPS_PROXY": self.proxies[proxy], "NODE_USE_ENV_PROXY": "1"} | trust

    def context(self, host, authority=None):
        """A server's, with a certificate for `host`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (authority or self.authority).issue_cert(host).configure_cert(context)
        return context

    def serve(self, host, handler, context=None):
        """Have a handler from `http.server` answer for `host`, in place of the provider."""
        server = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        context = context or self.context(host)
        server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None  # Tests hang up, and refuse certificates.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self._stack.callback(server.shutdown)
        self._ports[host] = server.server_port
        return server.server_port

    async def _run(self, ready):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as servers:
            for scheme, greet in {"http": _connect, "https": _connect, "socks5": _socks}.items():
                tls = self.context("127.0.0.1") if scheme == "https" else None
                tunnel = functools.partial(self._tunnel, greet)
                server = await asyncio.start_server(tunnel, "127.0.0.1", ssl=tls, backlog=2048)
                port = servers.enter_context(closing(server)).sockets[0].getsockname()[1]
                login = f"{_USER}:{_PASSWORD.replace('@', '%40')}"
                self.proxies[scheme] = f"{scheme}://{login}@127.0.0.1:{port}"
            ready.set()
            await self._closing.wait()

    async def _tunnel(self, greet, reader, writer):
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            if host := await greet(reader, writer):
                self.asked.append(host)
                port = self._ports.get(host) or int(self.provider.url.rpartition(":")[2])
                replies, requests = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(_relay(reader, requests), _relay(replies, writer))


async def _connect(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    has_password = base64.b64encode(f"{_USER}:{_PASSWORD}".encode()) in head
    if not (head.startswith(b"CONNECT ") and has_password):
        writer.write(b"HTTP/1.1 407 Who is it?\r\nProxy-Authenticate: Basic realm=outside\r\n")
        writer.write(b"Connection: close\r\nContent-Length: 0\r\n\r\n")
        return None
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return head.split()[1].decode().rpartition(":")[0]


async def _socks(reader, writer):
    """Version 5, with a password and a host's name."""

    async def field_after(skipped):
        return await reader.readexactly((await reader.readexactly(skipped + 1))[-1])

    await field_after(1)
    writer.write(b"\x05\x02")
    if (await field_after(1), await field_after(0)) != (_USER.encode(), _PASSWORD.encode()):
        writer.write(b"\x01\x01")
        return None
    writer.write(b"\x01\x00")
    host = await field_after(4)
    await reader.readexactly(2)  # The port.
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return host.decode()


async def _relay(reader, writer):
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 20):
            writer.write(chunk)
            await writer.drain()
