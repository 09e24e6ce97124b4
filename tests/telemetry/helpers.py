import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gepa_stoppers import (
    Evaluation,
    EvolutionConfig,
    ModelCall,
    Supervisor,
    Task,
    evolve,
    report_usage,
)
from gepa_stoppers.testing import make_record

SECRET = "hunter2-s3cret"
HANG, DISCONNECT = "hang", "disconnect"


async def loop(observers, scores=(0.2, 0.1, 0.5), policy=None):
    """Someone's own loop, which has only the base types of record and result."""
    async with Supervisor(policy, observers=observers) as run:
        for score in scores:
            async with run.work():
                report_usage(tokens=10, cost=0.25)
            await run.record(score=score)
    return run.result


async def evolution(observers, **settings):
    """Each proposal is one character longer, and scores 0.01 more."""

    async def evaluate(candidate, example):
        return Evaluation(len(candidate["prompt"]) / 100, output=SECRET, tokens=7, cost=0.5)

    async def propose(component, candidate, trials):
        return candidate[component] + "!"

    task = Task(components={"prompt": SECRET}, evaluate=evaluate, propose=propose)
    return await evolve(task, [1, 2], config=EvolutionConfig(observers=observers, **settings))


class Receiver(ThreadingHTTPServer):
    """A loopback endpoint. `answer(event)` gives a status, one with headers, HANG or DISCONNECT."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.answer = lambda event: 204
        self.events = []
        self.requests = []
        self.released = threading.Event()

    @property
    def names(self):
        return [event["event"] for event in self.events]

    def answer_in_turn(self, *answers):
        remaining = iter(answers)
        self.answer = lambda event: next(remaining, 204)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = json.loads(body, parse_constant=_refuse)
        self.server.requests.append(self)
        self.server.events.append(event)
        answer = self.server.answer(event)
        if answer == HANG:
            self.server.released.wait()
        elif answer != DISCONNECT:
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            self.send_response(status, f"About {self.path}")
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    def do_GET(self):
        self.server.requests.append(self)

    def log_message(self, *args):
        pass


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


async def loop_that_loses_a_call(observers):
    """Its one iteration ends with $0.50 reported, $0.25 estimated and $2 reserved."""
    async with Supervisor(observers=observers) as run:
        ModelCall().note(make_record(input_tokens=1, cost=0.5))
        ModelCall().note(make_record(outcome="lost", input_tokens=1, cost=0.25, estimated=True))
        async with (call := ModelCall()).reserve(tokens=1, cost=2):
            await run.record(score=1)
            call.withdraw()
