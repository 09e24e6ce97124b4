import signal
import threading
from types import SimpleNamespace

import pytest

from gepa_stoppers import Stopper, hookimpl
from gepa_stoppers.testing import check_stopper, drive, make_state


def test_make_state_starts_from_a_run_that_has_done_nothing():
    state = make_state(iteration=3, cost=1.5)
    assert (state.iteration, state.cost, state.best_score) == (3, 1.5, float("-inf"))


def test_drive_runs_on_a_fake_clock():
    result = drive({"timeout": "3h"}, [0.1, 0.5, 0.2, 0.9], seconds=3600, tokens=7)
    assert (result.total_iterations, result.final_score, result.total_tokens) == (2, 0.5, 21)
    assert result.explanation == "timeout: 3h of 3h used"
    assert drive("plateau", [0.1, 0.2]).stopped_by == ()


class Sound(Stopper):
    def setup(self):
        self.asked = 0

    def __call__(self, state):
        self.asked += 1
        return self.asked > 5


class Undescribed(Sound):
    def __init__(self, limit: int = 1): ...


class Stale(Sound):
    asked = 0

    def setup(self): ...


class KeepsHandler(Sound):
    def setup(self):
        super().setup()
        signal.signal(signal.SIGUSR1, lambda *_: None)


class KeepsThread(Sound):
    release = threading.Event()

    def setup(self):
        super().setup()
        threading.Thread(target=self.release.wait, args=[30], daemon=True).start()


class Counting(Sound):
    live = True


class Silent(Sound):
    def __call__(self, state):
        super().__call__(state)


class Raising(Sound):
    def explain(self, state):
        raise KeyError


def check(factory, name="candidate"):
    hook = hookimpl(lambda register: register("candidate", factory))
    check_stopper(name, plugins=[SimpleNamespace(register_stoppers=hook)])


@pytest.mark.parametrize(
    ("faulty", "name", "rule"),
    [
        (Sound, "unregistered", "registered"),
        (Undescribed, "candidate", "options described"),
        (Stale, "candidate", "fresh on reuse"),
        (KeepsHandler, "candidate", "cleaned up: the handler of SIGUSR1"),
        (KeepsThread, "candidate", "cleaned up: the thread"),
        (Counting, "candidate", "safe to ask twice"),
        (Raising, "candidate", "does not raise"),
        (Silent, "candidate", "answers"),
    ],
)
def test_each_rule_catches_its_fault_and_no_other(faulty, name, rule):
    check(Sound)
    handler = signal.getsignal(signal.SIGUSR1)
    KeepsThread.release.clear()
    with pytest.raises(AssertionError, match=f"- {rule}") as caught:
        check(faulty, name)
    signal.signal(signal.SIGUSR1, handler)
    KeepsThread.release.set()
    assert str(caught.value).count("\n- ") == 1
