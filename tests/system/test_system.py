import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from gepa_stoppers import ConfigurationError, Supervisor, Task
from gepa_stoppers.testing import check_stopper, make_state
from gepa_stoppers_system import FileStopper, SignalStopper
from tests.core.helpers import PROMPT, evolved, evolved_sync, hanging, names


def at_iteration(number, action):
    async def observe(record, candidate_id):
        if record.iteration_number == number:
            action()

    return observe


def terminate():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("remove", [False, True])
def test_a_stop_file_interrupts_a_run(remove, tmp_path):
    stop = tmp_path / "stop"
    stopper = FileStopper(str(stop), remove_on_stop=remove)
    result = evolved_sync(stop_callbacks=stopper, on_iteration=at_iteration(2, stop.touch))
    assert (result.total_iterations, result.interrupted, stop.exists()) == (2, True, not remove)
    assert result.explanation == f"FileStopper: found {stop}"
    again = evolved_sync(stop_callbacks=stopper, max_iterations=1)
    assert again.total_iterations == (1 if remove else 0)


def test_a_consumed_stop_file_stays_counted_under_all(tmp_path):
    (stop := tmp_path / "stop").touch()
    file = {"path": stop, "remove_on_stop": True, "interrupts": False}
    result = evolved_sync(stop_callbacks={"all": {"file": file, "score_threshold": 0.003}})
    assert (result.total_iterations, result.interrupted, stop.exists()) == (3, False, False)


def test_a_file_stopper_works_by_hand(tmp_path):
    stopper = FileStopper(stop_file_path=tmp_path / "stop", remove_on_stop=True)
    stopper.stop_file_path.touch()
    assert [stopper(make_state()), stopper(make_state())] == [True, False]
    stopper.stop_file_path.touch()
    for _ in range(2):
        stopper.remove_stop_file()
    assert stopper(make_state()) is False


def test_a_folder_is_not_a_stop_file(tmp_path):
    with pytest.raises(ConfigurationError, match="is a folder"):
        evolved_sync(stop_callbacks={"file": tmp_path})


@pytest.mark.anyio
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_nested_signal_stopper_fires_restores_the_handler_and_starts_fresh(number):
    def own_handler(*_):
        pytest.fail("the run's signal reached the program's handler")

    found = signal.signal(number, own_handler)
    policy = (SignalStopper() | (lambda state: False)) & (lambda state: True)
    send = at_iteration(1, lambda: signal.raise_signal(number))
    result = await evolved(stop_callbacks=policy, on_iteration=send)
    assert signal.signal(number, found) is own_handler
    assert (result.stopped_by[0].reason, result.interrupted) == (f"received {number.name}", True)
    assert (await evolved(stop_callbacks=policy, max_iterations=2)).total_iterations == 2


@pytest.mark.anyio
@pytest.mark.parametrize("policy", ["signal", SignalStopper()], ids=["two objects", "one object"])
async def test_a_signal_reaches_every_run(policy):
    runs = []

    async def loop():
        async with Supervisor(policy) as run:
            runs.append(run)
            if len(runs) == 2:
                terminate()
            while True:
                async with run.work():
                    await anyio.sleep(0.005)

    with anyio.fail_after(PROMPT):
        async with anyio.create_task_group() as group:
            group.start_soon(loop)
            group.start_soon(loop)
    assert [run.stopped_by[0].reason for run in runs] == ["received SIGTERM"] * 2
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_work_gets_its_grace_until_a_second_signal():
    started, survived = time.monotonic(), []

    async def evaluate(candidate, example):
        terminate()
        await anyio.sleep(0.11)
        survived.append(True)
        with hanging("async", terminate) as hang:
            await hang()

    policy = {"signal": {"grace": 60}}
    result = evolved_sync(Task({"a": ""}, evaluate, print), stop_callbacks=policy)
    assert (names(result), survived) == (["signal"], [True])
    assert time.monotonic() - started < PROMPT


def press(number, times=1):
    """One signal, delivered `times` times, and long enough after the last to be another."""
    time.sleep(0.11)
    for _ in range(times):
        signal.raise_signal(number)


@pytest.fixture
def passed_on():
    """The signals that reach the program's own handlers."""
    heard = []
    found = {
        number: signal.signal(number, lambda number, _: heard.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    yield heard
    for number, handler in found.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_third_signal_ends_a_loop_that_never_asks(number):
    program = f"""
import signal, time
from gepa_stoppers import Supervisor
with Supervisor("signal"):
    for count, number in enumerate([signal.SIGTERM, signal.SIGINT, {number:d}]):
        time.sleep(0.11)
        print(count, flush=True)
        signal.raise_signal(number)
    print("survived")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (done.returncode, done.stdout.split()) == (-number, [b"0", b"1", b"2"])
    assert (b"KeyboardInterrupt" in done.stderr) == (number == signal.SIGINT)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_arrives_twice_counts_once(number, passed_on):
    with SignalStopper() as stopper:
        press(number, times=2)
        assert (stopper(make_state()), stopper.grace) == (True, 5)
        press(number, times=2)
        assert (stopper.grace, passed_on) == (0, [])
        press(number, times=2)
        assert passed_on == [number]
    with stopper:
        signal.raise_signal(number)
        assert (stopper(make_state()), stopper.grace, passed_on) == (True, 5, [number])


def test_runs_pass_a_signal_on_once_and_a_new_run_does_not_hold_it_back(passed_on):
    with SignalStopper(), SignalStopper():
        press(signal.SIGTERM)
        press(signal.SIGTERM)
        assert passed_on == []
        with SignalStopper() as new:
            press(signal.SIGTERM)
            assert (new(make_state()), passed_on) == (True, [signal.SIGTERM])


@pytest.mark.parametrize(
    ("number", "handler"), [(signal.SIGUSR1, signal.SIG_IGN), (signal.SIGWINCH, signal.SIG_DFL)]
)
def test_a_signal_that_was_harmless_stays_so_and_is_still_heard(number, handler):
    found = signal.signal(number, handler)
    with SignalStopper([number]):
        listening = signal.getsignal(number)
        for _ in range(3):
            press(number)
        assert signal.getsignal(number) is listening
    assert signal.signal(number, found) is handler


def test_a_signal_stays_counted_until_its_block_ends():
    with SignalStopper() as stopper:
        terminate()
        assert [evolved_sync(stop_callbacks=stopper).total_evaluations for _ in range(2)] == [0, 0]
    assert stopper(make_state()) is False


def test_another_thread_warns_unless_the_main_one_is_listening():
    with ThreadPoolExecutor() as threads:
        with pytest.warns(RuntimeWarning, match="main thread"):
            threads.submit(evolved_sync, stop_callbacks="signal", max_iterations=0).result()
        with SignalStopper() as stopper:
            terminate()
            result = threads.submit(evolved_sync, stop_callbacks=stopper).result()
    assert names(result) == ["SignalStopper"]


def test_signals_are_given_by_name_or_number():
    assert SignalStopper(["usr1", 15]).signals == (signal.SIGUSR1, signal.SIGTERM)
    for wrong in (["SIGKILL"], ["SIGNAL"], [], [True]):
        with pytest.raises(ConfigurationError, match="signals"):
            SignalStopper(signals=wrong)


def test_conformance(tmp_path):
    (tmp_path / "stop").touch()
    check_stopper("file", tmp_path / "stop")
    check_stopper("signal")


def test_a_forked_child_can_still_be_terminated():
    program = """
import multiprocessing, signal
from gepa_stoppers_system import SignalStopper
with SignalStopper():
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=signal.raise_signal, args=[signal.SIGTERM])
    child.start()
    child.join()
print(child.exitcode)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) == -signal.SIGTERM
