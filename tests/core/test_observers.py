import anyio
import pytest
import trio.testing

from gepa_stoppers import ConfigurationError, Record, Result, Run, Supervisor
from tests.core.helpers import Ladder, Spy, evolved

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_on_iteration_is_called_once_for_each_record_before_the_stoppers(style):
    events = []

    def note(record, candidate_id):
        events.append(f"record {record.iteration_number}")

    async def note_slowly(record, candidate_id):
        await anyio.sleep(0.01)
        note(record, candidate_id)

    await evolved(
        max_iterations=2,
        on_iteration=note if style == "sync" else note_slowly,
        stop_callbacks=Spy(lambda state: events.append(f"ask {state.iteration}")),
    )
    assert events == ["ask 0", "record 1", "ask 1", "record 2", "ask 2"]


async def test_skipped_iterations_are_reported_with_the_right_ids():
    seen = []
    await evolved(
        Ladder([5, "", 5, 7]),
        max_iterations=4,
        on_iteration=lambda record, id_: seen.append((record.skip_reason, id_)),
        proposal_validator=lambda component, text: "no sevens" if text == "7" else None,
    )
    (_, scored), empty, duplicate, (rejection, rejected) = seen
    assert (empty, duplicate) == (("empty_proposal", None), ("duplicate", scored))
    assert rejection == "proposal_rejected"
    assert rejected not in (None, scored)


@pytest.mark.parametrize("hook", ["on_run_start", "on_iteration", "on_run_end"])
async def test_a_hooks_exception_propagates_unwrapped(hook):
    def fail(self):
        raise LookupError(hook)

    spy = Spy()
    with pytest.raises(LookupError, match=hook):
        await evolved(observers=type("Broken", (), {hook: fail})(), stop_callbacks=spy)
    assert spy.events == ["setup", "cleanup"]


async def test_every_loop_gives_hooks_the_same_base_types():
    seen = []

    class Observer:
        def on_run_start(self, run):
            seen.append((isinstance(run, Run), run.kind))

        async def on_iteration(self, state, record):
            seen.append((isinstance(record, Record), state.iteration))

        def on_run_end(self, **offered):
            seen.append((isinstance(offered["result"], Result), offered["result"].stop_reason))

    await evolved(observers=[Observer()], max_iterations=1)
    async with Supervisor(observers=Observer()) as run:
        await run.record()
    details = ["evolution", 1, "max_iterations", "loop", 1, "completed"]
    assert seen == [(True, detail) for detail in details]


async def test_a_hook_that_asks_for_something_else_is_refused():
    class Observer:
        def on_run_end(self, outcome): ...

    with pytest.raises(ConfigurationError, match="on_run_end offers result, run, not 'outcome'"):
        await evolved(observers=Observer())


def test_on_run_end_gets_five_seconds_even_with_no_grace(caplog):
    finished = []

    class Slow:
        def __init__(self, seconds):
            self.seconds = seconds

        async def on_iteration(self):
            await anyio.sleep(30)

        async def on_run_end(self):
            await anyio.sleep(self.seconds)
            finished.append(self.seconds)

    trio.run(
        lambda: evolved(observers=[Slow(6), Slow(4)], stop_callbacks={"timeout": 1}),
        clock=trio.testing.MockClock(autojump_threshold=0),
    )
    assert finished == [4]
    assert "Gave up on" in caplog.text


def test_a_stop_with_no_grace_spares_quick_hooks_and_ends_only_started_observers():
    events = []

    class Observer:
        def __init__(self, name, seconds):
            self.name, self.seconds = name, seconds

        async def on_run_start(self):
            await anyio.sleep(self.seconds)
            events.append(f"{self.name} started")

        async def on_run_end(self):
            events.append(f"{self.name} ended")

    observers = [Observer("quick", 0.005), Observer("hung", 30), Observer("last", 0)]
    fired = Spy(lambda state: True, live=True, grace=0)
    trio.run(
        lambda: evolved(observers=observers, stop_callbacks=fired),
        clock=trio.testing.MockClock(autojump_threshold=0),
    )
    assert events == ["quick started", "quick ended", "hung ended"]
