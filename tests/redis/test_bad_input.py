import contextlib
import socket
import threading
import time

import pytest

from gepa_stoppers import ConfigurationError, StopperError, build_policy
from gepa_stoppers_redis import RedisBudgetStopper, RedisFlagStopper
from tests.budgets.helpers import PASSWORD, spend, whole_chain


@pytest.fixture
def endpoint(monkeypatch):
    """A port that is ours, and that refuses connections until it is told to listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setenv("REDIS_URL", f"redis://:{PASSWORD}@127.0.0.1:{bound.getsockname()[1]}")
        yield bound


@pytest.fixture(params=["redis_budget", "redis_flag"])
def policy(request):
    limit = {"evaluations": 5} if request.param == "redis_budget" else {}
    return lambda **options: {request.param: {"name": "team", **limit, **options}}


def test_there_is_no_default_server(monkeypatch, policy):
    monkeypatch.delenv("REDIS_URL", raising=False)
    with pytest.raises(ConfigurationError, match="give url, or set REDIS_URL"):
        build_policy(policy())


@pytest.mark.parametrize(
    "url",
    [
        "http://:quince@127.0.0.1",
        "quince@127.0.0.1",
        "redis://:quince/1@127.0.0.1",
        "redis://:quince#1@127.0.0.1",
        "redis://quince:4471?x@127.0.0.1",
        "redis://:[quince]@127.0.0.1",
        "redis://127.0.0.1?password=a&quince=b",
    ],
)
def test_a_malformed_url_is_refused_without_quoting_it(policy, url):
    with pytest.raises(
        ConfigurationError, match=r"percent-encoded password|should begin with redis://"
    ) as caught:
        build_policy(policy(url=url))
    assert "quince" not in whole_chain(caught.value)


@pytest.mark.parametrize("url", ["redis://", "redis://:quince@:6379/0", "unix://"])
def test_a_url_with_no_address_does_not_mean_localhost(policy, url):
    with pytest.raises(ConfigurationError, match="should be like redis://"):
        build_policy(policy(url=url))


def test_a_new_stopper_connects_to_nothing_and_shows_no_password(endpoint):
    endpoint.listen()
    endpoint.setblocking(False)
    for stopper in (RedisBudgetStopper("team", cost=1), RedisFlagStopper("team")):
        assert PASSWORD not in f"{stopper!r} {vars(stopper)}"
    with pytest.raises(BlockingIOError):
        endpoint.accept()


@pytest.mark.anyio
async def test_no_server_is_an_error_before_any_spending(endpoint, policy):
    with pytest.raises(StopperError, match=r"gave up .* Redis at 127\.0\.0\.1:\d+") as caught:
        await spend(policy(patience=0.2))
    assert caught.value.partial_result.total_evaluations == 0
    assert PASSWORD not in whole_chain(caught.value)


@pytest.mark.anyio
async def test_a_silent_server_does_not_delay_a_stop(endpoint, policy):
    endpoint.listen()
    started = time.monotonic()
    result = await spend({**policy(patience="1h"), "timeout": 0.1})
    assert [cause.name for cause in result.stopped_by] == ["timeout"]
    assert result.total_evaluations == 0
    assert time.monotonic() - started < 30
    assert all(each.daemon for each in threading.enumerate() if "store" in each.name)


@pytest.mark.anyio
async def test_a_password_that_the_server_quotes_is_masked(endpoint, policy):
    def quote_the_command():
        with contextlib.suppress(OSError), endpoint.accept()[0] as client:
            client.sendall(b"-WRONGPASS no: " + b" ".join(client.recv(1024).split()) + b"\r\n")

    endpoint.listen()
    threading.Thread(target=quote_the_command, daemon=True).start()
    with pytest.raises(ConfigurationError, match=r"AUTH .* \*\*\*") as caught:
        await spend(policy())
    assert PASSWORD not in whole_chain(caught.value)


def test_a_flag_cannot_be_in_a_file(tmp_path):
    with pytest.raises(ConfigurationError, match="a flag needs a Redis server"):
        RedisFlagStopper("team", url=f"sqlite://{tmp_path}/flags")
