"""Unchanged programs on real clients spend nearly all of a budget, and no more."""

import json
import threading

import pytest

from gepa_stoppers import read_run
from tests.meter.provider import PRICES, Provider, Reply
from tests.meter.real.launching import LIMITED, finished, under_exec, under_meter

pytestmark = pytest.mark.timeout(600)

AT_ONCE, WORTH, WORDS = 16, 200, 20
ANSWER = " ".join(["word"] * WORDS)
GPT, GPT_5, CLAUDE, GEMINI = "gpt-4o-mini", "gpt-5-mini", "claude-sonnet-4-6", "gemini-2.5-flash"

UNDER_EXEC = {
    "with_litellm.py 1000 sync openai": GPT,
    "with_litellm.py 1000 async anthropic": CLAUDE,
    "with_litellm.py 1000 async gemini": GEMINI,
    "with_openai.py 1000 sync chat": GPT,
    "with_openai.py 1000 async responses": GPT_5,
    "with_anthropic.py 1000 async": CLAUDE,
    "with_google_genai.py 1000 sync": GEMINI,
    "with_dspy.py 1000 async chat": GPT,
    "with_dspy.py 1000 sync anthropic": CLAUDE,
    "with_dspy.py 1000 async gemini": GEMINI,
    "with_pydantic_ai.py 1000 responses": GPT_5,
    "with_langchain.py 1000 async openai": GPT,
    "with_openai_agents.py 1000 chat": GPT,
    "with_node_openai.cjs 1000": GPT,
}
UNDER_METER = {
    "with_litellm.py 1000 async openai": GPT,
    "with_litellm.py 1000 sync anthropic": CLAUDE,
    "with_litellm.py 1000 batch openai": GPT,
    "with_openai.py 1000 async chat": GPT,
    "with_openai.py 1000 sync responses": GPT_5,
    "with_anthropic.py 1000 sync": CLAUDE,
    "with_google_genai.py 1000 sync": GEMINI,
    "with_google_genai.py 1000 async": GEMINI,
    "with_dspy.py 1000 sync chat": GPT,
    "with_dspy.py 1000 async responses": GPT,
    "with_pydantic_ai.py 1000 anthropic": CLAUDE,
    "with_langchain.py 1000 sync openai": GPT,
    "with_openai_agents.py 1000 responses": GPT,
}


@pytest.fixture
def provider():
    """No reply ends until 16 calls have been open at once, however slow the machine."""
    crowded = threading.Event()

    def respond(request):
        if provider.in_flight >= AT_ONCE:
            crowded.set()
        return Reply(ANSWER, gate=crowded, delay=0.01)

    with Provider() as provider:
        provider.respond = respond
        yield provider


def budget_for(model, prompt_tokens=6):
    """A question is at least this long, so the budget buys no more than 200 calls."""
    reading, writing = PRICES[model]
    return WORTH * (prompt_tokens * reading + WORDS * writing) / 1e6


def check_bill(provider, budget, cost, tokens, *, streams=True):
    print(f"Billed {provider.cost / budget:.1%} of the budget, in {provider.billed_calls} calls.")
    assert 0.9 * budget <= provider.cost <= budget
    assert (cost, tokens) == (pytest.approx(provider.cost, rel=1e-9), provider.tokens)
    assert provider.billed_calls <= WORTH, "a larger budget would be easier to fill"
    assert provider.most_at_once >= AT_ONCE
    streamed = {
        bool(request.body.get("stream")) or "streamGenerateContent" in request.path
        for request in provider.requests
        if request.method == "POST"
    }
    assert streamed == {False, streams}


def check_exec(program, budget, provider, folder):
    process = finished(under_exec(program, budget), provider, folder)
    assert process.returncode == LIMITED
    assert "Error" not in process.stderr
    result = read_run(folder / "run").result
    assert [cause.name for cause in result.stopped_by] == ["max_cost"]
    assert result.total_evaluations == provider.billed_calls
    check_bill(provider, budget, result.cost, result.total_tokens)


def test_exec_holds_the_budget_of_a_command_line_tool(provider, tmp_path):
    # Each turn sends the whole chat again, so a dozen turns come to more than this on average.
    check_exec("with_llm.sh", budget_for(GPT, prompt_tokens=300), provider, tmp_path)


@pytest.mark.parametrize("program", UNDER_EXEC)
def test_exec_holds_the_budget(program, provider, tmp_path):
    check_exec(program, budget_for(UNDER_EXEC[program]), provider, tmp_path)


@pytest.mark.parametrize("program", UNDER_METER)
def test_meter_holds_the_budget(program, provider, tmp_path):
    budget = budget_for(UNDER_METER[program])
    process = finished(under_meter(program, budget), provider, tmp_path)
    assert process.returncode == 0
    cost, tokens, stopped_by = json.loads(process.stdout.splitlines()[-1])
    assert stopped_by == ["max_cost"]
    check_bill(provider, budget, cost, tokens, streams="batch" not in program)
    assert "Traceback" not in process.stderr


def test_a_program_under_exec_gets_all_that_it_paid_for_and_never_a_refusal(provider, tmp_path):
    check_exec("storing_answers.py", budget_for(GPT), provider, tmp_path)
    assert (tmp_path / "answers.txt").read_text().splitlines() == [ANSWER] * provider.billed_calls
