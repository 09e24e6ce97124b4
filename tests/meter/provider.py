"""A loopback model provider that keeps its own bill.

It speaks for OpenAI, Anthropic and Gemini, and for Azure, Vertex and Bedrock.
"""

import asyncio
import hashlib
import itertools
import json
import re
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from aiohttp import web

from tests.meter.wire import aws, azure, chat, converse, invoke_claude, messages
from tests.meter.wire.delivery import Delivery
from tests.meter.wire.routes import COUNT_TOKENS, MODELS, route_of
from tests.meter.wire.turn import CREATED, Turn, compact

KEY = "sk-loopback-7be41d09a6c2f358"

# The published US dollars per million tokens of input and output. They are written out here so
# that the bill is independent of the pricing under test.
PRICES = {
    "gpt-4o-mini": (0.15, 0.6),
    "gpt-5-mini": (0.25, 2),
    "gpt-5.4-mini": (0.75, 4.5),
    "gpt-6-luna": (0.1, 0.5),
    "gpt-6.1-terra": (1, 5),
    "text-embedding-3-small": (0.02, 0),
    "claude-sonnet-4-6": (3, 15),
    "gemini-2.5-flash": (0.3, 2.5),
}
_BEDROCK_PRICES = {
    "amazon.nova-lite-v1:0": (0.06, 0.24),
    "amazon.titan-text-express-v1": (0.2, 0.6),
    "meta.llama3-8b-instruct-v1:0": (0.3, 0.6),
    "us.anthropic.claude-sonnet-4-6": (3.3, 16.5),
}
_CACHE_WRITE_SURCHARGE = 0.25


@dataclass
class Reply:
    """What the provider is to do with one request. A word is one token, and so is a tool call."""

    text: str = "Hello there."
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments."""
    status: int = 200
    """Any other is an error, and is not billed unless it is `azure.FILTERED`."""
    error: str | dict | bytes = "Something went wrong."
    """The error's message, or else its whole body."""
    headers: dict = field(default_factory=dict)
    usage: bool = True
    extra_usage: dict = field(default_factory=dict)
    """Laid over the usage that is shown. The bill ignores it."""
    extra: dict = field(default_factory=dict)
    """Laid over the top-level fields. The bill ignores it."""
    model: str | None = None
    """The model that answers and is billed, if it is not the one asked for."""
    cost: float | None = None
    """What to bill in place of the table's price, as for a premium tier or a cache."""
    writes_cache: bool = False
    """Anthropic's: all of the input but its last token is stored, and billed as such."""
    longest: int | None = None
    """The server's own maximum, at which it stops whatever the request's cap."""
    delay: float = 0
    chunk_delay: float = 0
    gate: threading.Event | None = None
    """Until it is set, a stream waits after its first chunk, and a whole reply is not begun."""
    gzip: bool = False
    """Compress a whole reply."""
    fault: str | None = None
    """Once it is billed: `drop` the connection, `cut` the reply halfway, or `hang`.

    A stream hangs halfway and a whole reply before it begins, until either end closes.
    """
    exception: tuple[int, str] | None = None
    """Bedrock's: after how many events a stream ends in an exception, and of what kind."""

    def __post_init__(self):
        if self.fault not in (None, "drop", "cut", "hang"):
            raise ValueError(f"Unknown fault: {self.fault}")


def calling(name, **arguments):
    return Reply("", [(name, arguments)])


@dataclass
class Request:
    method: str
    path: str
    """With its query."""
    query: Mapping
    headers: Mapping
    """Looked up in any case."""
    body: object
    """Parsed, or None if it is not JSON."""
    raw: bytes
    peer: tuple
    """The client's address and port, which tell one connection from another."""


class Provider:
    """Serves from a thread of its own while it is entered. A call is billed as it arrives."""

    def __init__(self, port=0, tls=None):
        self.respond = lambda request: Reply()
        """Decides each paid call that is valid. It runs on the server's loop: never block."""
        self.max_cap = None
        self.checks_tools = False
        """Refuse a tool call that has no result, and call no tool if the request has them off."""
        self.deployments = {}
        """Azure's, with the model that each serves."""
        self.requests = []
        self.tokens = self.cost = self.billed_calls = self.in_flight = self.most_at_once = 0
        self._port, self._tls, self._server = port, tls, None
        self._delivery = Delivery()
        self._failures = []

    def __enter__(self):
        # It listens at once, so early callers queue until the thread is ready.
        listener = socket.create_server(("127.0.0.1", self._port), backlog=2048)
        self._address = listener.getsockname()
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._address[1]}"
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        if self._failures:  # A broken script must not pass for a provider's bad day.
            raise self._failures[0]

    def script(self, *replies):
        """Give these replies in turn, and the last for ever."""
        remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
        self.respond = lambda request: next(remaining)

    def settled_requests(self):
        """Waits until every connection has closed, so that those of a killed client are there."""
        # Connections are accepted in order, so once this one is served, so are all before it.
        with socket.create_connection(self._address) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        while self._server.connections or self.in_flight:
            time.sleep(0.002)
        return self.requests

    def environment(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": KEY,
        }

    def _run(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener):
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(self._server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048, ssl_context=self._tls).start()
        await self._closing.wait()
        await runner.cleanup()

    async def _handle(self, http):
        self.in_flight += 1
        self.most_at_once = max(self.most_at_once, self.in_flight)
        try:
            request = await _read(http)
            self.requests.append(request)
            reply, content = self._answer(http.path, request)
            send = self._delivery.stream if isinstance(content, list) else self._delivery.whole
            return await send(http, reply, content)
        except (ConnectionError, web.RequestPayloadError):  # The client hung up.
            return web.Response(status=400)
        except Exception as failure:
            self._failures.append(failure)
            raise
        finally:
            self.in_flight -= 1

    def _answer(self, path, request):
        """The reply, and its body or the list of its chunks."""
        if (route := route_of(request.method, path)) is None:
            return _refusal(chat, 404, f"Invalid URL ({request.method} {path})")
        reply, turn, content = self._decide(route, path, request)
        if route.cloud == "bedrock":
            has_counts = route.wire is not converse and not route.streams
            headers = aws.headers(reply.status, turn if has_counts else None)
            reply = replace(reply, headers=headers | reply.headers)
        if reply.exception:
            count, kind = reply.exception
            content[count:] = [aws.event(kind, {"message": "Try again."}, "exception")]
        return reply, content

    def _decide(self, route, path, request):
        wire, body = route.wire, request.body
        if unpaid := self._answer_for_nothing(route, path, request):
            return unpaid[0], None, unpaid[1]
        model = route.model or body["model"]
        model = self.deployments[model] if route.cloud == "azure" else model
        reply = self.respond(request)
        if reply.status != 200:
            if route.cloud == "azure" and reply.error == azure.FILTERED:
                self._bill(_turn(wire, model, body, Reply("")), reply)
            is_message = isinstance(reply.error, str)
            return reply, None, wire.error(reply.status, reply.error) if is_message else reply.error
        if self.checks_tools and reply.calls and wire.tools_are_off(body):
            reply = replace(reply, calls=[])
        turn = _turn(wire, model, body, reply)
        self._bill(turn, reply)
        if body.get("stream") if route.streams is None else route.streams:
            return reply, turn, list(wire.chunks(turn, request))
        return reply, turn, wire.whole(turn, request)

    def _answer_for_nothing(self, route, path, request):
        """None for a call that the model is to answer."""
        wire, body = route.wire, request.body
        if route.cloud == "bedrock" and not (_has_key(request) or aws.is_signed(request, KEY)):
            return _refusal(wire, 403, "The request signature we calculated does not match.")
        if route.cloud != "bedrock" and not _has_key(request):
            return _refusal(wire, 401, "Incorrect API key provided.")
        if path == MODELS:
            about = {"object": "model", "created": CREATED, "owned_by": "system"}
            return Reply(), {"object": "list", "data": [{"id": name} | about for name in PRICES]}
        if not isinstance(body, dict):
            return _refusal(wire, 400, "We could not parse the JSON body of your request.")
        model = route.model or body.get("model")
        if not isinstance(model, str):
            return _refusal(wire, 400, "You must provide a model parameter.")
        if path == COUNT_TOKENS:
            return Reply(), {"input_tokens": len(_prompt(wire, body)) // 3}
        if route.cloud == "azure" and model not in self.deployments:
            return _refusal(wire, 404, "The API deployment for this resource does not exist.")
        if route.cloud and wire in (messages, invoke_claude):
            if "anthropic_version" not in body:
                return _refusal(wire, 400, "anthropic_version: Field required")
            if "model" in body or (route.cloud == "bedrock" and "stream" in body):
                return _refusal(wire, 400, "Extra inputs are not permitted")
        return self._check(wire, model, body)

    def _check(self, wire, model, body):
        name, cap = wire.cap(body)
        if body.get("stream_options") is not None and not body.get("stream"):
            problem = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
            return _refusal(wire, 400, problem, "stream_options")
        if self.checks_tools and hasattr(wire, "tool_ids"):
            calls, results = wire.tool_ids(body)
            if calls != results:
                return _refusal(wire, 400, "Each tool call must be followed by its result.")
        if cap is None:
            is_required = wire in (messages, invoke_claude)
            return _refusal(wire, 400, f"{name}: Field required") if is_required else None
        if not isinstance(cap, int) or cap < 1:
            return _refusal(wire, 400, f"Invalid '{name}': expected an integer >= 1.", name)
        if self.max_cap is not None and cap > self.max_cap:
            return _refusal(wire, 400, wire.cap_too_large(name, cap, self.max_cap, model), name)
        return None

    def _bill(self, turn, reply):
        # A dated snapshot, or OpenRouter's name, costs what its alias does.
        alias = re.sub(r"^openai/|-\d{4}-?\d\d-?\d\d$", "", turn.model)
        rates = PRICES.get(alias) or _BEDROCK_PRICES.get(alias, (0, 0))
        read = turn.read + turn.stored * _CACHE_WRITE_SURCHARGE
        listed = (read * rates[0] + turn.written * rates[1]) / 1e6
        self.cost += listed if reply.cost is None else reply.cost
        self.tokens += turn.read + turn.written
        self.billed_calls += 1


async def _read(http):
    peer = http.transport and http.transport.get_extra_info("peername")
    raw = await http.content.read()
    try:
        body = json.loads(raw)
    except ValueError:
        body = None
    return Request(http.method, http.raw_path, http.query, http.headers, body, raw, peer)


def _has_key(request):
    headers = request.headers
    plain = (
        *map(headers.get, ("x-api-key", "x-goog-api-key", "api-key")),
        request.query.get("key"),
    )
    return KEY in plain or headers.get("Authorization") == f"Bearer {KEY}"


def _refusal(wire, status, message, param=None):
    return Reply(status=status), wire.error(status, message, param)


def _prompt(wire, body):
    return "".join(compact(body[part]) for part in wire.PROMPT if body.get(part)).encode()


def _turn(wire, model, body, reply):
    prompt = _prompt(wire, body)
    cap = min(filter(None, (wire.cap(body)[1], reply.longest)), default=None)
    wanted = re.findall(r"\s*\S+\s*", reply.text)
    words = wanted[:cap]
    calls = reply.calls[: None if cap is None else cap - len(words)]
    # Ids differ within a conversation, yet do not depend on the order in which requests arrive.
    stem = hashlib.sha256(prompt).hexdigest()[:12]
    return Turn(
        model=reply.model or model,
        words=words,
        calls=[(f"{stem}{index}", *call) for index, call in enumerate(calls)],
        choices=wire.choices(body),
        truncated=len(words) + len(calls) < len(wanted) + len(reply.calls),
        read=len(prompt) // 3,
        stored=len(prompt) // 3 - 1 if reply.writes_cache else 0,
        written=(len(words) + len(calls)) * wire.choices(body),
        shows_usage=reply.usage,
        extra_usage=reply.extra_usage,
        extra=reply.extra,
    )
