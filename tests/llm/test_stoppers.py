import itertools

import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers.testing import check_stopper, make_state
from gepa_stoppers_llm import (
    StepResult,
    ToolCall,
    ToolResult,
    generate_text,
    has_tool_call,
    repeated_tool_call,
    step_count_is,
    tool_errors,
)
from tests.llm.helpers import add, fired, scripted

pytestmark = pytest.mark.anyio
GOOD, OTHER, BAD = [("add", {"a": 1})], [("add", {"a": 2})], [("add", {"a": "x"})]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("step_count_is", 3),
        ("has_tool_call", "add"),
        ("repeated_tool_call", 3),
        ("tool_errors", 3),
        ("stuck", 3),
    ],
)
def test_conformance(name, options):
    call, result = ToolCall("1", "add", {}), ToolResult("1", "add", "Error: no")
    steps = [
        StepResult(**vars(make_state(iteration=n)), tool_calls=(call,), tool_results=(result,))
        for n in range(1, 6)
    ]
    check_stopper(name, options, states=steps)
    check_stopper(name, options)


@pytest.mark.parametrize(
    ("policy", "replies", "steps"),
    [
        ({"step_count_is": 2}, [GOOD], 2),
        ({"max_evaluations": 2}, [GOOD], 2),
        ({"has_tool_call": "add"}, [BAD, GOOD], 1),
        ({"has_tool_call": {"name": "add", "successful": True}}, [BAD, GOOD], 2),
        ({"repeated_tool_call": 3}, [GOOD, OTHER, GOOD, OTHER, GOOD], 5),
        ({"repeated_tool_call": 2}, [[("add", '{"a":1,"b":2}')], [("add", '{"b":2,"a":1}')]], 2),
        ({"tool_errors": 3}, [BAD, BAD, GOOD, BAD, BAD + BAD], 5),
    ],
)
async def test_when_each_fires(policy, replies, steps):
    result = await generate_text(scripted(*replies), "Go.", tools=[add], stop_when=policy)

    assert (fired(result), len(result.steps)) == (list(policy), steps)


async def test_polling_carries_on_while_its_result_changes():
    progress = itertools.chain("aabbaacc", itertools.repeat("d"))

    result = await generate_text(
        scripted([("poll", {})]),
        "Go.",
        tools={"poll": lambda: next(progress)},
        stop_when="repeated_tool_call",
    )

    assert len(result.steps) == 11
    assert result.stopped_by[0].reason == "poll had the same arguments and result 3 of 3 times"


@pytest.mark.parametrize("nothing", [None, [], {"timeout": False}])
async def test_the_default_limit_is_named(nothing):
    result = await generate_text(scripted(GOOD), "Go.", tools=[add], stop_when=nothing)

    assert result.explanation == "step_count_is: 20 of 20 steps taken"


async def test_skipped_calls_are_not_the_tools_errors():
    policy = {"max_evaluations": 1, "tool_errors": 1}

    result = await generate_text(scripted(GOOD), "Go.", tools=[add], stop_when=policy)

    assert result.steps[0].tool_results[0].is_error
    assert fired(result) == ["max_evaluations"]


@pytest.mark.parametrize(
    ("policy", "message"),
    [({"score_threshold": 0.9}, "needs score"), (has_tool_call("ad"), r"'ad'.*\(add\)")],
)
async def test_a_stopper_that_could_never_fire_is_refused(server, policy, message):
    with pytest.raises(ConfigurationError, match=message):
        await generate_text(server.model(), "Go.", tools=[add], stop_when=policy)

    assert not server.bodies


async def test_a_loop_without_tools_refuses_tool_stoppers():
    with pytest.raises(ConfigurationError, match="tool_errors needs tool_calls"):
        async with Supervisor("tool_errors"):
            pass


@pytest.mark.parametrize(
    ("stopper", "value"),
    [
        (step_count_is, 0),
        (step_count_is, True),
        (has_tool_call, ""),
        (repeated_tool_call, 1),
        (tool_errors, 1.5),
    ],
)
def test_bad_options(stopper, value):
    with pytest.raises(ConfigurationError, match=stopper.__name__):
        stopper(value)


@pytest.mark.parametrize(
    ("calls", "steps"),
    [
        ("aaaa", 3),
        ("abababab", 6),
        ("abcabcabcabc", 9),
        ("1l2l3l4l5l", None),
        ("aabaacaad", None),
        ("aab" * 3, 7),
    ],
)
async def test_stuck_catches_cycles_and_lets_progress_go_on(calls, steps):
    model = scripted(*([("add", {"a": ord(each)})] for each in calls), "Done.")

    result = await generate_text(model, "Go.", tools=[add], stop_when={"stuck": 3})

    assert (len(result.steps), fired(result)) == (steps or len(calls) + 1, ["stuck"] * bool(steps))


@pytest.mark.parametrize(("results", "is_stuck"), [("123456", False), ("121212", True)])
async def test_stuck_goes_by_results_too(results, is_stuck):
    answers, model = iter(results), scripted(*[[("poll", {})]] * len(results), "Done.")
    tools = {"poll": lambda: next(answers)}
    result = await generate_text(model, "Go.", tools=tools, stop_when="stuck")
    assert bool(fired(result)) == is_stuck
