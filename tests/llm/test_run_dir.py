"""A tool loop that is run again with the same run_dir."""

import json

import pytest

from gepa_stoppers import ConfigurationError, StopReason, read_run, replay
from gepa_stoppers_llm import generate_text
from tests.llm.helpers import BOTH_WAYS, Switch, add, fired, results_of
from tests.meter.provider import KEY, Reply, calling

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Payments:
    def __init__(self):
        self.made = []
        self.tools = {"pay": self.pay}

    def pay(self, amount: int):
        self.made.append(amount)
        return f"paid {amount}"


def three_payments(server):
    server.script(*(calling("pay", amount=n) for n in (1, 2, 3)), Reply("All paid."))
    return Payments()


@pytest.mark.parametrize("ask", BOTH_WAYS)
async def test_a_stopped_loop_carries_on_and_repeats_nothing(any_server, ask, tmp_path):
    payments = three_payments(any_server)
    options = {"tools": payments.tools, "run_dir": tmp_path}

    first = await ask(any_server.model(), "Pay.", stop_when={"step_count_is": 2}, **options)
    second = await ask(any_server.model(), "Pay.", **options)

    assert (fired(first), second.text) == (["step_count_is"], "All paid.")
    assert (payments.made, any_server.billed_calls) == ([1, 2, 3], 4)
    assert second.steps[:2] == first.steps
    assert [step.iteration for step in second.steps] == [1, 2, 3, 4]
    assert second.total_tokens == second.usage.total_tokens == any_server.tokens
    assert second.cost == pytest.approx(any_server.cost)
    assert json.dumps(any_server.bodies[-1]).count("paid ") == 3
    assert KEY not in (tmp_path / "journal.jsonl").read_text()


@pytest.mark.parametrize("ask", BOTH_WAYS)
@pytest.mark.parametrize(
    ("stop_when", "final_answer"),
    [
        (None, False),
        ({"step_count_is": 2}, False),
        ({"step_count_is": 2}, True),
        ({"has_tool_call": "pay"}, True),
        ({"max_evaluations": 2}, False),
        ({"max_evaluations": 2}, True),
    ],
)
async def test_the_same_call_again_is_free(server, ask, stop_when, final_answer, tmp_path):
    payments = three_payments(server)
    options = {"tools": payments.tools, "stop_when": stop_when, "final_answer": final_answer}

    first = await ask(server.model(), "Pay.", run_dir=tmp_path, **options)
    before = server.billed_calls, list(payments.made)
    again = await ask(server.model(), "Pay.", run_dir=tmp_path, **options)

    assert (server.billed_calls, payments.made) == before
    for field in ("text", "stop_reason", "total_tokens", "total_iterations", "usage"):
        assert getattr(again, field) == getattr(first, field)
    assert fired(again) == fired(first)
    assert list(map(results_of, again.steps)) == list(map(results_of, first.steps))


async def test_a_tool_call_that_never_began_runs_in_the_next_attempt(server, tmp_path):
    payments = three_payments(server)
    options = {"tools": payments.tools, "run_dir": tmp_path}

    first = await generate_text(server.model(), "Pay.", stop_when={"max_evaluations": 1}, **options)
    assert (payments.made, "not called" in results_of(first.steps[0])[0]) == ([], True)
    second = await generate_text(server.model(), "Pay.", **options)

    assert (payments.made, server.billed_calls) == ([1, 2, 3], 4)
    assert results_of(second.steps[0]) == ["paid 1"]


async def test_a_tool_call_that_was_cut_off_is_not_made_again(server, tmp_path):
    switch, begun = Switch(), []

    async def transfer():
        begun.append(1)
        await switch.hang()

    server.script(
        Reply("", calls=[("add", {"a": 1}), ("transfer", {})]), Reply("Check the account.")
    )
    options = {"tools": {"add": add, "transfer": transfer}, "run_dir": tmp_path}

    await generate_text(server.model(), "Go.", stop_when=switch, **options)
    second = await generate_text(server.model(), "Go.", **options)

    assert (begun, server.billed_calls, second.text) == ([1], 2, "Check the account.")
    assert "may have had part of its effect" in results_of(second.steps[0])[1]


@pytest.mark.parametrize(
    ("changed", "what"), [({"prompt": "Other."}, "prompt"), ({"system": "Hm."}, "system prompt")]
)
async def test_another_conversation_is_refused(server, changed, what, tmp_path):
    options = {"prompt": "Go.", "run_dir": tmp_path}
    await generate_text(server.model(), **options)

    with pytest.raises(ConfigurationError, match=f"holds a run with another {what}"):
        await generate_text(server.model(), **options | changed)

    assert server.billed_calls == 1


async def test_a_budget_and_a_stoppers_history_carry_on(server, tmp_path):
    server.script(calling("add", a=1))
    options = {"tools": [add], "run_dir": tmp_path}

    for steps in (2, 20):
        policy = {"step_count_is": steps, "repeated_tool_call": 3}
        result = await generate_text(server.model(), "Go.", stop_when=policy, **options)

    assert (fired(result), server.billed_calls) == (["repeated_tool_call"], 3)


async def test_its_journal_is_read_and_replayed(server, tmp_path):
    payments = three_payments(server)
    await generate_text(server.model(), "Pay.", tools=payments.tools, run_dir=tmp_path)

    recorded, shorter = read_run(tmp_path), replay(tmp_path, {"has_tool_call": "pay"})

    assert (recorded.kind, recorded.result.stop_reason) == ("tool loop", StopReason.COMPLETED)
    assert recorded.result.total_tokens == server.tokens
    assert (shorter.result.total_iterations, shorter.saved_evaluations) == (1, 3)
