"""How much of a budget can be spent, on the sizes of recorded agent runs.

`calls.json` is a list of runs, each a list of `[request bytes, input tokens, output tokens]`.
"""

import json
import random
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import httpx2

from gepa_stoppers_meter import meter
from tests.meter.wire import chat, messages

from ..engines import OURS
from ..mock_provider import BASE_URL, documents_in, response, turn_for
from ..table import Row

_LIMIT = 1.0
_NO_DATA = "not measured: give `--agent-calls`"

# The published US dollars per token, so that the bill is independent of the pricing under test.
_AGENT_MODEL, _CACHE_READ, _CACHE_WRITE, _AGENT_OUTPUT = "claude-sonnet-4-6", 0.3e-6, 3.75e-6, 15e-6
_JOB_MODEL, _JOB_INPUT, _JOB_OUTPUT, _JOB_LONGEST = "gpt-4.1", 2e-6, 8e-6, 32_768

_AGENT_CAP = 32_000
_JOB_COST, _WORKERS, _PROMPT_TOKENS = 0.7, 32, 300
_SECONDS_TO_BEGIN, _TOKENS_A_SECOND = 0.05, 800
"""Ten times as fast as a real model."""


class _Call(NamedTuple):
    size: int
    cached: int
    read: int
    written: int

    @property
    def cost(self) -> float:
        new = self.read - self.cached
        return self.cached * _CACHE_READ + new * _CACHE_WRITE + self.written * _AGENT_OUTPUT


class _Outcome(NamedTuple):
    is_finished: bool
    billed: float
    seconds: float = 0


def finished(options: Namespace) -> Iterator[Row]:
    measure = "Recorded agent runs that cost at most $1, and finish under a limit of $1"
    if not options.agent_calls:
        yield Row(measure, {OURS: _NO_DATA})
        return
    runs = _runs(options)[: 5 if options.quick else None]
    outcomes = [(sum(call.cost for call in run), _replayed(run)) for run in runs]
    affordable = [outcome.is_finished for cost, outcome in outcomes if cost <= _LIMIT]
    over, share = sum(each.billed > _LIMIT for _, each in outcomes), statistics.fmean(affordable)
    yield Row(
        measure,
        {OURS: f"{sum(affordable)} of {len(affordable)}; {over} of all {len(runs)} passed it"},
        f"{share:.1%}",
        "at least 90%, and none past it",
        share >= 0.9 and not over,
    )


def sharing(options: Namespace) -> Iterator[Row]:
    measure = f"What a limit of $1 adds to a ${_JOB_COST:.2f} job of {_WORKERS} workers"
    if not options.agent_calls:
        yield Row(measure, {OURS: _NO_DATA})
        return
    lengths = [min(call.written, _JOB_LONGEST) for run in _runs(options) for call in run]
    jobs = [_job(random.Random(seed), lengths) for seed in range(1 if options.quick else 9)]
    for style, stream in (("plain", False), ("streamed", True)):
        pairs = [(_worked(job, stream, None), _worked(job, stream, _LIMIT)) for job in jobs]
        done = sum(limited.is_finished and limited.billed <= _LIMIT for _, limited in pairs)
        slower = statistics.median(limited.seconds / free.seconds for free, limited in pairs)
        dearer = statistics.fmean(limited.billed / free.billed for free, limited in pairs) - 1
        yield Row(
            f"{measure}, {style}",
            {OURS: f"{done} of {len(jobs)} finish, for {dearer:.1%} more money"},
            f"{slower:.2f} times the time",
            "all, at most 5% and 1.75 times",
            done == len(jobs) and dearer <= 0.05 and slower <= 1.75,
        )


def _runs(options: Namespace) -> list[list[_Call]]:
    """Each call finds the input of the one before it in the cache."""
    return [
        [
            _Call(size, min(read, run[place - 1][1]) if place else 0, read, written)
            for place, (size, read, written) in enumerate(run)
        ]
        for run in json.loads((options.agent_calls / "calls.json").read_text())
    ]


def _replayed(run: list[_Call]) -> _Outcome:
    """One conversation, which grows to each recorded size, with a cache marker on its last turn."""
    bill, conversation, size, answered = [], [], 0, 0

    def serve(request: httpx2.Request) -> httpx2.Response:
        if not request.url.path.endswith("/messages"):  # It does not count tokens.
            return httpx2.Response(404)
        body, call = json.loads(request.content), run[answered]
        cache = {
            "cache_read_input_tokens": call.cached,
            "cache_creation_input_tokens": call.read - call.cached,
        }
        turn = turn_for(messages, body, 0, call.written, **cache)
        bill.append(call._replace(written=turn.written).cost)
        return response(messages, body, turn)

    with (
        httpx2.Client(transport=httpx2.MockTransport(serve)) as client,
        meter({"max_cost": _LIMIT}),
    ):
        for call in run:
            reply = {"role": "assistant", "content": "Go on."}
            bare = [{"role": "user", "content": [{"type": "text", "text": ""}]}, reply]
            text = {"type": "text", "text": "x" * max(1, call.size - size - len(json.dumps(bare)))}
            marked = {"role": "user", "content": [text | {"cache_control": {"type": "ephemeral"}}]}
            body = {"model": _AGENT_MODEL, "max_tokens": _AGENT_CAP}
            got = client.post(
                f"{BASE_URL}/messages",
                headers={"anthropic-version": "2023-06-01"},
                json=body | {"messages": [*conversation, marked]},
            )
            assert got.json()["stop_reason"] == "end_turn", "a cut reply was passed on"
            conversation += [{"role": "user", "content": [text]}, reply]
            size, answered = call.size, answered + 1
    return _Outcome(answered == len(run), sum(bill))


def _job(rng: random.Random, lengths: list[int]) -> list[int]:
    """The lengths of its replies."""
    job, cost = [], 0.0
    while (cost := cost + _job_call_cost(length := rng.choice(lengths))) <= _JOB_COST:
        job.append(length)
    return job


def _job_call_cost(written: int) -> float:
    return _PROMPT_TOKENS * _JOB_INPUT + written * _JOB_OUTPUT


def _worked(job: list[int], stream: bool, limit: float | None) -> _Outcome:
    bill, whole = [], []

    def serve(request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        turn = turn_for(chat, body, _PROMPT_TOKENS, int(request.headers["x-reply-tokens"]))
        bill.append(_job_call_cost(turn.written))
        return response(chat, body, turn, _SECONDS_TO_BEGIN + turn.written / _TOKENS_A_SECOND)

    def ask(length: int) -> bool:
        prompt = [{"role": "user", "content": "abc " * _PROMPT_TOKENS}]
        reply = client.post(
            f"{BASE_URL}/chat/completions",
            headers={"x-reply-tokens": str(length)},
            json={"model": _JOB_MODEL, "messages": prompt, "stream": stream},
        )
        choices = (it for each in documents_in(reply.text) for it in each.get("choices", ()))
        return any(choice["finish_reason"] == "stop" for choice in choices)

    with httpx2.Client(transport=httpx2.MockTransport(serve)) as client:
        started = time.perf_counter()
        guard = meter({"max_cost": limit}) if limit else nullcontext()
        with guard, ThreadPoolExecutor(_WORKERS) as pool:
            whole += pool.map(ask, job)
        seconds = time.perf_counter() - started
    return _Outcome(sum(whole) == len(job), sum(bill), seconds)
