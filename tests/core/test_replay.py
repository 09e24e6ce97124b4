import signal

import anyio
import pytest
import trio.testing

from gepa_stoppers import ConfigurationError, replay
from tests.core.helpers import Ladder, Noisy, evolved, evolved_sync, names


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    evolved_sync(Noisy(), run_dir=folder, max_iterations=30)
    return folder


@pytest.mark.parametrize(
    "policy",
    [
        *({"max_evaluations": cap} for cap in range(1, 60, 3)),
        {"plateau": 4},
        {"regression": 2},
        {"score_threshold": 0.7},
        {"all": {"plateau": 2, "max_evaluations": 50}},
    ],
    ids=str,
)
def test_a_replay_ends_where_a_real_run_would(policy, run_dir):
    real, replayed = evolved_sync(Noisy(), stop_callbacks=policy), replay(run_dir, policy)
    assert replayed.fired
    untimed = {"elapsed_seconds": 0}
    assert replayed.result.to_dict() | untimed == real.to_dict() | untimed
    assert replayed.saved_evaluations == replayed.actual.total_evaluations - real.total_evaluations
    lost = real.final_score and replayed.actual.final_score - real.final_score
    assert replayed.score_lost == lost


def test_a_timeout_cuts_the_iteration_in_progress(tmp_path):
    class Slow(Ladder):
        async def score(self, text, example):
            await anyio.sleep(0.1)
            return await super().score(text, example)

    clock = trio.testing.MockClock(autojump_threshold=0)
    trio.run(lambda: evolved(Slow(), run_dir=tmp_path, max_iterations=2), clock=clock)
    replayed = replay(tmp_path, {"timeout": 0.45})
    assert (replayed.result.total_iterations, replayed.saved_iterations) == (1, 1)


def test_a_policy_that_never_fires_saves_nothing(run_dir):
    replayed = replay(run_dir, {"max_evaluations": 10**6})
    assert (replayed.fired, replayed.saved_evaluations, replayed.score_lost) == (False, 0, 0)


def test_stoppers_that_cannot_be_replayed_are_named_and_left_alone(run_dir, tmp_path, monkeypatch):
    (stop := tmp_path / "stop").touch()
    before = (run_dir / "journal.jsonl").read_bytes()
    handled = []
    monkeypatch.setattr(signal, "signal", lambda number, handler: handled.append(number))
    policy = {"file": {"path": stop, "remove_on_stop": True}, "signal": True, "plateau": 4}
    replayed = replay(run_dir, policy)
    assert (replayed.not_replayed, names(replayed.result)) == (("file", "signal"), ["plateau"])
    assert stop.exists()
    assert signal.SIGTERM not in handled
    assert (run_dir / "journal.jsonl").read_bytes() == before


def test_a_limit_on_something_that_was_not_recorded_is_an_error(run_dir):
    with pytest.raises(ConfigurationError, match="max_cost needs cost"):
        replay(run_dir, {"max_cost": 1})
