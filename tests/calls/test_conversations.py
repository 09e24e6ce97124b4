"""The stoppers that read tool calls, when those are found in the traffic."""

import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from gepa_stoppers import ConfigurationError, StepResult, Stopper, Supervisor
from gepa_stoppers_meter import meter
from tests.core.helpers import names
from tests.meter.asking import asking
from tests.meter.provider import calling

FORMATS = ["chat", "responses", "messages", "gemini"]


def said(format, role, text):
    if format == "gemini":
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return {"role": role, "content": text}


def step(format, command, result):
    id, arguments = f"call_{uuid.uuid4().hex}", {"command": command}
    function = {"name": "run", "arguments": json.dumps(arguments)}
    return {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": id, "function": function}]},
            {"role": "tool", "tool_call_id": id, "content": result},
        ],
        "responses": [
            {"type": "function_call", "call_id": id, **function},
            {"type": "function_call_output", "call_id": id, "output": result},
        ],
        "messages": [
            said(
                format,
                "assistant",
                [{"type": "tool_use", "id": id, "name": "run", "input": arguments}],
            ),
            said(format, "user", [{"type": "tool_result", "tool_use_id": id, "content": result}]),
        ],
        "gemini": [
            {"role": "model", "parts": [{"functionCall": {"name": "run", "args": arguments}}]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "run", "response": {"output": result}}}],
            },
        ],
    }[format]


class Chat:
    def __init__(self, client, provider, format="chat"):
        self.client, self.provider, self.format = client, provider, format
        self.messages = [said(format, "user", "Mend it")]

    def send(self, *more):
        self.messages += more
        name = {"responses": "input", "gemini": "contents"}.get(self.format, "messages")
        asking(self.format, **{name: self.messages}).post(self.client, self.provider.url)

    def work(self, steps):
        self.send()
        for command, result in steps:
            self.send(*step(self.format, command, result))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stopper", ["stuck", "repeated_tool_call", "tool_errors"])
def test_a_loop_is_stopped_before_its_next_call_is_paid_for(client, provider, format, stopper):
    with meter({stopper: 3}) as metered:
        Chat(client, provider, format).work([("make", "Exit code: 2\nno rule")] * 9)
    assert (names(metered.result), provider.billed_calls) == ([stopper], 3)
    assert "3 of 3" in metered.result.explanation


def test_so_it_is_under_a_supervisor_inside_a_meter(client, provider):
    with meter(), Supervisor("stuck") as run:
        Chat(client, provider).work([("ls", "a")] * 9)
    assert (names(run.result), provider.billed_calls) == (["stuck"], 3)


@pytest.mark.parametrize(
    ("result", "is_a_repeat"),
    [
        ("Chunk ID: 3f{n}a\nWall time: 0.0{n}12 seconds\nOutput:\nsame", True),
        ("1 failed in {n}.52s", True),
        ("done in {n}s, took {n}ms", True),
        ('{{"request_id": "x{n}", "at": "2026-01-02T03:04:0{n}Z", "duration_ms": {n}}}', True),
        ("job 123e4567-e89b-12d3-a456-42661417400{n} failed\nProcess Group PGID: 4{n}", True),
        ("{n} tests failed in 0.52s", False),
        ('{{"id": {n}, "title": "a ticket"}}', False),
        ("{n}0% done, {n}0 s to go", False),
    ],
)
def test_ids_and_times_hide_no_repeat_and_progress_is_none(client, provider, result, is_a_repeat):
    with meter({"stuck": 3, "repeated_tool_call": 3}) as metered:
        Chat(client, provider).work(("check", result.format(n=n)) for n in range(1, 6))
    assert len(names(metered.result)) == 2 * is_a_repeat


@pytest.mark.parametrize("format", ["chat", "gemini"])
def test_healthy_conversations_with_the_same_first_steps_go_on(client, provider, format):
    together = threading.Barrier(20)

    def steps(number):
        for each in [
            ("ls", "a b"),
            ("cat c", "Error: none"),
            ("ls", "a b"),
            (f"edit {number}", ""),
        ]:
            together.wait(30)
            yield each

    policy = {"stuck": 3, "repeated_tool_call": 3, "tool_errors": 2}
    with meter(policy) as metered, ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda n: Chat(client, provider, format).work(steps(n)), range(20)))
    assert (names(metered.result), provider.billed_calls) == ([], 100)


def test_healthy_conversations_do_not_hide_one_that_is_stuck(client, provider):
    healthy, stuck = Chat(client, provider), Chat(client, provider)
    with meter("stuck") as metered:
        for number in range(9):
            healthy.send(*step("chat", f"cat {number}", "text"))
            stuck.send(*step("chat", "ls", "a"))
    assert (names(metered.result), provider.billed_calls) == (["stuck"], 5)


@pytest.mark.parametrize("format", FORMATS)
def test_a_user_may_ask_the_same_thing_again(client, provider, format):
    chat = Chat(client, provider, format)
    with meter("repeated_tool_call") as metered:
        for _ in range(4):
            chat.send(*step(format, "weather", "sunny"))
            chat.send(said(format, "assistant", "Sunny."), said(format, "user", "And now?"))
    assert names(metered.result) == []


def test_a_nudge_after_each_step_hides_nothing(client, provider):
    chat = Chat(client, provider)
    with meter("stuck") as metered:
        for _ in range(9):
            chat.send(*step("chat", "ls", "a"), said("chat", "user", "Go on."))
    assert (names(metered.result), provider.billed_calls) == (["stuck"], 3)


@pytest.mark.parametrize("format", FORMATS)
def test_a_stuck_conversation_can_be_resumed_with_new_words(client, provider, format):
    chat = Chat(client, provider, format)
    with meter("repeated_tool_call"):
        chat.work([("ls", "a")] * 9)
    with meter("repeated_tool_call") as unchanged:
        chat.send()
    with meter("repeated_tool_call") as redirected:
        chat.send(said(format, "user", "Try the other folder."))
        chat.send(*step(format, "ls b", "c"))
    assert (names(unchanged.result), names(redirected.result)) == (["repeated_tool_call"], [])


def test_old_results_that_an_agent_clears_are_no_repeat(client, provider):
    chat = Chat(client, provider)
    with meter("repeated_tool_call") as metered:
        for number in range(6):
            for message in chat.messages[1:-2]:
                message["content"] = "[cleared]"
            chat.send(*step("chat", "pytest", f"{9 - number} failed"))
    assert names(metered.result) == []


def test_a_conversation_that_the_server_stores_is_followed(client, provider):
    provider.respond = lambda _: calling("run", command="ls")
    with meter("stuck") as metered:
        reply = asking("responses").post(client, provider.url).json()
        for _ in range(9):
            output = {"type": "function_call_output", "call_id": reply["output"][-1]["call_id"]}
            more = {"input": [output | {"output": "a"}], "previous_response_id": reply["id"]}
            reply = asking("responses", **more).post(client, provider.url).json()
    assert (names(metered.result), provider.billed_calls) == (["stuck"], 3)


class TwoDeletes(Stopper):
    needs = ("tool_calls",)

    def __init__(self):
        self.deletes = 0

    async def __call__(self, state):
        assert isinstance(state, StepResult)
        self.deletes += sum(call.arguments["command"] == "rm" for call in state.tool_calls)
        return self.deletes >= 2

    def explain(self, state):
        return f"{self.deletes} deletes"


def test_a_third_partys_stopper_is_shown_each_step_once(client, provider):
    with meter(TwoDeletes()) as metered:
        for _ in range(2):
            Chat(client, provider).work([("rm", ""), ("ls", ""), ("pwd", "")])
        Chat(client, provider).work(itertools.repeat(("rm", ""), 9))
    assert (metered.result.explanation, provider.billed_calls) == ("TwoDeletes: 2 deletes", 10)


def test_one_that_cannot_be_copied_is_refused_at_the_start():
    stopper = TwoDeletes()
    stopper.lock = threading.Lock()
    with pytest.raises(ConfigurationError, match="__deepcopy__"), meter(stopper):
        pytest.fail("the run began")
