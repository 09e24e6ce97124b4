"""A loopback server that speaks one provider's wire format, and keeps its own bill."""

import contextlib
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gepa_stoppers_llm import anthropic, google, openai
from tests.llm import wire

KEY = "sk-loopback-3f9a1c77e2d04b58"

# The published US dollars per million tokens of input, cache writes and output.
PROVIDERS = {
    "openai": (openai, "gpt-4o-mini", wire.OpenAI, (0.15, 0.15, 0.6)),
    "anthropic": (anthropic, "claude-sonnet-4-6", wire.Anthropic, (3, 3.75, 15)),
    "google": (google, "gemini-2.0-flash", wire.Google, (0.1, 0.1, 0.4)),
}


@dataclass
class Reply:
    """What the server is to do with one request. A word is one token."""

    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    error_code: str | None = None
    usage: bool = True
    cached: bool = False
    extra: dict = field(default_factory=dict)
    """Replaces fields of a whole reply, of a Chat stream's usage event, or of an error."""
    delay: float = 0
    fault: str | None = None
    """Once it is billed: `drop` the connection, or `cut` or `stall` a stream halfway."""


def calling(name, **arguments):
    return Reply(calls=[(name, arguments)])


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, provider):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()  # Until it is entered, its port refuses connections.
        self._helper, self.model_name, self.wire, self._rates = PROVIDERS[provider]
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = lambda body: Reply("Hello there.")
        self.requests = []
        self.connections = []
        """For each, an event that is set when it has closed."""
        self.tokens = self.cost = self.billed_calls = self.in_flight = self.most_at_once = 0
        self.hold_until = 1
        """No reply is given before this many requests have been waiting at once."""
        self.crowded = threading.Event()
        self.closing = threading.Event()
        self.lock = threading.Lock()
        self._ids = itertools.count()

    def __enter__(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def model(self, name=None, **options):
        defaults = {"base_url": self.url, "api_key": KEY, "retry_delay": 0.001}
        return self._helper(name or self.model_name, **defaults | options)

    def script(self, *replies):
        """Give these replies in turn, and the last for ever."""
        remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
        self.respond = lambda body: next(remaining)

    def bill(self, body, reply):
        words = re.findall(r"\S+\s*", reply.text)
        sent = words[: self.wire.cap(body)]
        calls = [] if self.wire.tools_are_off(body) else reply.calls
        read = len(json.dumps(body, ensure_ascii=False).encode()) // 3
        cached = read - 1 if reply.cached else 0
        written = len(sent) + len(calls)
        self.billed_calls += 1
        self.tokens += read + written
        amounts = (read - cached, cached, written)
        self.cost += sum(n * rate for n, rate in zip(amounts, self._rates, strict=True)) / 1e6
        return wire.Turn(
            body.get("model", self.model_name),
            sent,
            [(f"call_{next(self._ids)}", *call) for call in calls],
            truncated=sent != words,
            usage=(read, cached, written) if reply.usage else None,
        )


def _amended(event, extra):
    if not (extra and '"usage"' in event):
        return event
    return f"data: {json.dumps(json.loads(event.removeprefix('data: ')) | extra)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(closed := threading.Event())
        with contextlib.suppress(ConnectionError):  # A stop hangs up on a call.
            super().handle()
        closed.set()

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        calls, results = server.wire.pairs(body)
        with server.lock:
            server.requests.append(body)
            # As the providers do, refuse a conversation in which a tool call has no result.
            reply = server.respond(body) if calls == results else Reply("unpaired", status=400)
            turn = server.bill(body, reply) if reply.status == 200 else None
            server.in_flight += 1
            server.most_at_once = max(server.most_at_once, server.in_flight)
            if server.most_at_once >= server.hold_until:
                server.crowded.set()
        server.crowded.wait(30)
        server.closing.wait(reply.delay)
        with server.lock:
            server.in_flight -= 1
        if turn is None:
            problem = {"message": reply.text, "code": reply.error_code or reply.status}
            self._send_json(reply, {"type": "error", "error": problem | reply.extra})
        elif reply.fault == "drop":
            self.close_connection = True
        elif body.get("stream") or "streamGenerateContent" in self.path:
            self._stream(reply, [_amended(each, reply.extra) for each in server.wire.events(turn)])
        else:
            self._send_json(reply, server.wire.whole(turn) | reply.extra)

    def _send_json(self, reply, data):
        payload = json.dumps(data).encode()
        self._begin(reply, {"Content-Type": "application/json", "Content-Length": len(payload)})
        self.wfile.write(payload)

    def _stream(self, reply, events):
        self._begin(reply, {"Content-Type": "text/event-stream", "Connection": "close"})
        for event in events[: (len(events) - 1) // 2] if reply.fault else events:
            self.wfile.write(event.encode())
        if reply.fault == "stall":
            self.server.closing.wait()

    def _begin(self, reply, headers):
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
