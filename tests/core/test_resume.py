import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
import trio.testing

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    EvolutionResult,
    JournalError,
    Supervisor,
    Task,
    evolve,
    preflight,
    read_run,
    request_stop,
    run_sync,
)
from tests.core import resumable
from tests.core.helpers import TRAIN, VAL, Ladder, Noisy, Spy, evolved, evolved_sync, names
from tests.core.killing import kill_until_done

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "settings", [{"max_iterations": 8}, {"stop_callbacks": {"max_evaluations": 70}}], ids=str
)
def test_a_killed_run_loses_only_what_was_in_flight(settings, tmp_path):
    assert kill_until_done(tmp_path, settings, random.Random(3), 45) >= 1


class Tally:
    """A stranger's stopper, with history and no code for resuming."""

    def __init__(self):
        self.total = 0

    def __call__(self, state):
        self.total += state.latest_score or 0
        return self.total > 6


@pytest.mark.anyio
@pytest.mark.parametrize(
    "settings",
    [
        lambda: {"patience": 9},
        lambda: {"stop_callbacks": [{"regression": {"window": 6, "min_delta": 0.2}}]},
        lambda: {"stop_callbacks": [{"plateau": 9}]},
        lambda: {"stop_callbacks": [Tally()]},
    ],
    ids=["patience", "regression", "plateau", "stranger"],
)
async def test_stoppers_fire_at_the_same_point_with_and_without_a_resume(settings, tmp_path):
    whole, task, told = await evolved(Noisy(), max_iterations=99, **settings()), Noisy(), []
    assert 5 < whole.total_iterations < 99
    for cap in [*range(3, whole.total_evaluations, 7), 10**6]:
        each = settings()
        each["stop_callbacks"] = [*each.get("stop_callbacks", []), {"max_evaluations": cap}]
        resumed = await evolved(
            task,
            max_iterations=99,
            run_dir=tmp_path,
            on_iteration=lambda record, _: told.append(record),
            **each,
        )
    assert resumed.iteration_history == whole.iteration_history == tuple(told)
    assert resumed.explanation == whole.explanation
    assert len(task.evaluations) == whole.total_evaluations


def test_a_timeout_counts_active_time_over_all_attempts(tmp_path):
    class Slow(Ladder):
        async def score(self, text, example):
            await anyio.sleep(0.25)
            return await super().score(text, example)

    def attempt(**settings):
        async def main():
            await anyio.sleep(1000)
            return await evolved(Slow(), stop_callbacks={"timeout": 2.1}, **settings)

        # The threshold leaves real time for the journal's thread.
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0.0001))

    whole = attempt()
    attempt(run_dir=tmp_path, max_iterations=1)
    resumed = attempt(run_dir=tmp_path)
    assert resumed.iteration_history == whole.iteration_history
    assert (names(resumed), resumed.elapsed_seconds) == (["timeout"], pytest.approx(2.1, abs=0.03))


@pytest.mark.parametrize(
    ("limit", "raised"),
    [
        ({"max_iterations": 2}, {"max_iterations": 4}),
        ({"stop_callbacks": {"max_evaluations": 20}}, {"stop_callbacks": {"max_evaluations": 40}}),
        (
            {"stop_callbacks": {"score_threshold": 0.002}},
            {"stop_callbacks": {"score_threshold": 1}},
        ),
    ],
)
def test_a_finished_run_spends_nothing_until_its_limit_is_raised(limit, raised, tmp_path):
    first, idle = evolved_sync(run_dir=tmp_path, **limit), Ladder()
    again = evolved_sync(idle, run_dir=tmp_path, **limit)
    assert (idle.evaluations, idle.proposals, again.explanation) == ([], 0, first.explanation)
    more = evolved_sync(run_dir=tmp_path, **raised)
    assert more.iteration_history == evolved_sync(**raised).iteration_history
    assert read_run(tmp_path).result == more


@pytest.mark.anyio
async def test_a_run_can_be_read_and_stopped_but_not_joined_while_it_goes(tmp_path):
    seen = []

    async def meddle(record, candidate_id):
        if record.iteration_number == 2:
            seen.append(read_run(tmp_path))
            with pytest.raises(JournalError, match="in use by another run"):
                await evolved(run_dir=tmp_path)
            assert request_stop(tmp_path)

    result = await evolved(run_dir=tmp_path, on_iteration=meddle)
    assert (seen[0].status, seen[0].best.components) == ("running", {"level": "2"})
    assert (names(result), result.total_iterations) == (["stop_request"], 2)
    assert (read_run(tmp_path).status, request_stop(tmp_path)) == ("finished", False)
    assert (await evolved(run_dir=tmp_path, max_iterations=3)).total_iterations == 3


def test_status_tells_killed_from_interrupted(tmp_path):
    subprocess.call([sys.executable, resumable.__file__, tmp_path, "{}", "20"])
    assert read_run(tmp_path / "run").status == "killed"
    (tmp_path / "stop").touch()
    evolved_sync(run_dir=tmp_path / "other", stop_callbacks={"file": tmp_path / "stop"})
    assert read_run(tmp_path / "other").status == "interrupted"
    with pytest.raises(ConfigurationError, match="holds no run"):
        read_run(tmp_path)


def test_a_kill_during_a_long_call_keeps_its_time_and_its_reservation(tmp_path):
    async def evaluate(candidate, example):
        async with Supervisor() as inner, inner.work(tokens=100, cost=0.25):
            while "heartbeat" not in (tmp_path / "run/journal.jsonl").read_text():  # noqa: ASYNC110
                await anyio.sleep(0.05)
            shutil.copytree(tmp_path / "run", tmp_path / "as killed")

    with pytest.raises(Exception, match="baseline"):
        run_sync(
            evolve(Task({"level": "0"}, evaluate, print), [1], config=in_dir(tmp_path / "run"))
        )
    config = in_dir(tmp_path / "as killed", max_iterations=0)
    result = run_sync(evolve(Ladder(), [1], config=config))
    assert (result.total_evaluations, result.total_tokens, result.cost) == (2, 100, 0.25)
    assert result.elapsed_seconds >= 1


def in_dir(run_dir, **settings):
    return EvolutionConfig(run_dir=run_dir, **{"search": "gepa"} | settings)


@pytest.mark.parametrize(
    ("changed", "arguments"),
    [
        ("trainset", (Ladder(), TRAIN[::-1], VAL)),
        ("valset", (Ladder(), TRAIN, None)),
        ("seed candidate", (Ladder(seed="5"), TRAIN, VAL)),
    ],
)
def test_another_run_is_refused_and_changes_nothing(changed, arguments, tmp_path):
    evolved_sync(run_dir=tmp_path, max_iterations=1)
    before = (tmp_path / "journal.jsonl").read_bytes()
    with pytest.raises(ConfigurationError, match=f"another {changed}"):
        preflight(*arguments, config=in_dir(tmp_path))
    with pytest.raises(ConfigurationError, match=f"another {changed}"):
        run_sync(evolve(*arguments, config=in_dir(tmp_path)))
    assert (tmp_path / "journal.jsonl").read_bytes() == before


def test_examples_that_are_not_json_are_compared_by_count_and_type(tmp_path):
    def run(examples):
        return run_sync(evolve(Ladder(), examples, config=in_dir(tmp_path, max_iterations=0)))

    assert run([object()]).total_evaluations == run([object()]).total_evaluations == 1
    with pytest.raises(ConfigurationError, match="another trainset"):
        run([b"bytes"])


@pytest.fixture
def journal(tmp_path):
    evolved_sync(Noisy(), run_dir=tmp_path, max_iterations=3)
    return tmp_path / "journal.jsonl"


def test_any_damage_is_an_error_with_the_line_number(journal):
    sound, rng = journal.read_bytes(), random.Random(0)
    for _ in range(150):
        at = rng.randrange(len(sound) - 1)
        damaged = sound[:at] + bytes([sound[at] ^ rng.randrange(1, 256)]) + sound[at + 1 :]
        journal.write_bytes(damaged)
        line = sound.count(b"\n", 0, at) + 1
        with pytest.raises(JournalError, match=rf"line {line}\b|format version"):
            evolved_sync(Noisy(), run_dir=journal.parent)
        assert journal.read_bytes() == damaged
    lines = sound.splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:5] + lines[6:]))
    with pytest.raises(JournalError, match="line 6 is damaged"):
        read_run(journal.parent)


def test_a_journal_cut_anywhere_resumes_to_the_same_history(journal):
    sound, expected = journal.read_bytes(), read_run(journal.parent).result.iteration_history
    for length in [0, 5, *random.Random(0).sample(range(len(sound)), 25)]:
        journal.write_bytes(sound[:length])
        evolved_sync(Noisy(), run_dir=journal.parent, max_iterations=3)
        assert read_run(journal.parent).result.iteration_history == expected


def test_a_newer_format_and_a_foreign_file_are_refused(journal):
    newer = journal.read_bytes().replace(b'"version":4', b'"version":5')
    for content, message in ((newer, "version 5.*Upgrade"), (b"my notes", "not a journal")):
        journal.write_bytes(content)
        with pytest.raises(JournalError, match=message):
            evolved_sync(Noisy(), run_dir=journal.parent)
        assert journal.read_bytes() == content


def test_a_full_disk_ends_the_run_and_leaves_it_resumable(tmp_path):
    program = f"""
import resource
from gepa_stoppers import JournalError
from tests.core.helpers import Ladder, evolved_sync
resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
try:
    evolved_sync(task := Ladder(), run_dir={str(tmp_path)!r})
except JournalError as error:
    print(error, error.partial_result.total_evaluations - len(task.evaluations))
"""
    root = Path(__file__).parents[2]
    said = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=root, text=True)
    assert "cannot write" in said
    assert said.endswith("run again to resume. 0\n")
    assert read_run(tmp_path).result.total_iterations >= 1
    assert evolved_sync(run_dir=tmp_path, max_iterations=9).final_score == 0.009


class Unprintable:
    def __repr__(self):
        raise RuntimeError


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    "odd",
    [b"\xff", object(), float("nan"), "\ud800", {(1, 2): {3}}, CYCLE, Unprintable(), iter([1])],
    ids=lambda odd: type(odd).__name__,
)
def test_outputs_that_are_not_json_do_not_end_a_run(odd, tmp_path):
    task = Task({"a": ""}, lambda c, e: Evaluation(len(c["a"]), odd, odd, odd), lambda *_: "\udc80")
    for cap in (7, 14):
        result = evolved_sync(task, run_dir=tmp_path, stop_callbacks={"max_evaluations": cap})
    assert result.evolved_components == read_run(tmp_path).best.components == {"a": "\udc80"}


def test_bytes_written_grow_linearly(tmp_path):
    sizes = []
    for iterations in (30, 300):
        evolved_sync(run_dir=tmp_path, max_iterations=iterations)
        sizes.append((tmp_path / "journal.jsonl").stat().st_size)
    assert 9 < sizes[1] / sizes[0] < 11
    assert sizes[1] / 300 < 10_000


def test_a_version_1_journal_and_result_open_and_resume(tmp_path):
    """Never regenerate these files. They stand for what users have stored."""
    shutil.copy(FIXTURES / "v1" / "journal.jsonl", tmp_path)
    stored = EvolutionResult.from_dict(json.loads((FIXTURES / "v1" / "result.json").read_text()))
    recorded = read_run(tmp_path)
    assert recorded.result == stored
    assert (recorded.status, len(recorded.attempts), stored.total_evaluations) == (
        "finished",
        3,
        95,
    )

    config = in_dir(tmp_path, max_iterations=stored.total_iterations + 2)
    result = run_sync(evolve(resumable.make_task(), resumable.TRAIN, resumable.VAL, config=config))
    assert result.iteration_history[:-2] == stored.iteration_history
    assert result.total_evaluations > 95


def test_the_proposer_gets_the_same_output_before_and_after_a_resume(tmp_path):
    outputs = []
    task = Task(
        {"a": ""},
        lambda candidate, example: Evaluation(0, output=(1, 2)),
        lambda component, candidate, trials: outputs.append(trials[0].output),
    )
    for iterations in (2, 4):
        evolved_sync(task, run_dir=tmp_path, max_iterations=iterations)
    assert outputs == [[1, 2]] * 4


def test_a_share_that_is_not_finite_is_left_out_of_the_journal(tmp_path):
    stopper = Spy(explain=lambda state: "fine", used=lambda state: float("-inf"))
    evolved_sync(run_dir=tmp_path, max_iterations=0, stop_callbacks=stopper)
    assert read_run(tmp_path).limits[0].used is None
