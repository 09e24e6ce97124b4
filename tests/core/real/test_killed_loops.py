"""A batch loop, a metered script and a tool loop, each killed at a hundred random points."""

import itertools
import multiprocessing
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import httpx2
import pytest

from gepa_stoppers import Stopped, Supervisor, read_run, report_usage
from gepa_stoppers_llm import generate_text, openai
from gepa_stoppers_meter import meter
from tests.core.real.billing import billed_requests, check_records
from tests.meter.asking import asking
from tests.meter.provider import KEY, Provider, Reply

pytestmark = pytest.mark.timeout(900)
ITEMS, AT_ONCE, STEPS, QUESTIONS = 150, 3, 30, 60

# Each child is forked from a process that has done the slow imports.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        *(__name__, "filelock", "gepa_stoppers_limits", "genai_prices.data"),
        *("openai.resources", "pydantic_ai.models.openai", "pydantic_ai.providers.openai"),
    ]
)


def killed_until_done(loop, folder, rng, bytes_between):
    """Yields after each kill, which comes a moment after the journal has grown by some amount."""
    journal = folder / "run" / "journal.jsonl"

    def size():
        # A resume writes a line for each result that it reuses. If those counted, a long run would
        # be killed again and again before it reached new work.
        lines = journal.read_bytes().splitlines() if journal.exists() else []
        return sum(len(line) for line in lines if b'"reused"' not in line)

    while True:
        due = size() + rng.randrange(bytes_between)
        (child := processes.Process(target=loop, args=[folder])).start()
        while child.is_alive() and size() <= due:
            time.sleep(0.0005)
        time.sleep(rng.random() * 0.004)
        child.kill()
        child.join()
        if child.exitcode == 0:
            return
        assert child.exitcode == -signal.SIGKILL
        yield


def hundred_kills(tmp_path, one_run):
    kills, seeds = 0, itertools.count()
    while kills < 100:
        (folder := tmp_path / str(seed := next(seeds))).mkdir()
        kills += one_run(folder, random.Random(seed))


def note(folder, what):
    with (folder / "effects").open("a") as file:
        file.write(f"{what}\n")


def effects(folder):
    path = folder / "effects"
    return Counter(path.read_text().splitlines() if path.exists() else ())


def batch_loop(policy, folder):
    def classify(item):
        note(folder, f"paid {item}")
        time.sleep(0.002)
        report_usage(cost=0.01)
        return item * 2

    def handle(item):
        assert run.once(item, classify, item, cost=0.02) == item * 2
        note(folder, f"given {item}")

    with Supervisor(policy, run_dir=folder / "run") as run, ThreadPoolExecutor(AT_ONCE) as pool:
        for future in [pool.submit(handle, item) for item in range(ITEMS)]:
            if error := future.exception():
                assert isinstance(error, Stopped)


@pytest.mark.parametrize("policy", [None, {"max_evaluations": 100}, {"max_cost": 1}], ids=str)
def test_a_batch_loop(policy, tmp_path):
    def one_run(folder, rng):
        kills = sum(1 for _ in killed_until_done(partial(batch_loop, policy), folder, rng, 9000))
        lines = (folder / "effects").read_text().splitlines()
        given = set()
        for event, item in map(str.split, lines):
            assert event == "given" or item not in given
            given |= {item} if event == "given" else set()
        paid = sum(line.startswith("paid") for line in lines)
        assert paid - len(given) <= kills * AT_ONCE
        assert paid <= read_run(folder / "run").result.total_evaluations
        assert len(given) == ITEMS if policy is None else 50 < paid <= 100
        return kills

    hundred_kills(tmp_path, one_run)


def metered_script(url, policy, folder):
    def ask(question):
        messages = [{"role": "user", "content": str(question)}]
        reply = asking(cap=10, messages=messages).post(client, url)
        note(folder, reply.json()["choices"][0]["message"]["content"])

    with (
        httpx2.Client(trust_env=False, verify=False) as client,  # Loading roots is slow.
        meter(policy, run_dir=folder / "run"),
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        list(pool.map(ask, range(QUESTIONS)))


def numbered_answers():
    """No two are the same, so a script can tell a kept reply from a new one."""
    serials = itertools.count()
    return lambda request: Reply(f"{question_of(request.body)} {next(serials)}", delay=0.003)


def question_of(body):
    return body["messages"][0]["content"]


@pytest.mark.parametrize("dollars", [100, 0.0003])
def test_a_metered_script(dollars, tmp_path):
    def one_run(folder, rng):
        with Provider() as provider:
            provider.respond = numbered_answers()
            script = partial(metered_script, provider.url, {"max_cost": dollars})
            kills = sum(1 for _ in killed_until_done(script, folder, rng, 12_000))
            check_records(folder / "run", provider)
        result = read_run(folder / "run").result
        questions = sorted(int(answer.split()[0]) for answer in effects(folder))
        assert result.cost <= dollars
        assert len(questions) == len(set(questions)), "a question got two answers"
        assert provider.billed_calls - len(questions) <= kills * AT_ONCE
        if dollars == 100:
            assert questions == list(range(QUESTIONS))
        else:
            assert [cause.name for cause in result.stopped_by] == ["max_cost"]
        return kills

    hundred_kills(tmp_path, one_run)


def tool_loop(url, policy, folder):
    def pay(step: int, part: int):
        note(folder, f"{step} {part}")
        time.sleep(0.002)
        return "paid"

    model = openai("gpt-4o-mini", base_url=f"{url}/v1", api_key=KEY)
    options = {"tools": {"pay": pay}, "stop_when": policy, "max_output_tokens": 10}
    anyio.run(partial(generate_text, model, "Pay.", run_dir=folder / "run", **options))


def step_of(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def pay_twice(request):
    if (step := step_of(request.body)) == STEPS:
        return Reply("Done.")
    calls = [("pay", {"step": step, "part": part}) for part in (0, 1)]
    return Reply("", calls, delay=0.003)


@pytest.mark.parametrize("tokens", [10**9, 40_000])
def test_a_tool_loop(tokens, tmp_path):
    def one_run(folder, rng):
        with Provider() as provider:
            provider.respond, provider.checks_tools = pay_twice, True
            loop = partial(tool_loop, provider.url, {"max_tokens": tokens})
            kills = sum(1 for _ in killed_until_done(loop, folder, rng, 12_000))
            check_records(folder / "run", provider)
            bodies = billed_requests(provider)
        result, asked = read_run(folder / "run").result, list(map(step_of, bodies))
        assert result.total_tokens <= tokens
        assert max(effects(folder).values()) == 1
        # Only a call that was in flight is made again, so the steps never go back.
        assert asked == sorted(asked)
        assert len(asked) - len(set(asked)) <= kills
        if tokens == 10**9:
            assert result.total_iterations == STEPS + 1
            told = [m["content"] for m in bodies[-1]["messages"] if m["role"] == "tool"]
            assert told.count("paid") <= len(effects(folder))
            assert len(told) - told.count("paid") <= kills * 2
        else:
            assert [cause.name for cause in result.stopped_by] == ["max_tokens"]
        return kills

    hundred_kills(tmp_path, one_run)
