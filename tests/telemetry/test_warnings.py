import threading
from types import SimpleNamespace

import pytest

from gepa_stoppers import ConfigurationError, Stopper, Supervisor
from gepa_stoppers_telemetry import WebhookObserver
from tests.telemetry.helpers import HANG, evolution, loop


def webhook(receiver, **options):
    return WebhookObserver(receiver.url, **{"events": ["warning"], "flush_timeout": 4, **options})


def test_a_warning_comes_in_the_middle_of_work_and_once_for_each_share(receiver):
    arrived = threading.Semaphore(0)
    receiver.answer = lambda event: arrived.release() or 204
    observer = webhook(receiver, warn_at=[0.5, 0.8, 0.9], name="router")

    with Supervisor({"max_cost": 10, "max_tokens": 99}, observers=observer) as run, run.work():
        for cost in (5, 4.5):
            run.report(cost=cost, tokens=1)
            assert arrived.acquire(timeout=30)

    assert [event["limit"]["passed"] for event in receiver.events] == [0.5, 0.9]
    assert receiver.events[0]["text"].startswith("router passed 50% of max_cost: $5.00 of $10.00")
    assert receiver.events[1]["limit"]["used"] == 0.95


@pytest.mark.anyio
async def test_it_is_on_by_default_and_comes_before_the_end(receiver):
    await loop(WebhookObserver(receiver.url, flush_timeout=4), [0] * 4, {"max_evaluations": 5})
    assert receiver.names == ["start", "new_best", "warning", "end"]


def test_a_resumed_run_does_not_warn_again_unless_the_limit_was_raised(receiver, tmp_path):
    for limit, cost, warnings in ((10, 8, 1), (10, 1, 1), (20, 8, 2)):
        with Supervisor({"max_cost": limit}, observers=webhook(receiver), run_dir=tmp_path) as run:
            run.report(cost=cost)
        assert len(receiver.events) == warnings


@pytest.mark.anyio
async def test_an_evolutions_own_last_iterations_are_no_news(receiver):
    await evolution(webhook(receiver), max_iterations=2)
    assert receiver.events == []


def test_a_budget_that_cannot_say_whose_turn_it_is_hurts_no_run(receiver, caplog):
    class Away(Stopper):
        __call__, used = (lambda self, state: False), (lambda self, state: 1)

        def should_warn(self, topic):
            raise OSError("no route")

    with Supervisor(Away(), observers=webhook(receiver)):
        pass
    assert caplog.text.count("cannot tell whether to warn") == 1


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("format", "name"),
    [("slack", "&lt;!here&gt; R&amp;D"), ("google_chat", "\u2039!here\u203a R&D")],
)
async def test_a_chat_gets_only_a_text_which_mentions_nobody(receiver, format, name):
    await loop(webhook(receiver, events=["start"], format=format, name="<!here> R&D"))
    assert receiver.events == [{"text": f"{name} started."}]


def test_a_percentage_is_not_a_share(receiver):
    with pytest.raises(ConfigurationError, match="less than or equal to 1"):
        webhook(receiver, warn_at=80)


class Shared(Stopper):
    """One run's hold on a budget of 100 evaluations, whose `store` other runs have too."""

    live, budget_id = True, "team"

    def __init__(self, store):
        self.store = store

    def __call__(self, state):
        return False

    async def claim(self, usage):
        fits = self.store.spent + usage.evaluations <= 100
        self.store.spent += usage.evaluations * fits
        return fits

    def used(self, state):
        return self.store.spent / 100

    def explain(self, state):
        return f"{self.store.spent} of 100 used"

    def should_warn(self, topic):
        self.store.asked.set()
        return self.store.warned.setdefault(topic, self) is self

    def warning_failed(self, topic):
        del self.store.warned[topic]


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr("gepa_stoppers_telemetry._alerts._failures", {})
    return SimpleNamespace(spent=0, warned={}, asked=threading.Event())


def take(amount, budget, observer, **options):
    with Supervisor(budget, observers=observer, **options) as run, run.work(evaluations=amount):
        pass


def shares(receiver):
    return [event["limit"]["passed"] for event in receiver.events]


def test_a_shared_budget_says_once_that_it_has_run_out(receiver, store):
    for amount in (85, 10, 10, 10, 5, 1):
        take(amount, Shared(store), webhook(receiver))
    assert shares(receiver) == [0.8, 1]
    assert receiver.events[1]["text"].startswith("The loop has run out of Shared: 95 of 100 used")


def test_no_lesser_warning_follows_the_news_that_it_has_run_out(receiver, store):
    for amount in (70, 40, 20):
        take(amount, Shared(store), webhook(receiver))
    assert shares(receiver) == [1]


def test_one_huge_request_does_not_use_up_the_warnings(receiver, store):
    for amount in (500, 500, 85, 20):
        take(amount, Shared(store), webhook(receiver))
    assert shares(receiver) == [1, 0.8, 1]


def test_a_budget_whose_store_is_away_has_not_run_out(receiver, store):
    (budget := Shared(store)).interrupts = True
    take(500, budget, webhook(receiver))
    assert receiver.events == []


@pytest.mark.parametrize(("events", "told"), [(["warning"], [1]), (["warning", "end"], [])])
def test_a_runs_own_budget_says_so_once_unless_the_end_does(receiver, tmp_path, events, told):
    for _ in range(2):
        observer = webhook(receiver, events=events)
        with Supervisor({"max_cost": 10}, observers=observer, run_dir=tmp_path) as run:
            while True:
                with run.work(cost=7):
                    pass
    assert [each["limit"]["passed"] for each in receiver.events if "limit" in each] == told


@pytest.mark.parametrize("trouble", [404, HANG])
def test_the_next_run_sends_a_warning_that_failed(receiver, store, trouble):
    receiver.answer_in_turn(trouble)
    take(85, Shared(store), webhook(receiver, flush_timeout=0.4))
    for _ in range(2):
        take(1, Shared(store), webhook(receiver))
    assert shares(receiver) == [0.8, 0.8]


def test_a_run_that_was_told_no_sends_it_after_all(receiver, store):
    posted = threading.Event()
    receiver.answer = lambda event: (posted.set(), receiver.released.wait(), 404)[-1]
    first = threading.Thread(target=take, args=[85, Shared(store), webhook(receiver)])
    first.start()
    posted.wait()
    store.asked.clear()
    with Supervisor(Shared(store), observers=webhook(receiver)):
        store.asked.wait()
        receiver.answer = lambda event: 204
        receiver.released.set()
        first.join()
    assert len({event["run"]["id"] for event in receiver.events}) == 2


def test_many_runs_do_not_hammer_a_broken_endpoint(receiver, store):
    receiver.answer, store.spent = lambda event: 404, 85
    for _ in range(8):
        take(1, Shared(store), webhook(receiver))
    assert (len(receiver.events), store.warned) == (5, {})


def test_a_services_requests_tell_only_of_shared_budgets(receiver, store):
    for _ in range(11):
        policy = [Shared(store), {"max_evaluations": 10}]
        take(10, policy, WebhookObserver(receiver.url, flush_timeout=4), kind="request")
    assert (receiver.names, shares(receiver)) == (["warning"] * 2, [0.8, 1])
