"""`meter(policy, run_dir=)`, and the records that a journal keeps."""

import contextlib
import json
import shutil
import stat
import threading
from types import SimpleNamespace

import httpx2
import pytest

from gepa_stoppers import ModelCall, Supervisor, read_calls, read_run
from gepa_stoppers_meter import meter
from tests.core.checksums import with_checksums
from tests.meter.asking import FORMATS, asking
from tests.meter.provider import Reply


def assert_adds_up(run_dir):
    recorded = read_run(run_dir)
    calls, result = recorded.calls, recorded.result
    assert tuple(read_calls(run_dir)) == calls
    assert sum(call.tokens for call in calls) == result.total_tokens
    assert sum(call.cost for call in calls) == pytest.approx(result.cost)
    assert sum(it.cost for it in calls if it.estimated) == pytest.approx(result.estimated_cost)
    return [call.outcome for call in calls]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_rerun_gets_its_replies_free_and_goes_on(client, provider, tmp_path, format, stream):
    provider.respond = lambda request: Reply(f"Reply {len(provider.requests)}.")
    attempts = []
    for cap in (2, 9):
        attempts.append(replies := [])
        with meter({"max_evaluations": cap, "max_cost": 1}, run_dir=tmp_path) as metered:
            while len(replies) < 3:
                replies.append(asking(format, stream=stream).post(client, provider.url).content)
    assert attempts[1][:2] == attempts[0]
    assert len(set(attempts[1])) == provider.billed_calls == metered.result.total_iterations == 3
    assert metered.result.cost == pytest.approx(provider.cost)
    assert assert_adds_up(tmp_path) == [*["answered"] * 2, "refused", *["reused"] * 2, "answered"]


def test_records_add_up_wherever_a_kill_falls_and_after_the_resume(client, provider, tmp_path):
    provider.script(Reply(), Reply(status=500), Reply(fault="drop"), Reply(usage=False), Reply())
    with meter({"max_cost": 1}, run_dir=tmp_path / "whole"):
        for _ in range(5):
            with contextlib.suppress(httpx2.TransportError):
                asking(cap=None).post(client, provider.url)
    lines, lost = (tmp_path / "whole/journal.jsonl").read_bytes().splitlines(True), 0
    told = []
    log = SimpleNamespace(on_call=lambda call: told.append(call.outcome))
    for length in range(2, len(lines)):
        (killed := tmp_path / str(length)).mkdir()
        (killed / "journal.jsonl").write_bytes(b"".join(lines[:length]))
        before, cost = assert_adds_up(killed), read_run(killed).result.cost
        told.clear()
        with meter(run_dir=killed, observers=log) as metered:
            pass
        assert (assert_adds_up(killed), metered.result.cost) == (before, pytest.approx(cost))
        assert told == ["lost"] * (b'"type":"sent"' in lines[length - 1])
        lost += len(told)
    assert lost == 5


def test_a_live_run_shows_a_call_as_reserved_and_a_dead_one_as_an_estimate(
    client, provider, tmp_path
):
    provider.script(Reply("one two", gate=(gate := threading.Event())))
    with meter({"max_cost": 1}, run_dir=tmp_path / "run") as metered:
        with asking(cap=None, stream=True).stream(client, provider.url):
            live = read_run(tmp_path / "run")
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
        gate.set()
    dead = read_run(tmp_path / "killed")
    assert (live.result.cost, live.calls) == (0, ())
    assert live.result.reserved_cost > 16_384 * 0.6e-6
    assert [(each.outcome, each.output_tokens) for each in dead.calls] == [("lost", 1024)]
    assert (dead.result.estimated_cost, dead.result.reserved_cost) == (dead.result.cost, 0)
    assert (metered.result.cost, metered.result.reserved_cost) == (pytest.approx(provider.cost), 0)


@pytest.mark.parametrize(
    ("seconds", "cap", "tokens"), [(1, 5000, 1024), (10, 5000, 2000), (99, 5000, 5000), (1, 50, 50)]
)
def test_a_lost_call_grows_with_its_time_up_to_its_cap(
    client, provider, tmp_path, seconds, cap, tokens
):
    provider.script(Reply(fault="drop"))
    with meter({"max_cost": 1}, run_dir=tmp_path), pytest.raises(httpx2.TransportError):
        asking(cap=cap).post(client, provider.url)
    journal = tmp_path / "journal.jsonl"
    facts = [json.loads(line) for line in journal.read_text().splitlines()]
    sent = next(index for index, fact in enumerate(facts) if fact["type"] == "sent")
    heartbeat = {"type": "heartbeat", "t": facts[sent]["t"] + seconds + 1e-4}
    journal.write_bytes(with_checksums([*facts[: sent + 1], heartbeat]))
    [call] = read_run(tmp_path).calls
    assert call.output_tokens == tokens
    assert call.cost == pytest.approx((call.input_tokens * 0.15 + tokens * 0.6) / 1e6)


def test_a_lost_call_is_at_least_as_long_as_the_models_longest_reply(client, provider, tmp_path):
    provider.script(Reply("word " * 3000), Reply(fault="drop"))
    with meter({"max_cost": 1}, run_dir=tmp_path), pytest.raises(httpx2.TransportError):  # noqa: PT012
        while True:
            asking(cap=None).post(client, provider.url)
    assert [call.output_tokens for call in read_run(tmp_path).calls] == [3000, 3000]


def test_a_client_librarys_own_call_has_a_record_too(client, provider, tmp_path):
    with meter(), Supervisor(run_dir=tmp_path, labels={"team": "a"}):
        for charged in (True, False):
            with (call := ModelCall(provider.url)).reserve(tokens=500, cost=0.01):
                asking().post(client, provider.url)  # It is a part of that call.
                if charged:
                    call.charge(tokens=120, cost=0.002, model="mine")
    assert assert_adds_up(tmp_path) == ["answered", "lost"]
    first, second = read_run(tmp_path).calls
    assert (first.model, first.tokens, first.labels, second.cost) == (
        "mine",
        120,
        {"team": "a"},
        0.01,
    )


def test_a_folder_that_we_make_is_private_and_one_that_exists_is_left(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o775)
    for name in ("new", "shared"):
        with meter(run_dir=tmp_path / name):
            pass
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("new", "shared")]
    assert modes == [0o700, 0o775]
