"""The stop conditions that users of ai-query write, with only the imports and the model changed."""

import pytest

from gepa_stoppers_llm import (
    Field,
    StepResult,
    generate_text,
    has_tool_call,
    step_count_is,
    stream_text,
    tool,
)
from tests.llm.helpers import Vendor, fired
from tests.meter.provider import calling

pytestmark = pytest.mark.anyio


@tool(description="Mark the task as complete")
async def finish(summary: str = Field(description="Summary")) -> str:
    return f"Done: {summary}"


@tool(description="Do some work")
async def work(task: str = Field(description="Task")) -> str:
    return f"Completed: {task}"


tools = {"work": work, "finish": finish, "done": finish}
WORK, FINISH = calling("work", task="a"), calling("finish", summary="all")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def gemini():
    with Vendor("google") as running:
        yield running


async def test_step_count_is(gemini):
    gemini.script(calling("search", task="a"))

    result = await generate_text(
        model=gemini.model(),
        prompt="Research this topic thoroughly.",
        tools={"search": work, "analyze": work},
        stop_when=step_count_is(5),
    )

    assert len(result.steps) == len(gemini.bodies) == 5
    assert result.explanation == "step_count_is: 5 of 5 steps taken"


async def test_has_tool_call(gemini):
    gemini.script(WORK, FINISH, WORK)

    result = await generate_text(
        model=gemini.model(),
        prompt="Complete these tasks, then call finish.",
        tools={"work": work, "finish": finish},
        stop_when=has_tool_call("finish"),
    )

    assert [step.tool_results[0].result for step in result.steps] == ["Completed: a", "Done: all"]
    assert result.explanation == "has_tool_call: finish was called"


async def test_a_function_of_one_step(gemini):
    def stop_on_error(step: StepResult) -> bool:
        for result in step.tool_results:  # noqa: SIM110
            if "error" in result.result.lower():
                return True
        return False

    gemini.script(WORK, calling("work"), WORK)

    result = await generate_text(
        model=gemini.model(), prompt="Process this data.", tools=tools, stop_when=stop_on_error
    )

    assert (len(result.steps), fired(result)) == (2, ["stop_on_error"])


@pytest.mark.parametrize(("replies", "steps"), [([WORK], 10), ([WORK, WORK, FINISH], 3)])
async def test_a_closure_that_counts_its_own_calls(gemini, replies, steps):
    def stop_on_finish_or_max_steps(max_steps: int, finish_tool: str):
        step_counter = [0]

        def condition(step: StepResult) -> bool:
            step_counter[0] += 1
            for call in step.tool_calls:
                if call.name == finish_tool:
                    return True
            return step_counter[0] >= max_steps

        return condition

    gemini.script(*replies)

    result = await generate_text(
        model=gemini.model(),
        prompt="Complete the task.",
        tools=tools,
        stop_when=stop_on_finish_or_max_steps(10, "finish"),
    )

    assert (len(result.steps), fired(result)) == (steps, ["condition"])


async def test_stream_text(gemini):
    gemini.script(WORK, calling("done", summary="all"), WORK)

    result = stream_text(
        model=gemini.model(), prompt="...", tools=tools, stop_when=has_tool_call("done")
    )

    assert fired(await result.result()) == ["has_tool_call"]
    assert len(gemini.bodies) == 2
